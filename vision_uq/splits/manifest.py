"""The one record of what each frame was to a model, so that none that it has used passes for a new one."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from vision_uq.data.dataset import Dataset, Frame
from vision_uq.data.photos import digest
from vision_uq.runtime.background import in_threads
from vision_uq.runtime.progress import track

# The roles in which a frame has shaped the model, from the strongest: its weights, the choice of them, its calibration.
USES = ("trained", "validated", "calibrated")


@dataclass(frozen=True)
class Entry:
    """One frame, known by the `digest` of its pixels, by its `name` in the data set, or by both.

    Its `roles` are any of `USES`, `holdout` if it was set aside from the training split for validation, and `test` if
    it was set aside from data that gave no splits. A training frame has a `fold` after cross-validation. `group`
    is the `group_digest`.
    """

    digest: str | None
    name: str | None
    roles: tuple[str, ...]
    fold: int | None = None
    group: str | None = None

    def without(self, role: str) -> "Entry":
        return replace(self, roles=tuple(own for own in self.roles if own != role))


@dataclass(frozen=True)
class Manifest:
    """The training frames come first, in their order."""

    entries: tuple[Entry, ...] = ()

    @property
    def folds(self) -> tuple[int, ...]:
        """Each training frame's fold, or nothing without cross-validation."""
        return tuple(entry.fold for entry in self.entries if entry.fold is not None)

    def digests(self, role: str, fold: int | None = None) -> set[str]:
        """Of the frames that have this role, in any fold or in this one."""
        return {x.digest for x in self.entries if x.digest and role in x.roles and fold in (None, x.fold)}

    def names(self, role: str) -> set[str]:
        return {entry.name for entry in self.entries if entry.name and role in entry.roles}

    def uses(self, frames: Dataset) -> Sequence[str | None]:
        """The strongest of `USES` that each of the frames or its group had, or None for one that is new."""
        known = {key: role for role in reversed(USES) for x in self.entries if role in x.roles for key in _keys(x)}
        if not known:
            return [None] * len(frames)
        found = ([known[key] for key in _keys(entry) if key in known] for entry in entries_of(frames))
        return [min(roles, key=USES.index, default=None) for roles in found]

    def adding(self, role: str, digests: Iterable[str]) -> "Manifest":
        """With this role for these frames too."""
        wanted = dict.fromkeys(digests)
        known = {entry.digest for entry in self.entries}
        entries = [
            replace(entry, roles=(*entry.without(role).roles, role)) if entry.digest in wanted else entry
            for entry in self.entries
        ]
        return Manifest((*entries, *(Entry(content, None, (role,)) for content in wanted if content not in known)))

    def replacing(self, role: str, digests: Iterable[str]) -> "Manifest":
        """With this role for these frames alone."""
        entries = (entry.without(role) for entry in self.entries)
        return Manifest(tuple(entry for entry in entries if entry.roles or entry.fold is not None)).adding(
            role, digests
        )

    def without_fold(self, fold: int) -> "Manifest":
        """That of a model that was trained on the other folds."""
        unused = self.digests("trained", fold)
        return Manifest(tuple(entry.without("trained") if entry.digest in unused else entry for entry in self.entries))


def digests_of(frames: Dataset) -> list[str]:
    photos = in_threads(lambda frame: digest(frames.photo(frame)), frames.frames)
    return list(track(photos, "Recognising the frames", len(frames)))


def entries_of(frames: Dataset) -> list[Entry]:
    """What each frame is known by, as yet without a role."""
    pairs = zip(frames.frames, digests_of(frames), strict=True)
    return [Entry(content, None, (), group=group_digest(frame)) for frame, content in pairs]


def group_digest(frame: Frame) -> str | None:
    """Stands for the name of the frame's group, which may be a patient's, in a file that is handed on."""
    return frame.group and hashlib.sha256(frame.group.encode()).hexdigest()[:16]


def _keys(entry: Entry) -> list[str]:
    return [key for key in (entry.digest, entry.group) if key]
