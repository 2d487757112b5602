"""The parts that only a segmenter's file has."""

from typing import Any

from torch import Tensor

from vision_uq.model_file.migrations.common import fill


def from_version_1(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    if header["model"]["architecture"] == "skip_decoder":
        fill(header["model"], mirror=False)
    fill(header, calibration=None, fast_calibration=None, unknown=None)
    for calibration in filter(None, (header["calibration"], header["fast_calibration"])):
        fill(calibration, class_kept=[], class_kept_wrong=[], abstain_by_class=False)
        fill(calibration, quality=None, single_pass_quality=None)
    if unknown := header["unknown"]:
        # The stored thresholds hold for the weights of that time.
        fill(unknown, held_out=None, weights={"entropy": 0.3, "information": 2.0, "scene": 0.0})
        for limits in filter(None, (unknown["left_out"], unknown["held_out"])):
            fill(limits["photos"], usual=limits["photos"]["threshold"])


def from_version_2(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    if header["model"]["architecture"] == "skip_decoder":
        fill(header["model"], dropout_levels=None, coarse_statistics=False)
    for calibration in filter(None, (header["calibration"], header["fast_calibration"])):
        fill(calibration, one_sample=None)


def from_version_3(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """This part is unchanged."""
