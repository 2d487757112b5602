"""Segmentation and camera relocalisation that say how sure they are, by Monte Carlo dropout.

Names are imported on first use, so that loading a model does not bring in the libraries that training needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vision_uq.api import compare, evaluate, export, extend_map, make_map, train
    from vision_uq.core.drift import DriftMonitor
    from vision_uq.data.opening import open_dataset
    from vision_uq.geometry.cameras import Camera
    from vision_uq.relocalisation.recognition import recognise_scene
    from vision_uq.relocalisation.relocaliser import Relocaliser
    from vision_uq.relocalisation.tracking.tracker import Tracker
    from vision_uq.relocalisation.wrapping import wrap_relocaliser
    from vision_uq.runtime.errors import VisionUQError
    from vision_uq.sampling.dropout import Dropout
    from vision_uq.sampling.insertion import add_dropout
    from vision_uq.sampling.likelihood import (
        precision_from_weight_decay,
        predictive_log_likelihood,
        weight_decay_from_precision,
    )
    from vision_uq.sampling.mc_dropout import MCDropout
    from vision_uq.segmentation.segmenter import Segmenter
    from vision_uq.segmentation.selection import choose_to_label
    from vision_uq.segmentation.wrapping import wrap_segmenter
    from vision_uq.tasks.loading import load

__version__ = "0.2.0"
__all__ = [
    "Camera",
    "DriftMonitor",
    "Dropout",
    "MCDropout",
    "Relocaliser",
    "Segmenter",
    "Tracker",
    "VisionUQError",
    "add_dropout",
    "choose_to_label",
    "compare",
    "evaluate",
    "export",
    "extend_map",
    "load",
    "make_map",
    "open_dataset",
    "precision_from_weight_decay",
    "predictive_log_likelihood",
    "recognise_scene",
    "train",
    "weight_decay_from_precision",
    "wrap_relocaliser",
    "wrap_segmenter",
]

_HOMES = {
    "Camera": "geometry.cameras",
    "DriftMonitor": "core.drift",
    "Dropout": "sampling.dropout",
    "MCDropout": "sampling.mc_dropout",
    "Relocaliser": "relocalisation.relocaliser",
    "Segmenter": "segmentation.segmenter",
    "Tracker": "relocalisation.tracking.tracker",
    "VisionUQError": "errors",
    "add_dropout": "sampling.insertion",
    "choose_to_label": "segmentation.selection",
    "compare": "api",
    "evaluate": "api",
    "export": "api",
    "extend_map": "api",
    "load": "tasks.loading",
    "make_map": "api",
    "open_dataset": "data.opening",
    "precision_from_weight_decay": "sampling.likelihood",
    "predictive_log_likelihood": "sampling.likelihood",
    "recognise_scene": "relocalisation.recognition",
    "train": "api",
    "weight_decay_from_precision": "sampling.likelihood",
    "wrap_relocaliser": "relocalisation.wrapping",
    "wrap_segmenter": "segmentation.wrapping",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vision_uq' has no attribute '{name}'")
    return getattr(importlib.import_module(f"vision_uq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
