"""The parts that the files of both tasks have: the model's settings, preprocessing and the training data."""

from typing import Any

from torch import Tensor


def fill(part: dict[str, Any], **values: Any) -> None:
    """Add the keys that `part` lacks. Version 1 gained keys over time, so its files differ in which they have."""
    part.update(values | part)


def from_version_1(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    model, trained_on = header["model"], header["trained_on"]
    fill(model, members=1)
    for encoder in filter(None, (model.get("encoder"), model.get("detail_encoder"))):
        fill(encoder, patch_stride=14)
    fill(header["preprocessing"], tiled=False)
    fill(trained_on, hidden_classes=[], classes=None, labels_on=None, window=None, bands=None)
    fill(trained_on, test_frames=[], folds=[], record={})
    fill(trained_on["record"], trained=[], validated=[], calibrated=[], holdout=[])


def from_version_2(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Only the checksum has changed."""
