"""The parts that only a segmenter's file has."""

from typing import Any

from torch import Tensor

from vision_uq.model_file.migrations.common import fill

_NO_LIMIT = 1e4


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
    """A calibration gains the range of photos that it holds for: those that were familiar, and not blank."""
    header["anomaly_unit"] = None
    unknown = header["unknown"]
    calibrations = list(filter(None, (header["calibration"], header["fast_calibration"])))
    if unknown and calibrations:
        tensors["calibration.prototypes"] = tensors["unknown.prototypes"].clone()
    for calibration in calibrations:
        premise = _premise(calibration["quality"], unknown)
        for own in filter(None, (calibration, calibration["one_sample"])):
            _add_promises_by_class(own)
            own.update(conformal=True, harder=[], premise=None, inspection=None)
        calibration["premise"] = premise


def from_version_4(header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """The good parts know no lines, and a calibration takes no caution with a photo's looks."""
    header["line_gains"] = [0.0, 0.0]
    for calibration in filter(None, (header["calibration"], header["fast_calibration"])):
        for own in filter(None, (calibration, calibration["one_sample"])):
            del own["conformal"]
            for stage in own["harder"]:
                _take_out_margin(stage)
        if premise := calibration["premise"]:
            _add_looks(premise["difficulty"])


def _take_out_margin(stage: dict[str, Any]) -> None:
    """This stage's thresholds had no margin for a small sample. Its curves now make up for the one that is added."""
    del stage["conformal"]
    for count, missed in zip(stage["frames"], stage["missed"], strict=True):
        missed[:] = [((count + 1) * share - 1) / max(1, count) for share in missed]


def _add_looks(difficulty: dict[str, Any]) -> None:
    """Brightness, contrast and roughness keep their range, and the scale that it was measured at."""
    least = [*difficulty.pop("least_looks"), *[-_NO_LIMIT] * 5]
    most = [*difficulty.pop("most_looks"), *[_NO_LIMIT] * 5]
    difficulty.update(usual_distance=0.0, most_caution=0.0, at_photo_scale=True)
    difficulty["looks"] = {"least": least, "most": most, "deviation": [1.0] * 8}


def _premise(quality: dict[str, Any] | None, unknown: dict[str, Any] | None) -> dict[str, Any] | None:
    if not (with_content := quality or unknown):
        return None
    limits = filter(None, (unknown["left_out"], unknown["held_out"])) if unknown else ()
    return {
        "bandwidth": unknown and unknown["bandwidth"],
        "difficulty": {"weights": [0.0] * 3, "usual_doubt": 0.0, "least_looks": [0.0] * 3, "most_looks": [0.0] * 3},
        "stages": [0.0],
        "most_distance": max((x["photos"]["threshold"] for x in limits), default=0.0),
        "most_difficulty": 0.0,
        "least_content": with_content["least_content"],
    }


def _add_promises_by_class(calibration: dict[str, Any]) -> None:
    """They become the default where one label had two thirds of the pixels. Nine frames make a class findable."""
    dominated = any(kept[0] >= 2 / 3 for kept in calibration["class_kept"])
    calibration["sets_by_class"] = dominated
    calibration["abstain_by_class"] |= dominated
    # At the highest threshold, a class's curve gives the share of its pixels that the labels missed.
    classes = zip(calibration["frames"][1:], calibration["missed"][1:], strict=True)
    findable = [count >= 9 and missed[-1] <= 0.5 for count, missed in classes]
    for quality in filter(None, (calibration["quality"], calibration["single_pass_quality"])):
        del quality["least_content"]
        quality.update(findable=findable, dice_gains=[1.0], area_gains=[1.0], empty_share=0.0)
        areas = quality["areas"]
        areas["invented"] = [[] for _ in findable]
        for errors, count in zip(areas["errors"], calibration["frames"][1:], strict=True):
            if count < 9:
                # Frames where the class was only predicted would pass for examples of it.
                del errors[: len(errors) - count]
