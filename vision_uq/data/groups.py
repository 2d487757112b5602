"""Groups: frames that show the same part, patient or moment, and so are no independent evidence."""

import re
from collections.abc import Sequence

import numpy as np

from vision_uq.runtime.errors import ConfigError


def groups_named_by(pattern: str, names: Sequence[str]) -> list[str | None]:
    """What the brackets, or else the whole pattern, match in each name. None where it finds nothing."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ConfigError(
            f"data.groups is no regular expression: {error}. Write one like \"data.groups='(part[0-9]+)'\"."
        ) from None
    matches = map(compiled.search, names)
    return [(match and "/".join(filter(None, match.groups() or [match[0]]))) or None for match in matches]


def group_numbers(groups: Sequence[str | None]) -> np.ndarray:
    """A number for each frame's group (N,), counted from 0 in order of appearance. None is a group of its own."""
    numbers: dict[str | int, int] = {}
    keys = (place if group is None else group for place, group in enumerate(groups))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=int)
