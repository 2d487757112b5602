"""The commands as library calls."""

import copy
import operator
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from vision_uq.config import compose
from vision_uq.core.predictor import Frames, Predictor
from vision_uq.model_file.loading import sampling_options
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.limits import check_samples
from vision_uq.settings.commands import CompareSettings, EvalSettings, ExportSettings
from vision_uq.settings.data import DataSettings
from vision_uq.workflows import compare as compare_workflow
from vision_uq.workflows import evaluate as evaluate_workflow
from vision_uq.workflows import export as export_workflow

PathLike = str | os.PathLike[str]


def train(
    experiment: str = "street",
    data: PathLike | Sequence[PathLike] | None = None,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    *,
    config_dir: PathLike | None = None,
    loggers: Sequence[Any] = (),
) -> Path:
    """Train and calibrate a model.

    Args:
        experiment: The recipe, such as `segmentation`, `small_data`, `geometric` or `relocalisation`.
        data: The data set's folder, or a list of folders as one set. The `street` experiments render their own if
            there is none.
        out: The run's folder, for the model, its settings and its logs. The default is `runs/train`.
        overrides: Any other settings, as on the command line, such as `["train.steps=500"]`.
        config_dir: A folder that holds your own `experiment/NAME.yaml`.
        loggers: Any of Lightning's loggers, beside those that the settings name.

    Returns:
        The path of `out/model.safetensors`.

    Raises:
        ConfigError: A setting is wrong, or `out` holds an earlier run or a file that would be replaced.
        DataError: The data cannot be read.
        TrainingError: The loss stopped being finite.

    Example:
        ```python
        path = vision_uq.train("segmentation", data="data/mine", out="runs/mine", overrides=["train.steps=500"])
        model = vision_uq.load(path)
        ```
    """
    from vision_uq.workflows import train as train_workflow  # only training waits for Lightning

    choices = [f"experiment={experiment}", *(["--config-dir", os.fspath(config_dir)] if config_dir else [])]
    settings = compose("train", [*choices, *_as_list(overrides)], {"data.root": data, "out": out})
    return train_workflow.train(settings, loggers)


def evaluate(
    checkpoint: PathLike | Predictor,
    out: PathLike | None = None,
    data: PathLike | Sequence[PathLike] | Frames | None = None,
    split: str = "test",
    samples: int = 40,
    seed: int = 0,
    overrides: Sequence[str] = (),
    *,
    unknowns: PathLike | None = None,
) -> dict[str, Any]:
    """Score a model and its error bars on labelled frames, and write a report.

    Args:
        checkpoint: A model or its file. One in memory samples as it is set to, unless `overrides` say otherwise.
        out: The folder for `report.html`, `metrics.json` and `frames.csv`. The default lies beside the file.
        data: A folder, a list of folders, an opened data set or a sequence of (photo, label) pairs. For a model that
            lies in its run folder, the default is the data that it was trained on.
        split: `train`, `val`, `test`, `holdout` or `all`. A `test` leaves out the frames that the model has used.
        samples: The number of samples for each photo.
        seed: The same seed gives the same figures.
        overrides: Any other settings, as on the command line, such as `["overlays=false"]`.
        unknowns: For a segmenter, a folder of photos with anomaly masks. Without `data`, it alone is scored.

    Returns:
        The content of `metrics.json`. Shares are fractions, and what is undefined is None.

    Raises:
        ConfigError: A setting is wrong, or a file in `out` would be replaced.
        DataError: The data cannot be read, or does not suit the model.
        ModelFileError: The model file is missing or damaged.

    Example:
        ```python
        metrics = vision_uq.evaluate("runs/mine/model.safetensors", out="runs/mine/test")
        print(metrics["miou"], metrics["verdict"]["summary"])
        ```
    """
    check_samples(samples)
    model, path = _model_or_path(checkpoint)
    folder, frames = (data, None) if data is None or _are_folders(data) else (None, cast("Frames", data))
    values = {"checkpoint": path, "out": out, "data.root": folder, "unknowns": unknowns, "split": split}
    settings = compose("eval", _as_list(overrides), {**values, "samples": int(samples), "seed": operator.index(seed)})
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
    """Write a model as one ONNX file, with its preprocessing, samples and calibration inside.

    Args:
        model: A model or its file.
        out: The file, which ends in `.onnx`. With `.ply`, a geometric model's map is written instead.
        samples: The number of samples, which is fixed in the file.
        seed: The seed of their dropout masks.
        size: Make a file for one photo of exactly this (height, width), which is checked against TensorRT's table of
            operators. Without it, the file takes batches of photos of any size.
        overwrite: Whether an existing `out` may be replaced.
        sets: For a segmenter, add prediction sets at this level, such as 0.95.
        abstain: For a segmenter, add the pixels to distrust so that the others err at this rate, such as 0.02.
        recall: For a segmenter, add each class's mask that holds this share of its true pixels, such as 0.9.
        area_level: For a segmenter, add area intervals at this level.

    Returns:
        The path of the file.

    Raises:
        ConfigError: `out` exists, or the model cannot be exported as asked.

    Example:
        ```python
        vision_uq.export("runs/mine/model.safetensors", "mine.onnx", sets=0.95)
        ```
    """
    loaded, path = _model_or_path(model)
    settings = ExportSettings(
        checkpoint=path,
        out=os.fspath(out),
        overwrite=overwrite,
        samples=samples,
        seed=seed,
        size=size,
        sets=sets,
        abstain=abstain,
        recall=recall,
        area_level=area_level,
    )
    return export_workflow.export(settings, loaded)


