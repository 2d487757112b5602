"""Finding the frames of a data set that are copies of one photo, whatever they are called."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from vision_uq.data.dataset import Dataset, Frame, Identity
from vision_uq.data.fingerprints import copies_among, fingerprint
from vision_uq.data.photos import digest
from vision_uq.runtime.background import in_threads
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.progress import track


def identity_of(photo: np.ndarray) -> Identity:
    return Identity(digest(photo), fingerprint(photo))


def identified(data: Dataset, skip_unreadable: bool = False) -> Dataset:
    """With an `identity` for each frame. Only the photos of those that lack one are read."""

    def identify(frame: Frame) -> Frame:
        with suppress(*[DataError] if skip_unreadable else []):
            return frame if frame.identity else replace(frame, identity=identity_of(data.photo(frame)))
        return frame

    if all(frame.identity for frame in data.frames):
        return data
    return data.with_frames(track(in_threads(identify, data.frames), "Recognising the frames", len(data)))


def copies_in(data: Dataset) -> list[list[Frame]]:
    """The sets of frames that are copies of one photo, among those that have an `identity`."""
    fingerprints = [frame.identity.fingerprint if frame.identity else None for frame in data.frames]
    return [[data.frames[place] for place in places] for places in copies_among(fingerprints)]


def with_copies_grouped(data: Dataset) -> Dataset:
    """With the copies of a photo in one group, which takes in the groups that they had."""
    if not data.find_copies:
        return data
    data = identified(data, skip_unreadable=True)
    groups = DisjointSet(_group_or_name(frame) for frame in data.frames)
    joined = set[Frame]()
    for first, *others in copies_in(data):
        joined |= {first, *others}
        for other in others:
            groups.merge(_group_or_name(first), _group_or_name(other))
    return data.with_frames(
        replace(frame, group=groups[_group_or_name(frame)]) if frame.group or frame in joined else frame
        for frame in data.frames
    )


def _group_or_name(frame: Frame) -> str:
    return frame.group or f"copies of {frame.name}"
