"""Settings that only one task has, and the one rule that refuses them for a model of the other."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from vision_uq.runtime.errors import ConfigError


@dataclass
class ForSegmentation:
    """A class that derives directly from this one holds settings of segmenters alone."""


@dataclass
class ForRelocalisation:
    """A class that derives directly from this one holds settings of relocalisers alone."""


_MARKS = {"segmentation": ForSegmentation, "relocalisation": ForRelocalisation}


def refuse_other_tasks(settings: Any, task: str, prefix: str = "") -> None:
    """It is an error if a setting of another task asks for something. One that is merely switched off does not."""
    owners = {
        field.name: owner
        for group in type(settings).__mro__
        for owner, mark in _MARKS.items()
        if mark in group.__bases__
        for field in fields(group)
    }
    for field in fields(settings):
        value = getattr(settings, field.name)
        if is_dataclass(value):
            refuse_other_tasks(value, task, f"{prefix}{field.name}.")
        elif owners.get(field.name, task) != task and _asks_for_something(value, field.default):
            raise ConfigError(f"{prefix}{field.name} is for {owners[field.name]} models only. Leave it out.")


def _asks_for_something(value: Any, default: Any) -> bool:
    value = tuple(value) if isinstance(value, list) else value  # OmegaConf gives lists for tuples
    return value is not False and value not in (default, None)
