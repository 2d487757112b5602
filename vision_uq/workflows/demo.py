"""Both tasks on the rendered street, from scratch and offline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vision_uq.data.dataset import RELOCALISATION, SEGMENTATION
from vision_uq.data.images import image_files, read_image
from vision_uq.data.street.writing import UNKNOWNS, film_street, write_street
from vision_uq.model_file.loading import load
from vision_uq.report.front_page import write_front_page
from vision_uq.runtime.outputs import claimed
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.settings.commands import EvalSettings, PredictSettings
from vision_uq.settings.data import DataSettings
from vision_uq.settings.training import TrainSettings
from vision_uq.training.run_folder import check_run_folder
from vision_uq.workflows.evaluate import evaluate, output_folder
from vision_uq.workflows.predict import predict
from vision_uq.workflows.train import train

_PICTURE = "demo.png"


@dataclass(frozen=True)
class Demo:
    """The metrics by report folder, and the other things to look at by name."""

    metrics: dict[Path, dict[str, Any]]
    sights: dict[str, Path]


def demo(runs: Mapping[str, TrainSettings]) -> Demo:
    """Train, evaluate and use each task's model, in a folder of its own under `out`."""
    out = Path(next(iter(runs.values())).out).expanduser()
    street = out / "street"
    runs = {
        task: replace(settings, out=str(out / task), data=replace(settings.data, root=str(street / task)))
        for task, settings in runs.items()
    }
    with claimed(out, "demo") as outputs:
        outputs.check(_PICTURE)
        for settings in runs.values():
            check_run_folder(settings)
        write_street(street)
        film_street(street / "drive.mp4")
        return _train_and_use(runs, out, street)


def _train_and_use(runs: Mapping[str, TrainSettings], out: Path, street: Path) -> Demo:
    metrics, models = {}, {}
    for task, settings in runs.items():
        models[task] = str(train(settings))
        common: dict[str, Any] = {"checkpoint": models[task], "device": settings.device, "seed": settings.seed}
        test = EvalSettings(**common)
        use = PredictSettings(
            **common, input=str(street / "drive.mp4"), out=str(out / task / "predicted"), overwrite=True
        )
        if task == SEGMENTATION:
            test = replace(test, data=DataSettings(settings.data.root), unknowns=str(street / UNKNOWNS))
            use = replace(use, input=str(street / UNKNOWNS / "images"))
        metrics[output_folder(test)] = evaluate(test)
        predict(replace(use, track=task == RELOCALISATION))
    sights = {
        "Review queue": out / SEGMENTATION / "predicted" / "review.html",
        "Tracked path": out / RELOCALISATION / "predicted" / "path.png",
        "Picture": out / _PICTURE,
    }
    _draw(sights["Picture"], models[SEGMENTATION], street / UNKNOWNS / "images", sights["Tracked path"])
    return Demo(metrics, sights)


def _draw(path: Path, checkpoint: str, photos: Path, tracked: Path) -> None:
    """It shows the photo in which most is marked as unknown."""
    model = load(checkpoint, "cpu")
    assert isinstance(model, Segmenter)
    photo = max(map(read_image, image_files(photos)), key=lambda x: model.predict(x).unknown_mask().sum())
    result = model.predict(photo)
    tiles = {
        "A rendered street": photo,
        "Labels, and an unknown object": result.overlay(),
        "Uncertainty": result.heat_map(),
    }
    write_front_page(path, tiles, read_image(tracked))
