"""Several data sets as one, such as the photos of a first round and those that were corrected since."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from vision_uq.data.copies import copies_in, identified
from vision_uq.data.dataset import SEGMENTATION, Dataset, Frame, Sample
from vision_uq.data.hiding import with_classes
from vision_uq.data.intensity import IntensityMapping
from vision_uq.data.readers.class_lists import BACKGROUND, check_classes, class_name
from vision_uq.drawing.colours import class_colours
from vision_uq.runtime.errors import DataError

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class _Merged(Dataset):
    parts: tuple[Dataset, ...] = field(kw_only=True)
    # By a frame's name, the place of its part.
    part_of: Mapping[str, int] = field(kw_only=True)

    def with_intensity(self, intensity: IntensityMapping) -> Dataset:
        parts = tuple(part.with_intensity(intensity) for part in self.parts)
        return replace(super().with_intensity(intensity), parts=parts)  # type: ignore[call-arg]

    def read(self, frame: Frame) -> Sample:
        return replace(self.parts[self.part_of[frame.name]].read(frame), unknown=None)


def merged(parts: Sequence[Dataset]) -> Dataset:
    """The first part's frames keep their names. Of a photo that is in several parts, only the last part's is kept."""
    first = parts[0]
    if unlike := next((part for part in parts if (part.task, part.units) != (first.task, first.units)), None):
        raise DataError(
            f"{first.root} is {first.task} data in {first.units}, and {unlike.root} is {unlike.task} data in "
            f"{unlike.units}. Give folders of one kind."
        )
    window = next((part.window for part in parts if part.window), None)
    parts = [part.with_intensity(IntensityMapping(window, first.bands)) for part in parts]
    if first.task == SEGMENTATION:
        parts = _with_common_classes(parts)
    frames: list[Frame] = []
    part_of: dict[str, int] = {}
    earlier_parts = Counter[str]()
    for place, part in enumerate(parts):
        for frame in part.frames:
            repeats = earlier_parts[frame.name.casefold()]
            frames.append(replace(frame, name=f"{frame.name}~{repeats + 1}") if repeats else frame)
            part_of[frames[-1].name] = place
        earlier_parts.update({frame.name.casefold() for frame in part.frames})
    shared = {entry.name: getattr(parts[0], entry.name) for entry in fields(Dataset)}
    return _without_superseded(_Merged(**shared, parts=tuple(parts), part_of=part_of).with_frames(frames), part_of)


def _with_common_classes(parts: list[Dataset]) -> list[Dataset]:
    """The first part's classes, and then any that the others add. Letter case does not count."""
    first = parts[0]
    classes = {_plain(name): name for name in first.classes}
    renamed = [first]
    for part in parts[1:]:
        names = list(part.classes)
        if _plain(names[0]) == BACKGROUND and BACKGROUND not in classes:
            # A tool calls what nobody marked the background. That is the first class, or void if that was marked too.
            names[0] = "" if _plain(first.classes[0]) in map(_plain, names) else first.classes[0]
        if added := [name for name in names if name and _plain(name) not in classes]:
            if first.made_classes:
                raise DataError(
                    f"{part.root} has the class '{added[0]}', and {first.root} does not name its classes. Name them "
                    "in classes.txt, or with data.classes=[a,b]."
                )
            logger.info("%s adds the class(es) %s.", part.root, ", ".join(added))
            classes |= {_plain(name): name for name in added}
        renamed.append(replace(part, classes=tuple(classes.get(_plain(name), name) for name in names)))
    common = tuple(classes.values())
    check_classes(common, "data.root")
    colours = (*first.colours, *class_colours(common)[len(first.classes) :])
    return [with_classes(part, common, colours) for part in renamed]


def _plain(name: str) -> str:
    return class_name(name).casefold()


def _without_superseded(data: Dataset, part_of: Mapping[str, int]) -> Dataset:
    """Without the frames whose photo, or a copy of it, is in a later part."""
    data = identified(data, skip_unreadable=True)
    by_digest: dict[str, list[Frame]] = {}
    for frame in data.frames:
        if frame.identity:
            by_digest.setdefault(frame.identity.digest, []).append(frame)
    superseded = set[Frame]()
    for copies in (*by_digest.values(), *(copies_in(data) if data.find_copies else [])):
        last = max(part_of[frame.name] for frame in copies)
        superseded |= {frame for frame in copies if part_of[frame.name] < last}
    if superseded:
        logger.info("%d photo(s) are in a later folder too, whose labels are used.", len(superseded))
    return data.where(frame not in superseded for frame in data.frames)
