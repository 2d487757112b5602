"""From `key=value` words to typed settings."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from vision_uq.relocalisation.settings import ModelSettings as PoseModel
from vision_uq.relocalisation.settings import PoseCalibrationSettings, PoseLossSettings
from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.settings import ModelSettings as SegmentationModel
from vision_uq.segmentation.settings import SegmentationCalibrationSettings, SegmentationLossSettings
from vision_uq.settings import (
    CalibrateSettings,
    DownloadSettings,
    EvalSettings,
    ExportSettings,
    InspectSettings,
    PredictSettings,
    RankSettings,
    TrainSettings,
)

# Hydra's grammar gives meaning to commas, brackets and `=`, so these keys bypass it and take any path as typed.
PATH_KEYS = ("out", "checkpoint", "init", "input", "data.root", "cache.folder", "stress.occluders", "url")
_SCHEMAS: dict[str, Any] = {
    "train": TrainSettings,
    "eval": EvalSettings,
    "calibrate": CalibrateSettings,
    "predict": PredictSettings,
    "rank": RankSettings,
    "export": ExportSettings,
    "inspect": InspectSettings,
    "download": DownloadSettings,
    "segmentation_calibration": SegmentationCalibrationSettings,
    "segmentation_loss": SegmentationLossSettings,
    "pose_loss": PoseLossSettings,
    "pose_calibration": PoseCalibrationSettings,
    **{vars(model)["architecture"]: model for model in get_args(SegmentationModel | PoseModel)},
}


def config_folder() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def options(group: str) -> list[str]:
    return sorted(path.stem for path in (config_folder() / group).glob("*.yaml"))


def compose(name: str, words: Sequence[str]) -> Any:
    """The settings of `configs/NAME.yaml` with `key=value` overrides."""
    paths, overrides = {}, []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise ConfigError(f"Expected key=value, not '{word}'. Quote a path that has spaces: 'out=my runs'.")
        if key in PATH_KEYS and (name, key) != ("train", "input"):
            unquoted = value[1:-1] if re.fullmatch(r"(['\"]).*\1", value) else value
            if not unquoted:
                raise ConfigError(f"{key}= needs a path.")
            paths[key] = None if value == "null" else unquoted.replace("${", r"\${")
        elif name == "train" and key in ("experiment", "model") and value not in options(key):
            raise ConfigError(f"Unknown {key} '{value}'. Choose from: {', '.join(options(key))}.")
        else:
            overrides.append(word)
    try:
        with _own_hydra():
            groups = [word for word in overrides if word.startswith(("experiment=", "model="))]
            _check_keys(hydra.compose(name, groups if name == "train" else []), [*paths, *overrides], groups)
            config = hydra.compose(name, overrides)
        for key, path in paths.items():
            OmegaConf.update(config, key, path)
        return OmegaConf.to_object(config)
    except OverrideParseException as error:
        raise ConfigError(
            f"Cannot read '{error.override}'. Write lists as key=[a,b], and quote text as key=\"'a b'\"."
        ) from error
    except (HydraException, OmegaConfBaseException, MissingConfigException) as error:
        lines = [str(cause).splitlines()[0] for cause in (error, error.__cause__) if cause]
        raise ConfigError(": ".join(lines)) from error


def _check_keys(config: DictConfig, words: list[str], groups: list[str]) -> None:
    """Hydra's own message would suggest adding a mistyped key."""
    known = list(_keys(OmegaConf.to_container(config)))
    for key in (word.partition("=")[0].lstrip("+~") for word in words if word not in groups):
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            raise ConfigError(
                f"Unknown setting '{key}'. " + (f"Did you mean '{close[0]}'?" if close else "--help lists them.")
            )


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else ():
        yield prefix + key
        yield from _keys(value, f"{prefix}{key}.")


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra is a singleton, and the caller may be a Hydra program too."""
    for name, schema in _SCHEMAS.items():
        ConfigStore.instance().store(name=name, group="vision_uq_schema", node=schema)
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(config_folder()), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers
