"""Checkpoints of unfinished training runs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import PureWindowsPath
from typing import Any

from torch import Tensor

from vision_uq.data.dataset import Dataset
from vision_uq.data.holdout import make_splits

# Keys of a migrated recipe, which say how its run read the data.
_BY_LETTER, _TOP_BITS = "frames sorted by letter", "top 8 bits of deep photos"


def from_version_1(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    header["recipe"] = {"model.members": 1, "augment.pipeline": None} | header["recipe"]


def from_version_2(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """The experiments' models have changed since, so the run keeps the model that its weights belong to."""
    del header["checkpoint_version"]
    recipe = header["recipe"]
    pinned = {key: value for key, value in recipe.items() if key.startswith("model.") and key != "model.architecture"}
    if recipe["model.architecture"] == "skip_decoder":
        pinned |= {"model.dropout_levels": None, "model.coarse_statistics": False}
    if "loss.class_weights" in recipe:
        pinned["data.binary"] = False
    if "data.folds" not in recipe:
        pinned["data.folds"] = 0
        # All held-out frames picked its weights, and now only some may, so the costs cannot be compared.
        tensors["best_cost"] = tensors["best_cost"].new_tensor(float("inf"))
    header["pinned"] = pinned
    recipe.update(pinned)
    recipe[_BY_LETTER] = recipe.pop("order of frames", None) is None
    recipe[_TOP_BITS] = "data.window" not in recipe
    for key in filter(recipe.get, ("init", "augment.pipeline")):
        recipe[key] = PureWindowsPath(recipe[key]).name


def from_version_3(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """The run keeps the splits and the augmented views that its weights were trained on."""
    pinned = {"data.find_copies": False, "data.trust_val": True, "data.follow_init": False}
    pinned["cache.views_by_content"] = False
    recipe = header["recipe"]
    # Some experiments have other values of these today.
    pinned |= {
        key: recipe[key] for key in ("data.holdout", "calibration.frames", "calibration.samples") if key in recipe
    }
    header["pinned"] = header.get("pinned", {}) | pinned
    recipe.update(pinned)
    if recipe.get("calibration.abstain_by_class") is False:  # that was the default, which now goes by the data
        recipe["calibration.abstain_by_class"] = None


def from_version_4(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """No dropout rate was learned."""
    header["recipe"]["model.learn_dropout"] = False


def readings_of(data: Dataset, recipe: dict[str, Any]) -> Iterator[Dataset]:
    """The data in each way that the run with this recipe may have read it. Its splits follow from the frames' order."""
    if recipe.get(_TOP_BITS) and data.window:
        data = replace(data, window=(0, 65535))
    yield data
    if not recipe.get(_BY_LETTER):
        return
    for key in (attrgetter("name"), attrgetter("image_path"), lambda frame: str(frame.image_path)):
        parts = groupby(data.frames, lambda frame: data.made_splits or frame.split)
        ordered = data.with_frames(frame for _, part in parts for frame in sorted(part, key=key))
        yield make_splits(ordered) if data.made_splits else ordered
