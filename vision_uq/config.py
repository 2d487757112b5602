"""From `key=value` overrides to typed settings, by Hydra."""

import csv
import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from vision_uq.relocalisation.mapping.settings import ExtendSettings, MapSettings
from vision_uq.relocalisation.settings import POSE_MODELS, PoseCalibrationSettings, PoseLossSettings
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.settings import ModelSettings as SegmentationModel
from vision_uq.segmentation.settings import SegmentationCalibrationSettings, SegmentationLossSettings
from vision_uq.settings.commands import (
    CalibrateSettings,
    CompareSettings,
    DownloadSettings,
    EvalSettings,
    ExportSettings,
    FitNoveltySettings,
    InspectSettings,
    PredictSettings,
    RankSettings,
)
from vision_uq.settings.training import TrainSettings

# Hydra's grammar gives meaning to commas, brackets and `=`, so these keys bypass it and take any path as typed.
PATH_KEYS = (
    "out",
    "checkpoint",
    "init",
    "input",
    "data.root",
    "cache.folder",
    "stress.occluders",
    "unknowns",
    "positions",
    "url",
    "module",
    "augment.pipeline",
)
LIST_KEYS = {"compare": ("runs", "names"), "map": ("distance",)}
_GROUPS = {"train": ("experiment", "model", "logger"), "map": ("model",)}
SCHEMAS: dict[str, Any] = {
    "train": TrainSettings,
    "eval": EvalSettings,
    "calibrate": CalibrateSettings,
    "fit_novelty": FitNoveltySettings,
    "predict": PredictSettings,
    "rank": RankSettings,
    "export": ExportSettings,
    "compare": CompareSettings,
    "inspect": InspectSettings,
    "download": DownloadSettings,
    "map": MapSettings,
    "extend": ExtendSettings,
    "segmentation_calibration": SegmentationCalibrationSettings,
    "segmentation_loss": SegmentationLossSettings,
    "pose_loss": PoseLossSettings,
    "pose_calibration": PoseCalibrationSettings,
    **{vars(model)["architecture"]: model for model in get_args(SegmentationModel)},
}


def config_folder() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def options(group: str, folders: Sequence[Path] = ()) -> list[str]:
    """The choices in a group of configs, with those in the user's own `folders`."""
    paths = (path.relative_to(x / group) for x in (config_folder(), *folders) for path in (x / group).rglob("*.yaml"))
    return sorted({path.with_suffix("").as_posix() for path in paths})


@dataclass(frozen=True)
class Overrides:
    """A command line, sorted into what Hydra reads and what bypasses its grammar."""

    hydra: list[str]
    paths: dict[str, Any]
    config_folders: list[Path]

    @classmethod
    def parse(cls, name: str, arguments: Sequence[str]) -> "Overrides":
        """For `configs/NAME.yaml`, from `key=value` and `--config-dir DIR`."""
        parsed, remaining = cls([], {}, []), iter(arguments)
        for argument in remaining:
            key, equals, value = argument.partition("=")
            if key in ("--config-dir", "-cd"):
                parsed.config_folders.append(_config_dir(value if equals else next(remaining, "")))
            elif not equals:
                raise ConfigError(f"Expected key=value, not '{argument}'. Quote a path that has spaces: 'out=my runs'.")
            elif key in PATH_KEYS and (name, key) != ("train", "input"):
                parsed.paths[key] = None if value == "null" else _as_typed(key, value)
            elif key in LIST_KEYS.get(name, ()):
                items = next(csv.reader([value.removeprefix("[").removesuffix("]")], skipinitialspace=True))
                parsed.paths[key] = [_as_typed(key, item.strip()) for item in items]
            else:
                parsed.hydra.append(argument)
        return parsed

    @property
    def for_hydra(self) -> list[str]:
        folders = ",".join(quoted(f"file://{folder}") for folder in self.config_folders)
        return [*self.hydra, *([f"hydra.searchpath=[{folders}]"] if folders else [])]


