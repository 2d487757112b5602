"""Washers that pass, fail or go to review."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import vision_uq
from vision_uq.demo.labelled import write_labelled
from vision_uq.demo.washers import CLASSES, GOOD, PIT, SCRATCH, render_washer
from vision_uq.segmentation.results import Segmentation

FRAMES = {"train": 160, "val": 220, "test": 100}
SAMPLES = 8
# The share of defective parts that may pass, and of good ones that may fail.
RATE = 0.05
EXPERIMENT = "inspection"
# A small network that trains from nothing takes the place of the pretrained one.
RECIPE = (
    "model=small_decoder", "model.encoder.outputs=[stem,layer1,layer2]", "model.encoder.dropout_after=[layer2]",
    "model.widths=[24,16,16]", "input.short_side=96", "input.tiled=false", "cache.views=0", "data.folds=0",
    "data.find_copies=false", "loss.pixels=2048", "train.steps=200", f"calibration.samples={SAMPLES}",
)  # fmt: skip


@dataclass(frozen=True)
class InspectedPart:
    result: Segmentation
    decision: str
    is_defective: bool


def write_parts(folder: Path) -> None:
    """Half of the washers are good."""
    rng = np.random.default_rng(0)
    kinds = (GOOD, SCRATCH, GOOD, PIT)
    write_labelled(folder, CLASSES, FRAMES, lambda number: render_washer(rng, kinds[number % len(kinds)]))


def inspect_parts(model: vision_uq.Segmenter, folder: Path, seed: int) -> list[InspectedPart]:
    """Decide on each part of the test split."""
    parts = []
    for sample in vision_uq.open_dataset(folder, "test"):
        result = model.predict(sample.image, SAMPLES, seed)
        decision = result.decision(escapes=RATE, false_rejects=RATE)
        parts.append(InspectedPart(result, decision, is_defective=bool(np.any(sample.mask))))
    return parts


def count_decisions(parts: list[InspectedPart], is_defective: bool) -> Counter[str]:
    return Counter(part.decision for part in parts if part.is_defective == is_defective)
