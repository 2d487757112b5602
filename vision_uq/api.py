"""The commands as library calls. `overrides` are as on the command line, such as `["train.steps=500"]`."""

import copy
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vision_uq import config
from vision_uq.core.predictor import Frames, Predictor
from vision_uq.model_file.loading import sampling_options
from vision_uq.runtime.errors import ConfigError
from vision_uq.settings.commands import CompareSettings, EvalSettings
from vision_uq.settings.data import DataSettings
from vision_uq.workflows import compare as compare_workflow
from vision_uq.workflows import evaluate as evaluate_workflow
from vision_uq.workflows import export as export_workflow

PathLike = str | os.PathLike[str]


def train(
    experiment: str = "street",
    data: PathLike | None = None,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    *,
    config_dir: PathLike | None = None,
    loggers: Sequence[Any] = (),
) -> Path:
    """Train an experiment on the folder `data`, and return the path of `out/model.safetensors`.

    `config_dir` holds your own `experiment/NAME.yaml`. `loggers` are any of Lightning's.
    """
    from vision_uq.workflows import train as train_workflow  # only training waits for Lightning

    given = {"--config-dir": config_dir, "experiment": experiment, "data.root": data, "out": out}
    return train_workflow.train(_compose("train", given, overrides), loggers)


def evaluate(
    checkpoint: PathLike | Predictor,
    out: PathLike | None = None,
    data: PathLike | Frames | None = None,
    split: str = "test",
    samples: int = 40,
    seed: int = 0,
    overrides: Sequence[str] = (),
    *,
    unknowns: PathLike | None = None,
) -> dict[str, Any]:
    """Evaluate a model or its file, write the report into `out`, and return the content of `metrics.json`.

    `data` is a folder, an opened data set or a sequence of (photo, label) pairs, and defaults to the folder that the
    model was trained on. `out` defaults to a folder beside the file. A `test` leaves out the frames that the model
    has used, which `split="all"` keeps. A model in memory samples as it is set to, unless `overrides` say otherwise.
    `unknowns` is a folder of photos with anomaly masks. Without `data`, it alone is scored.
    """
    model, path = (checkpoint, None) if isinstance(checkpoint, Predictor) else (None, _path(checkpoint))
    folder, frames = (data, None) if data is None or isinstance(data, str | os.PathLike) else (None, data)
    given = {"checkpoint": path, "out": out, "data.root": folder, "split": split, "samples": samples, "seed": seed}
    settings = _compose("eval", given | {"unknowns": unknowns}, overrides)
    if frames is not None and settings.data != DataSettings():
        raise ConfigError("The data.* overrides are for reading a folder. Give them to open_dataset instead.")
    with _set_as_asked(model, settings) as model:
        return evaluate_workflow.evaluate(settings, model, frames)


def export(
    model: PathLike | Predictor,
    out: PathLike,
    samples: int = 40,
    seed: int = 0,
    *,
    size: tuple[int, int] | None = None,
    overwrite: bool = False,
    sets: float | None = None,
    abstain: float | None = None,
    recall: float | None = None,
    area_level: float | None = None,
) -> Path:
    """Write a model or its file as one ONNX file, with these samples inside, and return its path.

    A network that was wrapped without a size gets `size` (height, width), or else that of its calibration frames.
    For a segmenter, `sets`, `abstain`, `recall` and `area_level` add those outputs, at that level. A geometric model's
    map is written instead where `out` ends in `.ply`.
    """
    loaded, path = (model, None) if isinstance(model, Predictor) else (None, _path(model))
    given: dict[str, Any] = {"checkpoint": path, "out": out, "samples": samples, "seed": seed, "overwrite": overwrite}
    given |= {"sets": sets, "abstain": abstain, "recall": recall, "area_level": area_level}
    return export_workflow.export(_compose("export", given | {"size": size and list(size)}), loaded)


def make_map(input: PathLike, out: PathLike, positions: PathLike | None = None, overrides: Sequence[str] = ()) -> Path:
    """Map a video or a folder of photos without poses, and return the path of `out/model.safetensors`.

    `positions` is a table of image, x, y and z in metres, for three or more photos.
    """
    from vision_uq.workflows import map as map_workflow

    return map_workflow.map(_compose("map", {"input": input, "out": out, "positions": positions}, overrides))


def extend_map(checkpoint: PathLike, input: PathLike, out: PathLike, overrides: Sequence[str] = ()) -> Path:
    """Add a video or a folder of photos, posed or not, to a geometric model's file, and return the new file `out`."""
    from vision_uq.workflows import extend

    return extend.extend(_compose("extend", {"checkpoint": checkpoint, "input": input, "out": out}, overrides))


def compare(
    runs: Sequence[PathLike], out: PathLike, names: Sequence[str] | None = None, overwrite: bool = False
) -> Path:
    """Set the evaluations in the folders `runs` side by side, and return the path of `out/report.html`."""
    settings = CompareSettings(
        [os.fspath(run) for run in runs], list(names) if names else None, os.fspath(out), overwrite
    )
    return compare_workflow.compare(settings)


def _compose(name: str, given: dict[str, Any], overrides: Sequence[str] = ()) -> Any:
    extra = [overrides] if isinstance(overrides, str) else overrides
    return config.compose(name, [*(f"{key}={value}" for key, value in given.items() if value is not None), *extra])


def _path(model: object) -> PathLike:
    if not isinstance(model, str | os.PathLike):
        raise ConfigError(
            f"Expected a model or the path of its file, not {type(model).__name__}. Make a model of your own network "
            "with wrap_segmenter or wrap_relocaliser."
        )
    return model


@contextmanager
def _set_as_asked(model: Predictor | None, settings: EvalSettings) -> Iterator[Predictor | None]:
    """A twin of a model in memory, so that the overrides hold for this call alone."""
    options = sampling_options(settings)
    if model and settings.module:
        raise ConfigError("module= is for a model file, and this model is in memory.")
    if model is None or not (options or settings.device != "auto"):
        yield model
        return
    try:
        yield copy.copy(model).to(model.device if settings.device == "auto" else settings.device, **options)
    finally:
        model.network.to(model.device)