def compose(name: str, arguments: Sequence[str]) -> Any:
    """The settings of `configs/NAME.yaml` with overrides, as `Overrides.parse` reads them."""
    overrides = Overrides.parse(name, arguments)
    groups = [x for x in overrides.hydra if x.lstrip("+").partition("=")[0] in _GROUPS.get(name, ())]
    for key, _, value in (group.lstrip("+").partition("=") for group in groups):
        known = options(key, overrides.config_folders)
        if value not in known and not (key == "logger" and value.startswith(("[", "null"))):
            raise ConfigError(f"Unknown {key} '{value}'. Choose from: {', '.join(known)}.")
    # Hydra's own habit is to add a group, and these are there already.
    overrides = replace(overrides, hydra=[x.lstrip("+") if x in groups else x for x in overrides.hydra])
    with own_hydra():
        defaults = hydra.compose(name, replace(overrides, hydra=[x.lstrip("+") for x in groups]).for_hydra)
        _check_keys(name, defaults, [*overrides.paths, *overrides.hydra])
        return as_settings(hydra.compose(name, overrides.for_hydra), overrides.paths)


def as_settings(config: DictConfig, paths: dict[str, Any]) -> Any:
    for key, path in paths.items():
        OmegaConf.update(config, key, path)
    return OmegaConf.to_object(config)


def quoted(text: str) -> str:
    """As a value in Hydra's grammar."""
    return QuotedString(literal(text), Quote.single).with_quotes()


def literal(text: str) -> str:
    """So that OmegaConf interpolates nothing in it."""
    return text.replace("${", r"\${")


def _as_typed(key: str, value: str) -> str:
    if not (unquoted := value[1:-1] if re.fullmatch(r"(['\"]).*\1", value) else value):
        raise ConfigError(f"{key}= needs a path.")
    return literal(unquoted)


def _config_dir(name: str) -> Path:
    if not (name and (folder := Path(name).expanduser()).is_dir()):
        raise ConfigError(f"--config-dir needs a folder that holds experiment/NAME.yaml, and '{name}' is none.")
    return folder.resolve()


def _check_keys(name: str, config: DictConfig, overrides: list[str]) -> None:
    """Hydra's own message would suggest adding a mistyped key."""
    known = [*_keys(OmegaConf.to_container(config)), *_GROUPS.get(name, ())]
    for key in (override.partition("=")[0].lstrip("+~") for override in overrides):
        if key.startswith(("hydra.", "hydra/")):
            raise ConfigError(f"'{key}' is for sweeps. Add --multirun.")
        if key not in known and not (key.startswith("logger.") and "logger" in known):
            close = difflib.get_close_matches(key, known, n=1)
            raise ConfigError(
                f"Unknown setting '{key}'. " + (f"Did you mean '{close[0]}'?" if close else "--help lists them.")
            )


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else ():
        yield prefix + key
        yield from _keys(value, f"{prefix}{key}.")


@contextmanager
def own_hydra() -> Iterator[Any]:
    """Yield a Hydra on our configs, whose errors become one line. It is a singleton, which the caller may use too."""
    for name, schema in (SCHEMAS | POSE_MODELS).items():
        ConfigStore.instance().store(name=name, group="vision_uq_schema", node=schema)
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(config_folder()), version_base="1.3"):
            yield GlobalHydra.instance().hydra
    except OverrideParseException as error:
        raise ConfigError(
            f"Cannot read '{error.override}'. Write lists as key=[a,b], and quote text as key=\"'a b'\"."
        ) from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise ConfigError(_in_one_line(error)) from error
    finally:
        GlobalHydra.instance().hydra = callers


def _in_one_line(error: Exception) -> str:
    if isinstance(error, YAMLError):
        return " ".join(str(error).split())
    # The indented lines, and those after a blank one, are about Hydra's own workings.
    texts = (re.split(r"\n\s", str(cause))[0].replace("\n", " ") for cause in (error, error.__cause__) if cause)
    line = ": ".join(dict.fromkeys(texts))
    return line + (" An experiment's first line must be '# @package _global_'." if "Key 'experiment" in line else "")
