"""From `key=value` overrides to typed settings. Hydra composes them, and this module words its errors."""

import csv
import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException, OverrideParseException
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
from vision_uq.settings.values import PATH_KEYS, flatten

# The settings that are lists of paths or names.
_LIST_KEYS = ("runs", "names", "distance")
_GROUPS = ("experiment", "model", "logger")
_SCHEMAS = {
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
    **{model.architecture: model for model in get_args(SegmentationModel)},
}


def schemas() -> dict[str, Any]:
    """The settings of each command, loss, calibration and model, with any pose model that a user has added."""
    return _SCHEMAS | POSE_MODELS


def config_folder() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def options(group: str, arguments: Sequence[str] = ()) -> list[str]:
    """The choices in a group of configs, with those of a `--config-dir` among the arguments."""
    with own_hydra() as composer:
        overrides = for_hydra("train", arguments)
        return composer.config_loader.get_group_options(group, config_name="train", overrides=overrides)


def compose(command: str, arguments: Sequence[str] = (), values: Mapping[str, Any] | None = None) -> Any:
    """The settings of `configs/COMMAND.yaml`.

    `arguments` are as on the command line. `values` are Python's own, by dotted key, and are never parsed. An argument
    wins over a value, and a value of None is no value.
    """
    return compose_overrides(command, for_hydra(command, arguments), values)


def compose_overrides(command: str, overrides: list[str], values: Mapping[str, Any] | None = None) -> Any:
    """As `compose`, from overrides that are in Hydra's grammar already."""
    if swept := next(filter(is_about_hydra, overrides), None):
        raise ConfigError(f"'{key_of(swept)}' is for sweeps. Add --multirun.")
    overridden = set(map(key_of, overrides))
    with own_hydra():
        try:
            config = hydra.compose(command, overrides)
        except ConfigCompositionException as error:
            if unknown := re.match(r"Could not override '(.*?)'", str(error)):
                raise _unknown_setting(command, unknown[1], overrides) from error
            raise
        return as_settings(config, {key: value for key, value in (values or {}).items() if key not in overridden})


def as_settings(config: DictConfig, values: Mapping[str, Any]) -> Any:
    for key, value in values.items():
        if value is not None:
            OmegaConf.update(config, key, _as_given(value))
    return OmegaConf.to_object(config)


def _as_given(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_given(item) for item in value]
    return _literal(os.fspath(value)) if isinstance(value, str | os.PathLike) else value


def for_hydra(command: str, arguments: Sequence[str]) -> list[str]:
    """A command line in Hydra's grammar. That gives meaning to commas, brackets and `=`, so paths are quoted."""
    overrides, folders = [], []
    remaining = iter(arguments)
    for argument in remaining:
        key, equals, value = argument.partition("=")
        # Hydra's `+` would let a mistyped key through. Only a logger's arguments and Hydra's own are open to it.
        if not (key.lstrip("+").startswith("logger.") or is_about_hydra(key)):
            key = key.lstrip("+")
        if key in ("--config-dir", "-cd"):
            folders.append(quoted(f"file://{_config_dir(value if equals else next(remaining, ''))}"))
        elif not equals:
            raise ConfigError(f"Expected key=value, not '{argument}'. Quote a path that has spaces: 'out=my runs'.")
        elif value != "null" and (key in _LIST_KEYS or _lists_data_folders(key, value)):
            items = next(csv.reader([value.removeprefix("[").removesuffix("]")], skipinitialspace=True))
            overrides.append(f"{key}=[{','.join(_quoted_as_typed(key, item.strip()) for item in items)}]")
        elif key in PATH_KEYS and value != "null" and (command, key) != ("train", "input"):
            overrides.append(f"{key}={_quoted_as_typed(key, value)}")
        else:
            overrides.append(f"{key}={value}")
    return [*overrides, f"hydra.searchpath=[{','.join(folders)}]"] if folders else overrides


def _lists_data_folders(key: str, value: str) -> bool:
    """A folder's own name may be in brackets too."""
    return key == "data.root" and value.startswith("[") and value.endswith("]") and not os.path.isdir(value)  # noqa: PTH112 (takes any name)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_about_hydra(override: str) -> bool:
    """Whether it sets how Hydra runs a sweep. The search path is for any run."""
    return key_of(override).startswith(("hydra.", "hydra/")) and key_of(override) != "hydra.searchpath"


def quoted(text: str) -> str:
    """As a value in Hydra's grammar."""
    return QuotedString(_literal(text), Quote.single).with_quotes()


@contextmanager
def own_hydra() -> Iterator[Any]:
    """Yield a Hydra on our configs, whose errors become one line. It is a singleton, which the caller may use too."""
    for name, schema in schemas().items():
        ConfigStore.instance().store(name=name, group="vision_uq_schema", node=schema)
    # A pose model that a user has added needs no file to be chosen as model=NAME.
    for name, schema in POSE_MODELS.items():
        if not schema.__module__.startswith("vision_uq."):
            ConfigStore.instance().store(name=name, group="model", node=schema)
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(config_folder()), version_base="1.3"):
            yield GlobalHydra.instance().hydra
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise ConfigError(_in_one_line(error)) from error
    finally:
        GlobalHydra.instance().hydra = callers


def _literal(text: str) -> str:
    """So that OmegaConf interpolates nothing in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _quoted_as_typed(key: str, value: str) -> str:
    if not (unquoted := value[1:-1] if re.fullmatch(r"(['\"]).*\1", value) else value):
        raise ConfigError(f"{key}= needs a path.")
    return quoted(unquoted)


def _config_dir(name: str) -> Path:
    if not (name and (folder := Path(name).expanduser()).is_dir()):
        raise ConfigError(f"--config-dir needs a folder that holds experiment/NAME.yaml, and '{name}' is none.")
    return folder.resolve()


def _unknown_setting(command: str, key: str, overrides: Sequence[str]) -> ConfigError:
    """Hydra's own message would suggest adding the mistyped key."""
    choices = [x for x in overrides if key_of(x) in (*_GROUPS, "hydra.searchpath") and command in ("train", "map")]
    defaults = hydra.compose(command, [choice for choice in choices if key_of(choice) != key])
    close = difflib.get_close_matches(key, flatten(OmegaConf.to_container(defaults)), n=1)
    hint = f"Did you mean '{close[0]}'?" if close else "--help lists them."
    return ConfigError(f"Unknown setting '{key}'. {hint}")


def _in_one_line(error: Exception) -> str:
    if isinstance(error, OverrideParseException):
        return f"Cannot read '{error.override}'. Write lists as key=[a,b], and quote text as key=\"'a b'\"."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).partition("/")
        return f"Unknown {group} '{name}'. Choose from: {', '.join(error.options)}."
    if isinstance(error, YAMLError):
        return " ".join(str(error).split())
    # The indented lines, and those after a blank one, are about Hydra's own workings.
    texts = (re.split(r"\n\s", str(cause))[0].replace("\n", " ") for cause in (error, error.__cause__) if cause)
    line = ": ".join(dict.fromkeys(texts))
    return line + (" An experiment's first line must be '# @package _global_'." if "Key 'experiment" in line else "")
