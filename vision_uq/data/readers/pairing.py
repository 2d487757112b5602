"""Pairing a folder of photos with a folder of masks, by name."""

import re
from dataclasses import replace
from pathlib import Path

from vision_uq.data.dataset import SPLITS, UNSPLIT, Frame
from vision_uq.data.images import IMAGE_SUFFIXES, describe_files, image_files, image_tree
from vision_uq.data.readers.paths import child, files, frame_name
from vision_uq.data.readers.reading import Problems, split_called
from vision_uq.data.readers.text import read_lines
from vision_uq.runtime.errors import warn

# What a mask's name may have after its photo's.
MASK_ENDING = re.compile(r"[-_. ](l|masks?|labels?|gt|seg|segmentation|ann|annot|annotation)$")
# Files that describe images, and are none.
_SIDECARS = frozenset({".csv", ".json", ".md", ".prj", ".tfw", ".txt", ".xml", ".xmp", ".yaml"})


def pair(
    photos: Path, masks: Path, split: str, problems: Problems, all_labelled: bool = True, nested: bool = True
) -> list[Frame]:
    """Without a `split`, the first level of `nested` folders may name one. A mask alone is a frame with no photo.

    Where both folders are one, the masks are told by the endings of their names.
    """
    by_name, mask_names = (by_stem(folder, nested, problems) for folder in (photos, masks))
    if photos == masks:
        mask_names = {name: path for name, path in mask_names.items() if MASK_ENDING.search(name)}
        mask_names = {name: path for name, path in mask_names.items() if f"{name}_mask" not in by_name}
        by_name = {name: path for name, path in by_name.items() if name not in mask_names}
    labels: dict[str, Path] = {}
    for name, path in mask_names.items():
        name = name if name in by_name else MASK_ENDING.sub("", name)
        if labels.setdefault(name, path) != path:
            problems.errors.append(f"{labels[name]} and {path.name} are masks of one photo. Remove one of them.")
    for path in (path for name, path in by_name.items() if name not in labels):
        if all_labelled:
            problems.errors.append(f"{path} has no mask of the same name in {masks}. Add one, or remove the image.")
        else:
            problems.left_out["that have no mask"].append(str(path))
    frames = []
    for key, mask in labels.items():
        missing = photos / (f"{key}.jpg" if photos == masks else mask.relative_to(masks))
        photo = by_name.get(key, missing)
        parts, own = photo.relative_to(photos).with_suffix("").parts, split
        if not own and len(parts) > 1 and (own := split_called(parts[0]) or UNSPLIT):
            parts = parts[1:]
        # Frames of a video are often named VIDEO_NUMBER.
        name, run = "/".join(filter(None, (own, *parts))), "/".join(parts).rpartition("_")[0]
        frames.append(Frame(name, own, photo, mask, run=run, source=str(mask)))
    return sorted(frames, key=lambda frame: frame.image_path)


def split_lists(folder: Path | None, only_lists: bool = False) -> dict[Path, str]:
    """`train.txt`, `Validation.txt` and the like, with their splits.

    In a folder of `only_lists`, a split may be one word of a name. CVAT lists there, as `default`, what has no subset.
    """
    paths = files(folder, ".txt") if folder and folder.is_dir() else []
    found = {path: split for path in paths if (split := split_called(path.stem))}
    if only_lists:
        taken, words = {*found.values()}, {path: re.findall("[a-z]+", path.stem.lower()) for path in paths}
        within = {path: {*filter(None, map(split_called, own))} for path, own in words.items()}
        found |= {path: min(splits) for path, splits in within.items() if len(splits) == 1 and not splits & taken}
        if (default := folder and child(folder, "default.txt")) and "train" not in found.values():
            found |= {default: "train"} if found else dict.fromkeys(paths, UNSPLIT)
    return dict(sorted(found.items(), key=lambda entry: (*SPLITS, UNSPLIT).index(entry[1])))


def apply_split_lists(frames: list[Frame], listings: dict[Path, str], problems: Problems) -> list[Frame]:
    """Where there are lists with a frame's name a line, keep those frames, in those splits."""
    if not listings:
        return frames
    by_name, kept = {frame.name.lower(): frame for frame in frames}, []
    for listing, split in listings.items():
        for line in read_lines(listing):
            name = frame_name(written := line.text.strip('"').lower())
            if frame := by_name.get(written) or by_name.get(name) or by_name.get(name.partition("/")[2]):
                kept.append(replace(frame, split=split or frame.split))
            else:
                problems.left_out["that a split lists, but that have no mask"].append(f"{line} ({line.text[:80]})")
    listed = {frame.name for frame in kept}
    for frame in (frame for frame in frames if frame.name not in listed):
        problems.left_out["that no split lists"].append(frame.source)
    return kept


def holds_images(folder: Path) -> bool:
    return next(image_tree(folder), None) is not None


def by_stem(folder: Path, nested: bool, problems: Problems) -> dict[str, Path]:
    """The images, by their path below `folder` in lower case and without its suffix. Other files are counted."""
    found: dict[str, Path] = {}
    paths = list(image_tree(folder, None) if nested else image_files(folder, None))
    if others := [x for x in paths if x.suffix.lower() not in IMAGE_SUFFIXES | _SIDECARS and not x.is_dir()]:
        warn(f"Passed over {describe_files(others)}. If they are photos or masks, convert them to PNG or TIFF.")
    for path in (path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES):
        name = path.relative_to(folder).with_suffix("").as_posix().lower()
        if found.setdefault(name, path) != path:
            problems.errors.append(f"{found[name]} and {path.name} have one name. Remove one of them.")
    return found
