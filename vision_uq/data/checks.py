"""Reading every frame of a data set once, to find all that is wrong with it. `inspect` and training share this."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from vision_uq.data.copies import copies_in, identity_of
from vision_uq.data.dataset import SPLITS, Dataset, Frame, Identity
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.opening import read_folders
from vision_uq.data.readers.reading import Problems, Reading
from vision_uq.runtime.background import read_ahead
from vision_uq.runtime.errors import ConfigError, DataError, warn
from vision_uq.settings.data import DataSettings


@dataclass
class Findings:
    """`frames` are those that can be read, each with its identity.

    `pixels` counts, by split, each class's pixels and then the void ones.
    """

    frames: list[Frame] = field(default_factory=list)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    pixels: dict[str, np.ndarray] = field(default_factory=dict)

    def require_two_classes(self, data: Dataset) -> None:
        """It is an error if the training masks hold a single class, since a model would then answer nothing else."""
        counts = self.pixels.get("train")
        if counts is not None and np.count_nonzero(counts[:-1]) < 2:
            raise DataError(
                f"The training masks of {data.root} hold only {data.classes[counts[:-1].argmax()]}, so there is "
                "nothing to tell it from. Move some photos of the other classes into the training split."
            )


def read_data(source: DataSettings, problems: Problems) -> Dataset:
    """The folder's frames, as the settings ask for them. Faults of single frames go into `problems`."""
    if not source.folders:
        raise ConfigError("Say where the data is, with data.root=DIR.")
    classes = tuple(source.classes) if source.classes else None
    root, *further = source.folders
    find_copies = source.find_copies is not False
    reading = Reading(
        root, classes, source.ignore_index, problems, source.masks, source.binary, source.groups, find_copies
    )
    intensity = IntensityMapping.checked(source.window, source.bands)
    camera = source.parsed_camera()
    return read_folders(reading, further, source.reviewed, source.format, camera, source.labels_on, intensity)


def check_frames(data: Dataset, problems: Problems) -> Findings:
    findings = Findings()
    for frame, found in zip(data.frames, read_ahead(_FrameFacts(data), "Checking the frames"), strict=True):
        if isinstance(found, DataError):
            problems.errors.append(str(found))
            continue
        (width, height), counts, identity = found
        holds = frozenset(() if counts is None else np.flatnonzero(counts[:-1]).tolist())
        findings.frames.append(replace(frame, identity=identity, holds=holds))
        findings.sizes[width, height] += 1
        if counts is not None:
            findings.pixels[frame.split] = findings.pixels.get(frame.split, 0) + counts
    if "train" in findings.pixels:
        counts = findings.pixels["train"]
        if absent := [
            name for index, name in enumerate(data.classes) if not counts[index] and index != data.ignore_index
        ]:
            warn(f"{len(absent)} class(es) never occur in the training masks, such as {', '.join(absent[:10])}.")
    return findings


def report_duplicates(data: Dataset) -> None:
    """Warn of photos that stand in two splits under different names, among the frames that have an identity."""
    originals = {frame: copies[0] for copies in (copies_in(data) if data.find_copies else []) for frame in copies}
    first: dict[str, Frame] = {}
    pairs = [(originals.get(x) or first.setdefault(x.identity.digest, x), x) for x in data.frames if x.identity]
    if shared := [(a, b) for a, b in pairs if a.split != b.split and a.name != b.name]:
        a, b = sorted(shared[0], key=lambda frame: SPLITS.index(frame.split))
        warn(
            f"{len(shared)} photo(s) are duplicates of one in another split, such as {a.image_path} ({a.split}) and "
            f"{b.image_path} ({b.split}). Calibration and tests leave out those that trained the model."
        )


def report_shared_groups(data: Dataset) -> None:
    """Warn of groups that stand in two splits."""
    first: dict[str, Frame] = {}
    pairs = [(first.setdefault(frame.group, frame), frame) for frame in data.frames if frame.group]
    if shared := {a.group: (a, b) for a, b in pairs if a.split != b.split}:
        a, b = next(iter(shared.values()))
        warn(
            f"{len(shared)} group(s) are in two splits, such as that of {a.image_path} ({a.split}) and {b.image_path} "
            f"({b.split}). Calibration and tests leave out the groups that trained the model."
        )


class _FrameFacts:
    """Each frame's (width, height), pixel counts and identity, or why it cannot be read."""

    def __init__(self, data: Dataset) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> tuple[tuple[int, int], np.ndarray | None, Identity] | DataError:
        try:
            sample = self._data[index]
        except DataError as error:
            return DataError(str(error))  # without the traceback, which holds the pixels
        counts = None if sample.mask is None else self._data.pixel_counts(sample.mask)
        identity = self._data.frames[index].identity or identity_of(sample.image)
        return (sample.image.shape[1], sample.image.shape[0]), counts, identity
