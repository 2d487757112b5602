"""What a report says first: an evaluation's figures as answers in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Grade = Literal["good", "bad", "neutral"]
# With fewer frames, a promise of 90% cannot be told from one of 70%.
LEAST_FRAMES = 20


@dataclass(frozen=True)
class Finding:
    """One answer. A `bad` one names its `fault` in a few words, and its `cure`."""

    question: str
    answer: str
    grade: Grade = "neutral"
    fault: str = ""
    cure: str = ""


@dataclass(frozen=True)
class Verdict:
    summary: str
    grade: Grade
    findings: list[Finding]

    @classmethod
    def of(
        cls, frames: int, accuracy: Finding, uncertainty: Sequence[Finding], sampling: Finding, use: str
    ) -> "Verdict":
        """`use` is what to do next with a model in which no fault was found."""
        if frames < LEAST_FRAMES:
            advice = Finding("What next?", f"Evaluate on {LEAST_FRAMES} or more frames that the model has not used.")
            summary = f"{frames} frame(s) are too few to tell whether the uncertainty can be believed."
            return cls(summary, "neutral", [Finding(accuracy.question, accuracy.answer), advice])
        findings = [accuracy, *uncertainty, sampling]
        if faults := [finding for finding in findings if finding.grade == "bad"]:
            advice = Finding("What next?", " ".join(dict.fromkeys(finding.cure for finding in faults)))
            return cls(f"Do not rely on it yet: {'; '.join(x.fault for x in faults)}.", "bad", [*findings, advice])
        findings.append(Finding("What next?", use))
        if all(finding.grade == "good" for finding in uncertainty):
            return cls("On these frames, the uncertainty can be believed.", "good", findings)
        return cls("No fault was found, but these frames do not confirm all of the uncertainty.", "neutral", findings)
