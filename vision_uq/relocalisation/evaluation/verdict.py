"""The verdict on a relocaliser, from the content of `metrics.json`."""

from collections.abc import Mapping
from typing import Any

from scipy import stats

from vision_uq.relocalisation.evaluation.record import PARTS
from vision_uq.report.verdict import LEAST_FRAMES, Finding, Verdict

Metrics = Mapping[str, Any]
# Of the 90% radii. Neighbouring frames err together, so a test strays farther from 90% than its size suggests.
LEAST_COVERAGE = 0.8
MOST_TRUSTED_BAD = 0.1
# A few frames prove a fault if a promise of 90% would fail so often with a smaller chance than this.
BEYOND_CHANCE = 0.005
GOOD_SPEARMAN, POOR_SPEARMAN = 0.4, 0.1
_CALIBRATE = "Run vision-uq calibrate on posed frames like these, from a walk that the model has not used."


def verdict(metrics: Metrics) -> Verdict:
    use = "Act on the poses that are trusted, and give the covariance to a filter such as Tracker."
    uncertainty = [_radii(metrics), _trust(metrics), _ranking(metrics)]
    # Too few frames cannot confirm a promise, but they can break it.
    frames = max(metrics["frames"], LEAST_FRAMES) if _breaks_a_promise(metrics) else metrics["frames"]
    return Verdict.of(frames, _accuracy(metrics), uncertainty, _sampling(metrics), use)


def _breaks_a_promise(metrics: Metrics) -> bool:
    """Whether the radii, or the trusted poses, fail more often than chance explains."""
    kept = [(metrics["localised"], metrics[f"coverage_90_{part}_localised"]) for part in PARTS]
    if metrics["trusted_bad"] is not None:
        kept.append((metrics["trusted"], 1 - metrics["trusted_bad"]))
    counts = [(round(metrics["frames"] * promised), share) for promised, share in kept if share is not None]
    return any(stats.binom.cdf(round(count * share), count, 0.9) < BEYOND_CHANCE for count, share in counts)


def _distance(figures: Metrics) -> float | None:
    """None where most frames failed."""
    return figures.get("median_position_scene_units", figures["median_position_m"])


def _units(figures: Metrics) -> str:
    return "scene units" if "median_position_scene_units" in figures else "m"


def _errors(figures: Metrics) -> str:
    return f"{_distance(figures):.3g} {_units(figures)} and {figures['median_rotation_deg']:.2f} degrees"


def _accuracy(metrics: Metrics) -> Finding:
    question = "How accurate is it?"
    answer = f"{metrics['localised']:.0%} of the frames are localised."
    cure = "Add photos from where it fails. With known intrinsics, use experiment=geometric."
    if (distance := _distance(metrics)) is None:
        return Finding(question, answer, "bad", "most frames are not localised", cure)
    answer += f" The median error is {_errors(metrics)}."
    if nearest := metrics["baselines"].get("nearest_image"):
        answer += f" The pose of the most similar training photo is off by {_errors(nearest)}."
        if distance > (_distance(nearest) or 0) > 0 and metrics["median_rotation_deg"] > nearest["median_rotation_deg"]:
            return Finding(question, answer, "bad", "it does no better than the most similar training photo", cure)
    return Finding(question, answer)


def _radii(metrics: Metrics) -> Finding:
    question = "Do the radii hold?"
    shares = [metrics[f"coverage_90_{part}_localised"] for part in PARTS]
    if not metrics["localised"]:
        return Finding(question, "No frame was localised.")
    if None in shares:
        answer = "It has none at 90%, which needs 9 calibration frames, and more if neighbours err alike."
        return Finding(question, answer, "bad", "it has no radii", _CALIBRATE)
    answer = f"The 90% radii hold {shares[0]:.0%} of the localised positions and {shares[1]:.0%} of the rotations."
    if min(shares) >= LEAST_COVERAGE:
        return Finding(question, f"{'Yes' if min(shares) >= 0.87 else 'Nearly'}. {answer}", "good")
    return Finding(question, f"No. {answer}", "bad", "its radii are too small", _CALIBRATE)


def _trust(metrics: Metrics) -> Finding:
    question = "Can a trusted pose be acted on?"
    length, degrees = metrics["tolerance"]
    tolerance = f"the tolerance of {length:g} {_units(metrics)} and {degrees:g} degrees"
    if (bad := metrics["trusted_bad"]) is None:
        return Finding(question, f"None is trusted at {tolerance}. Set model.tolerance to what your task allows.")
    answer = f"{metrics['trusted']:.0%} of the frames are trusted, and {bad:.1%} of those are beyond {tolerance}."
    if bad <= MOST_TRUSTED_BAD:
        return Finding(question, f"Yes. {answer}", "good")
    return Finding(question, f"No. {answer}", "bad", "it trusts bad poses", _CALIBRATE)


def _ranking(metrics: Metrics) -> Finding:
    question = "Does uncertainty find the errors?"
    found = [metrics[f"spearman_{part}"] for part in PARTS]
    if None in found:
        return Finding(question, "No: every frame has the same error bars, or the same error.")
    answer = f"It ranks them with a Spearman of {found[0]:.2f} for position and {found[1]:.2f} for rotation."
    if min(found) >= GOOD_SPEARMAN:
        return Finding(question, f"Yes. {answer}", "good")
    return Finding(question, f"{'Partly' if max(found) > POOR_SPEARMAN else 'No'}. {answer}")


def _sampling(metrics: Metrics) -> Finding:
    question = "What does sampling add?"
    single = metrics["single_pass"]
    if metrics["samples"] == 1:
        return Finding(question, "Nothing here: there is one sample.")
    answer = "The samples' spread goes into the error bars"
    if None not in (found := [metrics[f"spearman_{part}_raw"] for part in PARTS]):
        answer += f", and alone it has a Spearman of {found[0]:.2f} and {found[1]:.2f}"
    if _distance(single) is None:
        return Finding(question, f"{answer}.")
    return Finding(question, f"{answer}. One pass has a median error of {_errors(single)}.")