def make_map(input: PathLike, out: PathLike, positions: PathLike | None = None, overrides: Sequence[str] = ()) -> Path:
    """Make a calibrated geometric model from a video or photos that have no poses.

    Args:
        input: A video, a ROS 2 bag, or a folder of photos.
        out: The folder for the model, its report, its points, and the chosen frames with their poses.
        positions: A table of image, x, y and z in metres, or of image, latitude, longitude and altitude, for three or
            more photos. Or `"exif"`, for the photos' GPS tags. It sets the scale and the world frame.
        overrides: Any other settings, as on the command line, such as `["features=aliked"]`.

    Returns:
        The path of `out/model.safetensors`.

    Raises:
        ConfigError: A setting is wrong, or `out` holds another map or a file that would be replaced.
        DataError: The input cannot be read or cannot be mapped, or the positions contradict the photos.

    Example:
        ```python
        model = vision_uq.load(vision_uq.make_map("walk.mp4", "runs/office"))
        ```
    """
    from vision_uq.workflows import map as map_workflow

    return map_workflow.map(compose("map", _as_list(overrides), {"input": input, "out": out, "positions": positions}))


def extend_map(checkpoint: PathLike, input: PathLike, out: PathLike, overrides: Sequence[str] = ()) -> Path:
    """Add more views to a geometric model, in the same world frame.

    Args:
        checkpoint: The model's file, which stays as it is.
        input: A video, a ROS 2 bag, a folder of photos with or without poses, or the folder of another map or piece.
        out: The new model file.
        overrides: Any other settings, as on the command line, such as `["overwrite=true"]`.

    Returns:
        The path of the new file.

    Raises:
        ConfigError: `out` exists, or the model has no map.
        DataError: The input cannot be read, does not connect with the map, or has poses in another frame.

    Example:
        ```python
        vision_uq.extend_map("runs/office/model.safetensors", "corridor.mp4", "runs/floor.safetensors")
        ```
    """
    from vision_uq.workflows import extend

    return extend.extend(compose("extend", _as_list(overrides), {"checkpoint": checkpoint, "input": input, "out": out}))


def compare(
    runs: Sequence[PathLike], out: PathLike, names: Sequence[str] | None = None, overwrite: bool = False
) -> Path:
    """Set several evaluations of one task side by side.

    Args:
        runs: Two or more folders that `evaluate` wrote, or that hold its `test` folder.
        out: The folder for `report.html` and `comparison.csv`.
        names: What to call the runs. The default is the part in which their paths differ.
        overwrite: Whether an earlier comparison in `out` may be replaced.

    Returns:
        The path of `out/report.html`.

    Raises:
        ConfigError: `out` holds a report already.
        DataError: A folder holds no evaluation, or they are of different tasks.

    Example:
        ```python
        vision_uq.compare(["runs/small/test", "runs/large/test"], out="runs/compared")
        ```
    """
    folders = [os.fspath(run) for run in runs]
    return compare_workflow.compare(CompareSettings(folders, list(names) if names else None, os.fspath(out), overwrite))


def _are_folders(data: object) -> bool:
    parts = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(part, str | os.PathLike) for part in parts)


def _as_list(overrides: Sequence[str]) -> list[str]:
    return [overrides] if isinstance(overrides, str) else list(overrides)


def _model_or_path(model: object) -> tuple[Predictor | None, str | None]:
    if isinstance(model, Predictor):
        return model, None
    if not isinstance(model, str | os.PathLike):
        raise ConfigError(
            f"Expected a model or the path of its file, not {type(model).__name__}. Make a model of your own network "
            "with wrap_segmenter or wrap_relocaliser."
        )
    return None, os.fspath(model)


@contextmanager
def _set_as_asked(model: Predictor | None, settings: EvalSettings) -> Iterator[Predictor | None]:
    """A copy of a model in memory, so that the overrides hold for this call alone."""
    options = sampling_options(settings)
    if model and settings.module:
        raise ConfigError("module= is for a model file, and this model is in memory.")
    if model is None or not (options or settings.device != "auto"):
        yield model
        return
    try:
        yield copy.copy(model).to(model.device if settings.device == "auto" else settings.device, **options)
    finally:
        model.to(model.device)  # the two share their weights
