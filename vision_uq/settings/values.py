"""Checking and flattening the values of any settings."""

import json
from dataclasses import asdict
from typing import Any

from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import undefined_as_none


def flatten(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Settings, or their nested dicts, by dotted key and with the values that JSON would give back."""
    flat: dict[str, Any] = {}
    for key, value in (settings if isinstance(settings, dict) else asdict(settings)).items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return json.loads(json.dumps(undefined_as_none(flat)))


def require_positive(group: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value > 0:
            raise ConfigError(f"{group}{name} must be positive, not {value}.")
