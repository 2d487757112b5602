"""The verdict on a segmenter, from the content of `metrics.json`."""

from collections.abc import Mapping
from typing import Any

from vision_uq.report.verdict import Finding, Verdict

Metrics = Mapping[str, Any]
MOST_ECE = 0.03
# How far the coverage of prediction sets may fall short of their level.
MOST_SHORTFALL = 0.03
GOOD_AUROC, POOR_AUROC = 0.8, 0.65
_CALIBRATE = "Run vision-uq calibrate on labelled frames like these, which the model has not used."


def verdict(metrics: Metrics) -> Verdict | None:
    """None where no pixel had a class, as in a test of unknown objects alone."""
    if metrics.get("miou") is None:
        return None
    use = "Use it on photos like these. Check result.familiar, and hand what result.abstain() marks to a fallback."
    uncertainty = [_calibration(metrics), _ranking(metrics)]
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
    question, holds = "Do the probabilities hold?", metrics["ece"] <= MOST_ECE
    answer = f"Confidence and accuracy differ by {100 * metrics['ece']:.1f} points on average (ECE)."
    if sets := [x for x in metrics["prediction_sets"] if not x["by_class"] and x["level"] <= 0.95]:
        level, coverage = sets[-1]["level"], sets[-1]["coverage"]
        answer += f" The {level:.0%} prediction sets hold the true class in {coverage:.1%} of the pixels."
        holds = holds and coverage >= level - MOST_SHORTFALL
    if holds:
        return Finding(question, f"Yes. {answer}", "good")
    return Finding(question, f"No. {answer}", "bad", "its probabilities do not hold", _CALIBRATE)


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
