"""Pairing a folder of photos with a folder of masks, by name."""

import re
from dataclasses import replace
from pathlib import Path

from vision_uq.data.dataset import SPLITS, UNSPLIT, Frame
from vision_uq.data.images import image_files, image_tree
from vision_uq.data.readers.paths import child, frame_name
from vision_uq.data.readers.reading import Problems, split_called
from vision_uq.data.readers.text import read_lines

# What a mask's name may have after its photo's.
_MASK_ENDING = re.compile(r"[-_. ](l|masks?|labels?|gt|seg|segmentation|ann|annot|annotation)$")


def pair(
    photos: Path, masks: Path, split: str, problems: Problems, all_labelled: bool = True, nested: bool = True
) -> list[Frame]:
    """Without a `split`, the first level of `nested` folders may name one. A mask alone is a frame with no photo."""
    by_name = _by_name(photos, nested, problems)
    labels: dict[str, Path] = {}
    for name, path in _by_name(masks, nested, problems).items():
        name = name if name in by_name else _MASK_ENDING.sub("", name)
        if labels.setdefault(name, path) != path:
            problems.errors.append(f"{labels[name]} and {path.name} are masks of one photo. Remove one of them.")
    if all_labelled:
        for path in (path for name, path in by_name.items() if name not in labels):
            problems.errors.append(f"{path} has no mask of the same name in {masks}. Add one, or remove the image.")
    frames = []
    for key, mask in labels.items():
        photo = by_name.get(key, photos / mask.relative_to(masks))
        parts, own = photo.relative_to(photos).with_suffix("").parts, split
        if not own and len(parts) > 1 and (own := split_called(parts[0]) or UNSPLIT):
            parts = parts[1:]
        # Frames of a video are often named VIDEO_NUMBER.
        name, run = "/".join(filter(None, (own, *parts))), "/".join(parts).rpartition("_")[0]
        frames.append(Frame(name, own, photo, mask, run=run, source=str(mask)))
    return sorted(frames, key=lambda frame: frame.image_path)


def apply_split_lists(frames: list[Frame], folder: Path | None, problems: Problems) -> list[Frame]:
    """Where `folder` has `train.txt` and the like, with a frame's name a line, keep those frames, in those splits."""
    listings = {split: path for split in SPLITS if folder and (path := child(folder, f"{split}.txt"))}
    if not listings:
        return frames
    by_name, kept = {frame.name.lower(): frame for frame in frames}, []
    for split, listing in listings.items():
        for line in read_lines(listing):
            name = frame_name(line.text).lower()
            if frame := by_name.get(name) or by_name.get(name.partition("/")[2]):
                kept.append(replace(frame, split=split))
            else:
                problems.left_out["that a split lists, but that have no mask"].append(f"{line} ({line.text[:80]})")
    listed = {frame.name for frame in kept}
    for frame in (frame for frame in frames if frame.name not in listed):
        problems.left_out["that no split lists"].append(frame.source)
    return kept


def holds_images(folder: Path) -> bool:
    return next(image_tree(folder), None) is not None


def _by_name(folder: Path, nested: bool, problems: Problems) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in image_tree(folder) if nested else image_files(folder):
        name = path.relative_to(folder).with_suffix("").as_posix().lower()
        if found.setdefault(name, path) != path:
            problems.errors.append(f"{found[name]} and {path.name} have one name. Remove one of them.")
    return found
