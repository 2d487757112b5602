"""Calling a function of the user's, named as `package.file:function`."""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from vision_uq.runtime.errors import ConfigError


def call_named(name: str, setting: str) -> Any:
    """Its result, with no arguments. The module is looked for in the working folder too, and may be a path."""
    module, _, attribute = name.rpartition(":")
    if not (module and attribute.isidentifier()):
        raise ConfigError(f"{setting}= names a function, as package.file:function, and '{name}' does not.")
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        names = runpy.run_path(module) if module.endswith(".py") else vars(importlib.import_module(module))
    except (ImportError, FileNotFoundError, TypeError) as error:
        raise ConfigError(f"{setting}={name} cannot be imported from {folder}: {error}.") from error
    if not callable(names.get(attribute)):
        raise ConfigError(f"{setting}={name}: {module} has no function '{attribute}'.")
    return names[attribute]()
