"""Checking and flattening the values of any settings."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import PureWindowsPath
from typing import Any

from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import undefined_as_none

# The settings whose values are paths, or may hold one.
PATH_KEYS = frozenset({
    "out", "checkpoint", "init", "input", "unknowns", "positions", "url", "module", "features",
    "data.root", "data.masks", "cache.folder", "stress.occluders", "augment.pipeline",
})  # fmt: skip


def flatten(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Settings, or their nested dicts, by dotted key and with the values that JSON would give back."""
    flat: dict[str, Any] = {}
    for key, value in (settings if isinstance(settings, dict) else asdict(settings)).items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return json.loads(json.dumps(undefined_as_none(flat)))


def without_folders(value: Any, key: str = "") -> Any:
    """A dict of settings, nested or flat, with each path cut to its last part, so that it can be handed on."""
    if isinstance(value, dict):
        return {name: without_folders(inner, f"{key}.{name}".lstrip(".")) for name, inner in value.items()}
    if key == "data.root" and isinstance(value, list | tuple):
        return [without_folders(folder, key) for folder in value]
    if key == "data.groups":  # a regular expression may begin with a backslash
        return value
    # This kind of path takes either slash.
    if isinstance(value, str) and (key in PATH_KEYS or PureWindowsPath(value).root or key.endswith("dir")):
        return PureWindowsPath(value).name
    return value


def with_values(settings: Any, values: Mapping[str, Any]) -> Any:
    """A copy of the settings with these values, by dotted key. Keys that these settings lack are left out."""
    for key, value in values.items():
        name, _, rest = key.partition(".")
        if hasattr(settings, name):
            settings = replace(
                settings, **{name: with_values(getattr(settings, name), {rest: value}) if rest else value}
            )
    return settings


def as_override(key: str, value: Any) -> str:
    """As it is typed on the command line."""
    if key == "data.groups" and value is not None:
        return f"\"{key}='{value}'\""
    return f"{key}=" + json.dumps(value, separators=(",", ":")).replace('"', "")


def require_positive(group: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value > 0:
            raise ConfigError(f"{group}{name} must be positive, not {value}.")
