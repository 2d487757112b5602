"""The verdict on a segmenter, from the content of `metrics.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vision_uq.report.verdict import Finding, Verdict
from vision_uq.segmentation.calibration.levels import frames_needed
from vision_uq.segmentation.calibration.thresholds import DOMINANT_SHARE
from vision_uq.segmentation.evaluation.decisions import SET_LEVEL
from vision_uq.segmentation.inspection.report import inspection_finding

Metrics = Mapping[str, Any]
MOST_ECE = 0.03
# How far the coverage of prediction sets may fall short of their level.
MOST_SHORTFALL = 0.03
GOOD_AUROC, POOR_AUROC = 0.8, 0.65
# The share of the frames that must be within the calibration.
LEAST_WITHIN = 0.8
# A class counts as overlooked if less than this share of its pixels is found.
_LEAST_RECALL = 0.05
# A sentence names this many classes.
_NAMED = 5
_CALIBRATE = "Run vision-uq calibrate on labelled frames like these, which the model has not used."


def verdict(metrics: Metrics) -> Verdict | None:
    """None where no pixel had a class, as in a test of unknown objects alone."""
    if metrics.get("miou") is None:
        return None
    use = (
        "Use it on photos like these. Hand what result.abstain() marks to a fallback, which is the whole photo where "
        "result.within_calibration is false."
    )
    uncertainty = [_calibration(metrics), *_premise(metrics), _ranking(metrics)]
    if "inspection" in metrics:
        uncertainty.insert(0, inspection_finding(metrics["inspection"]))
        use = "Use it on parts like these. Act on result.decision(), and hand what it sends to review to a person."
    return Verdict.of(metrics["frames"], _accuracy(metrics), uncertainty, _sampling(metrics), use)


def _accuracy(metrics: Metrics) -> Finding:
    question, baseline = "How accurate is it?", metrics["baselines"]["commonest_class"]["miou"]
    scores = {name: x for name, x in metrics["iou"].items() if x is not None}
    weakest = min(scores, key=scores.__getitem__)
    answer = (
        f"Its mIoU is {metrics['miou']:.2f}, against {baseline:.2f} for always giving the commonest class. The weakest "
        f"class is {weakest}, with an IoU of {scores[weakest]:.2f}."
    )
    if metrics["miou"] < min(baseline + 0.05, 0.95):
        return Finding(question, answer, "bad", "it has learnt little", "Train for longer, or on more frames.")
    return Finding(question, answer)


def _calibration(metrics: Metrics) -> Finding:
    question = "Do the probabilities hold?"
    if unfound := _unfound_classes(metrics):
        answer = f"No. It hardly ever finds {_listed(unfound)}, so its confidence in the commonest class says little."
        cure = f"Train on more frames with {_listed(unfound)}."
        return Finding(question, answer, "bad", f"it overlooks {_listed(unfound)}", cure)
    holds = metrics["ece"] <= MOST_ECE
    answer = f"Confidence and accuracy differ by {100 * metrics['ece']:.1f} points on average (ECE)."
    sets = [x for x in metrics["prediction_sets"] if x["default"] and x["level"] <= SET_LEVEL]
    if sets and sets[-1]["by_class"]:
        return _by_class(question, answer, holds, sets[-1], metrics["calibration"]["class_frames"])
    if sets:
        level, coverage = sets[-1]["level"], sets[-1]["coverage"]
        answer += f" The {level:.0%} prediction sets hold the true class in {coverage:.1%} of the pixels."
        holds = holds and coverage >= level - MOST_SHORTFALL
    return _whether_they_hold(question, answer, holds)


def _by_class(question: str, answer: str, holds: bool, sets: Metrics, examples: Mapping[str, int]) -> Finding:
    """Where one class dominates. `examples` counts the calibration frames that hold each class."""
    level = sets["level"]
    too_rare = [name for name, count in examples.items() if count < frames_needed(level)]
    measured = {name: x for name, x in sets["class_coverage"].items() if x is not None and name not in too_rare}
    if measured:
        worst = min(measured, key=measured.__getitem__)
        answer += (
            f" The {level:.0%} sets go by class, and hold the least of {worst}: {measured[worst]:.1%} of its pixels."
        )
    for name, coverage in measured.items():
        # A class that few of these frames hold may fall short by one frame's worth.
        holds = holds and coverage >= level - max(MOST_SHORTFALL, 1 / sets["class_frames"][name])
    if not too_rare:
        return _whether_they_hold(question, answer, holds)
    answer += f" Under {frames_needed(level)} calibration frames hold {_listed(too_rare)}, which every set includes."
    return Finding(question, f"Partly. {answer}") if holds else _whether_they_hold(question, answer, holds)


def _whether_they_hold(question: str, answer: str, holds: bool) -> Finding:
    if holds:
        return Finding(question, f"Yes. {answer}", "good")
    return Finding(question, f"No. {answer}", "bad", "its probabilities do not hold", _CALIBRATE)


def _unfound_classes(metrics: Metrics) -> list[str]:
    """Where one class dominates these frames, the others of which next to no pixel is found."""
    counts = np.array(metrics["confusion"])
    sizes = counts.sum(axis=1)
    if sizes.max() < DOMINANT_SHARE * sizes.sum():
        return []
    return np.compress(counts.diagonal() < _LEAST_RECALL * sizes, list(metrics["iou"])).tolist()


def _premise(metrics: Metrics) -> list[Finding]:
    """Nothing, if every frame is within the calibration."""
    within = metrics["calibration"]["within"] if metrics["calibration"] else 1
    if within == 1:
        return []
    question = "Does its calibration reach these photos?"
    answer = f"{1 - within:.0%} of them are outside it. There, sets hold every class and all pixels are abstained on."
    if within < LEAST_WITHIN:
        return [Finding(question, f"No. {answer}", "bad", "it promises nothing for many of these photos", _CALIBRATE)]
    return [Finding(question, f"Mostly. {answer}", "good")]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if names[_NAMED:] else "")


def _ranking(metrics: Metrics) -> Finding:
    question = "Does uncertainty find the errors?"
    if (auroc := metrics["error_auroc"]) is None:
        return Finding(question, "That needs both right and wrong pixels.")
    answer = f"A wrong pixel is less confident than a right one in {auroc:.0%} of pairs (AUROC), and 50% is chance."
    if (spearman := metrics.get("quality", {}).get("spearman")) is not None:
        answer += f" Expected quality ranks the frames by their Dice with a Spearman of {spearman:.2f}."
    if auroc < POOR_AUROC:
        cure = "Try an ensemble (model.members=3), and check the labels of the worst frames."
        return Finding(question, f"No. {answer}", "bad", "its uncertainty does not find its errors", cure)
    return (
        Finding(question, f"Yes. {answer}", "good") if auroc >= GOOD_AUROC else Finding(question, f"Partly. {answer}")
    )


def _sampling(metrics: Metrics) -> Finding:
    question, single = "What does sampling add?", metrics["single_pass"]
    if metrics["samples"] == 1:
        return Finding(question, "Nothing here: there is one sample.")
    # Each figure's name, and the gain that is worth the samples' time.
    figures = {"miou": ("mIoU", 0.01), "ece": ("ECE", -0.005), "error_auroc": ("error AUROC", 0.01)}
    figures = {key: x for key, x in figures.items() if None not in (metrics[key], single[key])}
    gains = [name for key, (name, worth) in figures.items() if (metrics[key] - single[key]) / worth >= 1]
    changes = ", ".join(f"{name} from {single[key]:.3f} to {metrics[key]:.3f}" for key, (name, _) in figures.items())
    opening = f"A better {' and '.join(gains)}." if gains else "Little but the mutual information."
    return Finding(question, f"{opening} Against one pass, {metrics['samples']} samples take {changes}.")
