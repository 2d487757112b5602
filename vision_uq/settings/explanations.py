"""What each setting means, from the comment above its field. `--help` and the reference both show it."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

_COMMENTED_FIELD = re.compile(r"((?:^    # .*\n)+)    (\w+):", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Explained:
    """A setting's dotted key, its value, and its meaning in one line."""

    key: str
    value: Any
    meaning: str


def explained(settings: Any, prefix: str = "") -> Iterator[Explained]:
    """Every setting of a dataclass, and of those within it. A field without a comment takes that of its base class."""
    meanings: dict[str, str] = {}
    for base in reversed(type(settings).__mro__):
        if dataclasses.is_dataclass(base):
            meanings |= _comments(base)
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            yield from explained(value, f"{prefix}{field.name}.")
        else:
            yield Explained(prefix + field.name, value, meanings.get(field.name, ""))


@cache
def _comments(settings_class: type) -> dict[str, str]:
    return {
        name: " ".join(line.removeprefix("    # ") for line in comment.splitlines())
        for comment, name in _COMMENTED_FIELD.findall(inspect.getsource(settings_class))
    }
