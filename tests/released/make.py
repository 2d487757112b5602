"""Add a folder of small model files for the present format version: python -m tests.released.make

The folders of released versions never change, since they stand for what users have stored.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import vision_uq
from vision_uq.data.images import write_image
from vision_uq.data.street.writing import write_street
from vision_uq.model_file import FORMAT_VERSION

COMMON = ["device=cpu", "input.short_side=48", "train.steps=60", "model.encoder.outputs=[layer1]"]
MODELS = {
    "segmenter": ("street", "segmentation", ["model.encoder.dropout_after=[layer1]", "model.widths=[16]"]),
    "votes": ("street_pose", "relocalisation", ["model.width=16", "calibration.by_novelty=true"]),
    "geometric": (
        "seven_scenes_best",
        "relocalisation",
        ["model.pretrained=false", "model.encoder.name=small", "model.keypoints=100", "data.holdout_run=1"],
    ),
}


def summary(path, photo):
    result = vision_uq.load(path, "cpu").predict(photo)
    if hasattr(result, "labels"):
        return [*result.probabilities.mean(axis=(1, 2)).tolist(), float(result.mutual_information.mean())]
    return [*result.position.tolist(), result.score, result.position_radius(0.5), float(result.covariance[0, 0])]


def main():
    folder, expected = Path(__file__).parent / f"version{FORMAT_VERSION}", {}
    folder.mkdir()
    with tempfile.TemporaryDirectory() as name:
        street = Path(name)
        write_street(street, size=(144, 192), frames_a_drive=8)
        write_image(folder / "photo.png", vision_uq.open_dataset(street / "relocalisation", "test")[4].image)
        for kind, (experiment, task, overrides) in MODELS.items():
            model = vision_uq.load(vision_uq.train(experiment, street / task, street / kind, COMMON + overrides))
            trained_on = replace(model.description.trained_on, root="street")
            model.description = replace(model.description, trained_on=trained_on)
            model.save(folder / f"{kind}.safetensors")
            expected[kind] = summary(folder / f"{kind}.safetensors", folder / "photo.png")
    (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
