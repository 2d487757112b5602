"""Which frames a model has used, so that none of them passes for a new one."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from vision_uq.data.dataset import Dataset
from vision_uq.data.photos import digest
from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.background import in_threads
from vision_uq.runtime.errors import warn
from vision_uq.runtime.progress import track

ROLES = ("trained", "validated", "calibrated")


@dataclass(frozen=True)
class SplitRecord:
    """The digests of the photos that trained the model, that picked its weights, and that calibrated it.

    After cross-validation, `holdout` are those of the trained ones that the model's stored twin has not used.
    """

    trained: tuple[str, ...] = ()
    validated: tuple[str, ...] = ()
    calibrated: tuple[str, ...] = ()
    holdout: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return any(getattr(self, role) for role in ROLES)

    def roles(self, digests: Sequence[str]) -> list[str | None]:
        """The first of `ROLES` that each photo had, or None for one that is new."""
        known = {content: role for role in reversed(ROLES) for content in getattr(self, role)}
        return [known.get(content) for content in digests]


@dataclass(frozen=True)
class Provenance:
    """The data that a model was trained on, and the `data.*` settings that it was read with.

    `held_out` names the training frames that were kept for validation. Where the data gave no splits, `test_frames`
    names those set aside for testing, so that they stay the same when the folder grows. `record` knows the frames by
    their content. It is empty in the oldest files, and a wrapped network has no `root`. After cross-validation,
    `folds` gives each training frame's fold, and the `held_out` frames are fold 0. `window` and `bands` are as in
    `Tones`.
    """

    root: str
    format: str
    frames: int
    held_out: tuple[str, ...] = ()
    ignore_index: int | None = None
    camera: Camera | None = None
    hidden_classes: tuple[str, ...] = ()
    classes: tuple[str, ...] | None = None
    labels_on: str | None = None
    test_frames: tuple[str, ...] = ()
    record: SplitRecord = SplitRecord()
    folds: tuple[int, ...] = ()
    window: tuple[float, float] | None = None
    bands: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Screened:
    """The `frames` to use, and how many that the model knows are `left_out` or `kept` among them, by role."""

    frames: Dataset
    left_out: dict[str, int]
    kept: dict[str, int]


def digests_of(frames: Dataset) -> list[str]:
    photos = in_threads(lambda frame: digest(frames.photo(frame)), frames.frames)
    return list(track(photos, "Recognising the frames", len(frames)))


def screen(frames: Dataset, record: SplitRecord, barred: Collection[str], purpose: str) -> Screened:
    """Leave out the frames that had a `barred` role, with a warning, unless that leaves none."""
    roles = record.roles(digests_of(frames)) if record else [None] * len(frames)
    leaks = [(frame, role) for frame, role in zip(frames.frames, roles, strict=True) if role in barred]
    if leaks and len(leaks) < len(frames):
        warn(
            f"Left {len(leaks)} of the {len(frames)} frames out of the {purpose}, since the model knows them: "
            f"{count_roles(Counter(role for _, role in leaks if role))}, such as {leaks[0][0].name}."
        )
        frames = frames.with_frames(x for x, role in zip(frames.frames, roles, strict=True) if role not in barred)
    else:
        barred = ()
    left_out, kept = (Counter(x for x in roles if x and (x in barred) == gone) for gone in (True, False))
    if kept["trained"] or (leaks and not left_out):
        warn(
            f"The model knows {kept.total()} of the {len(frames)} frames of this {purpose}: {count_roles(kept)}. It "
            "will seem better, and be surer, than it is on new ones."
        )
    return Screened(frames, dict(left_out), dict(kept))


def count_roles(counts: dict[str, int]) -> str:
    """Such as `it was trained on 12 and calibrated on 3`."""
    return "it was " + " and ".join(f"{role} on {counts[role]}" for role in ROLES if counts.get(role))
