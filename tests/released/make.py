"""Add small model files and a checkpoint, for format versions that have none yet: python -m tests.released.make

The folders of released versions never change, since they stand for what users have stored.
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import vision_uq
from tests import own_networks
from tests.released.error_bars import error_bars
from vision_uq.data.images import write_image
from vision_uq.data.street.writing import write_street
from vision_uq.model_file.format import FORMAT_VERSION
from vision_uq.training.checkpoint import TrainingState

COMMON = ["device=cpu", "input.short_side=48", "train.steps=60", "model.encoder.outputs=[layer1]"]
MODELS = {
    "segmenter": ("street", "segmentation", ["model.encoder.dropout_after=[layer1]", "model.widths=[16]"]),
    "votes": ("street_pose", "relocalisation", ["model.width=16", "calibration.by_novelty=true", "data.folds=2"]),
    "geometric": (
        "geometric",
        "relocalisation",
        ["model.pretrained=false", "model.encoder.name=small", "model.keypoints=100", "data.holdout_run=1"],
    ),
}
RESUMABLE = [
    *COMMON, *MODELS["segmenter"][2], "train.steps=8", "train.validations=2", "train.precision=float32",
    "train.checkpoint_minutes=0", "calibration.samples=2", "resume=true",
]  # fmt: skip


def summary(path, photo):
    module = own_networks.ensemble() if path.stem == "wrapped" else None
    result = vision_uq.load(path, "cpu", module=module).predict(photo)
    if hasattr(result, "labels"):
        unknown = [float(result.unknown.mean()), result.novelty, result.limits.threshold(0.05)] if result.limits else []
        return [*result.probabilities.mean(axis=(1, 2)).tolist(), float(result.mutual_information.mean()), *unknown]
    return [*result.position.tolist(), result.score, result.position_radius(0.5), float(result.covariance[0, 0])]


def write_checkpoint(folder):
    """The state after step 5 of 8, and the losses of all eight."""
    save = TrainingState.save

    def keep(state, _):
        if state.step == 5:
            save(state, folder / "checkpoint.safetensors")

    with tempfile.TemporaryDirectory() as name, patch.object(TrainingState, "save", keep):
        write_street(Path(name), size=(72, 96), frames_a_drive=12)
        model = vision_uq.train("street", Path(name, "segmentation"), Path(name, "run"), RESUMABLE)
        shutil.copy(model.with_name("steps.csv"), folder)


def write_models(folder):
    expected = {}
    with tempfile.TemporaryDirectory() as name:
        street = Path(name)
        write_street(street, size=(144, 192), frames_a_drive=8)
        write_image(folder / "photo.png", vision_uq.open_dataset(street / "relocalisation", "test")[4].image)
        for kind, (experiment, task, overrides) in MODELS.items():
            model = vision_uq.load(vision_uq.train(experiment, street / task, street / kind, COMMON + overrides))
            model.save(folder / f"{kind}.safetensors")
            expected[kind] = summary(folder / f"{kind}.safetensors", folder / "photo.png")
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def write_ensembles(folder):
    """Heads on one trunk, with both calibrations and a manifest, and a user's own networks."""
    with tempfile.TemporaryDirectory() as name:
        write_street(Path(name), size=(72, 96), frames_a_drive=4)
        overrides = [*COMMON, *MODELS["segmenter"][2], "model.members=2", "model.encoder.tune_from=layer1"]
        heads = vision_uq.load(vision_uq.train("street", Path(name, "segmentation"), Path(name, "run"), overrides))
    heads.save(folder / "heads.safetensors")
    vision_uq.wrap_segmenter(own_networks.ensemble(), ["a", "b"]).save(folder / "wrapped.safetensors")
    photo = folder.with_name("version1") / "photo.png"
    expected = {kind: summary(folder / f"{kind}.safetensors", photo) for kind in ("heads", "wrapped")}
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def write_unknown(folder):
    """A segmenter with prototypes."""
    with tempfile.TemporaryDirectory() as name:
        write_street(Path(name), size=(72, 96), frames_a_drive=4)
        overrides = [*COMMON, *MODELS["segmenter"][2]]
        model = vision_uq.load(vision_uq.train("street", Path(name, "segmentation"), Path(name, "run"), overrides))
    model.save(path := folder / "segmenter.safetensors")
    expected = {"segmenter": summary(path, folder.with_name("version1") / "photo.png")}
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def write_error_bars(folder):
    photo = folder.with_name(f"version{FORMAT_VERSION}") / "photo.png"
    found = {path.stem: error_bars(path, photo) for path in sorted(folder.glob("*.safetensors"))}
    (folder / "error_bars.json").write_text(json.dumps(found, indent=2) + "\n")


if __name__ == "__main__":
    for name, write in {
        f"version{FORMAT_VERSION}": write_models,
        f"ensembles{FORMAT_VERSION}": write_ensembles,
        f"unknown{FORMAT_VERSION}": write_unknown,
        f"checkpoint{FORMAT_VERSION}": write_checkpoint,
    }.items():
        if not (folder := Path(__file__).parent / name).exists():
            folder.mkdir()
            write(folder)
            if not name.startswith("checkpoint"):
                write_error_bars(folder)
