"""Keeping the frames that a model has used out of its calibration and its tests."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from vision_uq.data.dataset import Dataset
from vision_uq.runtime.errors import DataError, warn
from vision_uq.splits.manifest import USES, Manifest


@dataclass(frozen=True)
class Screened:
    """The `frames` to use, and how many that the model knows are `left_out` or `kept` among them, by their use."""

    frames: Dataset
    left_out: dict[str, int]
    kept: dict[str, int]


def screen(frames: Dataset, manifest: Manifest, barred: Collection[str], purpose: str) -> Screened:
    """Leave out the frames that had a `barred` use. If that leaves some, a warning says how many went.

    Reviewed frames are no random sample, and go wherever training frames do.
    """
    if "trained" in barred and (reviewed := sum(frame.reviewed for frame in frames.frames)):
        cure = "If they are a random sample, add data.reviewed=false."
        if reviewed == len(frames):
            raise DataError(f"All {reviewed} frames are reviewed photos, which serve no {purpose}. {cure}")
        warn(f"Left {reviewed} reviewed photo(s) out of the {purpose}. {cure}")
        frames = frames.where(not frame.reviewed for frame in frames.frames)
    uses = list(zip(frames.frames, manifest.uses(frames), strict=True))
    left_out = Counter(use for _, use in uses if use and use in barred)
    kept = Counter(use for _, use in uses if use and use not in barred)
    if 0 < left_out.total() < len(frames):
        warn(
            f"Left {left_out.total()} of the {len(frames)} frames out of the {purpose}, since the model knows them: "
            f"{count_uses(left_out)}, such as {next(frame.name for frame, use in uses if use in barred)}."
        )
    return Screened(frames.with_frames(frame for frame, use in uses if use not in barred), dict(left_out), dict(kept))


def count_uses(counts: Mapping[str, int]) -> str:
    """Such as `it was trained on 12 and calibrated on 3`."""
    return "it was " + " and ".join(f"{use} on {counts[use]}" for use in USES if counts.get(use))
