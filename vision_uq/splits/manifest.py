"""The one record of what each frame was to a model, so that none that it has used passes for a new one."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from vision_uq.data.copies import identified
from vision_uq.data.dataset import Dataset
from vision_uq.data.fingerprints import copies_among
from vision_uq.data.groups import groups_named_by

# The roles in which a frame has shaped the model, from the strongest: its weights, the choice of them, its calibration.
USES = ("trained", "validated", "calibrated")
# The fold of a frame that trains every head, since it may not calibrate.
NO_FOLD = -1


@dataclass(frozen=True)
class Entry:
    """One frame, known by the `digest` of its pixels, by its `name` in the data set, or by both.

    Its `roles` are any of `USES`, `holdout` if it was set aside from the training split for validation, and `test` if
    it was set aside from data that gave no splits. A training frame has a `fold` after cross-validation.

    It also stands for the frames of its `group`, and for the copies that have nearly its `fingerprint`. The group's
    name is hashed, since it may be a patient's.
    """

    digest: str | None
    name: str | None
    roles: tuple[str, ...]
    fold: int | None = None
    group: str | None = None
    fingerprint: str | None = None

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

    def having(self, role: str) -> list[Entry]:
        """The entries with this role whose pixels are known."""
        return [entry for entry in self.entries if entry.digest and role in entry.roles]

    def uses(self, frames: Dataset) -> Sequence[str | None]:
        """The strongest of `USES` that each frame, a copy of it or a frame of its group had. None if it is new."""
        used = [entry for entry in self.entries if entry.digest and set(USES) & set(entry.roles)]
        if not used:
            return [None] * len(frames)
        entries = [*used, *entries_of(frames)]
        related: dict[object, list[int]] = defaultdict(list)
        for place, entry in enumerate(entries):
            for key in filter(None, (entry.digest, entry.group)):
                related[key].append(place)
        copies = copies_among([entry.fingerprint for entry in entries]) if frames.find_copies else []
        roles = [set(entry.roles) for entry in entries]
        for places in (*related.values(), *copies):
            shared = {role for place in places for role in entries[place].roles}
            for place in places:
                roles[place] |= shared
        roles_of_group: dict[int, set[str]] = defaultdict(set)
        groups = frames.groups.tolist()
        for group, own in zip(groups, roles[len(used) :], strict=True):
            roles_of_group[group] |= own
        return [next((use for use in USES if use in roles_of_group[group]), None) for group in groups]

    def adding(self, role: str, frames: Iterable[Entry]) -> "Manifest":
        """With this role for these frames too. Any other roles that they come with are left behind."""
        wanted = {entry.digest: entry for entry in frames}
        known = {entry.digest for entry in self.entries}
        entries = [
            replace(entry, roles=(*entry.without(role).roles, role)) if entry.digest in wanted else entry
            for entry in self.entries
        ]
        new = (replace(x, name=None, roles=(role,), fold=None) for x in wanted.values() if x.digest not in known)
        return Manifest((*entries, *new))

    def replacing(self, role: str, frames: Iterable[Entry]) -> "Manifest":
        """With this role for these frames alone."""
        entries = (entry.without(role) for entry in self.entries)
        return Manifest(tuple(entry for entry in entries if entry.roles or entry.fold is not None)).adding(role, frames)

    def without_fold(self, fold: int) -> "Manifest":
        """That of a model that was trained on the other folds."""
        unused = self.digests("trained", fold)
        return Manifest(tuple(entry.without("trained") if entry.digest in unused else entry for entry in self.entries))


def digests_of(frames: Dataset) -> list[str]:
    return [frame.identity.digest for frame in identified(frames).frames if frame.identity]


def entries_of(frames: Dataset) -> list[Entry]:
    """What each frame is known by, as yet without a role."""
    identities = [frame.identity for frame in identified(frames).frames if frame.identity]
    # `Frame.group` may have been renamed by joining copies, which other data will not repeat.
    groups = groups_named_by(frames.group_pattern or "", [frame.name for frame in frames.frames])
    hashed = (group and hashlib.sha256(os.fsencode(group)).hexdigest()[:16] for group in groups)
    return [Entry(x.digest, None, (), None, group, x.fingerprint) for x, group in zip(identities, hashed, strict=True)]
