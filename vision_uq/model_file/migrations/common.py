"""The parts that the files of both tasks have: the model's settings, preprocessing and the training data."""

from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import Any

from torch import Tensor

from vision_uq.splits.manifest import Entry, Manifest
from vision_uq.splits.provenance import folder_digest


def fill(part: dict[str, Any], **values: Any) -> None:
    """Add the keys that `part` lacks. Version 1 gained keys over time, so its files differ in which they have."""
    part.update(values | part)


def from_version_1(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    model = header["model"]
    trained_on = header["trained_on"]
    fill(model, members=1)
    for encoder in filter(None, (model.get("encoder"), model.get("detail_encoder"))):
        fill(encoder, patch_stride=14)
    fill(header["preprocessing"], tiled=False)
    fill(trained_on, hidden_classes=[], classes=None, labels_on=None, window=None, bands=None)
    fill(trained_on, test_frames=[], folds=[], record={})
    fill(trained_on["record"], trained=[], validated=[], calibrated=[], holdout=[])


def from_version_2(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """The data's path leaves the description, and five records of the frames become one manifest."""
    if header["model"]["architecture"] == "wrapped":
        header["model"].pop("usual_size", None)  # an export scaled photos to it, which voided the calibration
        header["model"]["mask_period"] = None
    trained_on = header["trained_on"]
    root = trained_on.pop("root")
    header["data_folder"] = Path(root) if root else None
    trained_on["folder_digest"] = root and folder_digest(Path(root))
    trained_on["masks"] = None
    for camera in filter(None, (header.get("camera"), trained_on.get("camera"))):
        camera["model"] = "pinhole"
    trained_on["binary"] = False if header["task"] == "segmentation" else None
    # Frames were recorded by digest or by name, and which digest belongs to which name is not known.
    record = trained_on.pop("record")
    folds = trained_on.pop("folds")
    entries = [Entry(digest, None, ("trained",), fold) for digest, fold in zip_longest(record["trained"], folds)]
    entries += [Entry(None, name, ("holdout",)) for name in trained_on.pop("held_out")]
    entries += [Entry(None, name, ("test",)) for name in trained_on.pop("test_frames")]
    manifest = Manifest(tuple(entries))
    for role in ("validated", "calibrated"):
        manifest = manifest.adding(role, (Entry(digest, None, ()) for digest in record[role]))
    trained_on["manifest"] = asdict(manifest)


def from_version_3(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """No frame has a group, and each is known by its exact pixels alone."""
    trained_on = header["trained_on"]
    header["preprocessing"]["bgr"] = False
    trained_on.update(groups=None, find_copies=True)
    for entry in trained_on["manifest"]["entries"]:
        entry.update(group=None, fingerprint=None)


def from_version_4(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """No dropout rate was learned, and a wrapped network was calibrated with its attention dropout off."""
    model = header["model"]
    model["samples_attention" if model["architecture"] == "wrapped" else "learn_dropout"] = False
