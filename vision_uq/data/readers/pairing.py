"""Giving each photo its masks, by name. One rule serves every layout that keeps masks in files.

A mask belongs to the photo whose name is part of the mask's path. Words that only say what a file is, such as `mask` or
`img`, do not count. What is left of the path is the mask's tag, which may name its class. All of these belong to the
photo `a`:

    a.png, a.jpg.png, a_mask.png, a_mask_1.png   no tag
    dent/a.png, a_dent.png, a/dent_2.png         the tag `dent`
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from vision_uq.data.dataset import UNSPLIT, Frame, MaskFile
from vision_uq.data.images import IMAGE_SUFFIXES, describe_files, image_files, image_tree
from vision_uq.data.masks import MASK_SUFFIXES
from vision_uq.data.readers.paths import IMAGE_FOLDERS, MASK_FOLDERS, frame_name, unread_volumes
from vision_uq.data.readers.reading import Problems, split_called, split_within
from vision_uq.runtime.errors import warn

_MASK_ENDING = re.compile(r"[-_. ](masks?([-_. ]?\d{1,3})?|l|labels?|gt|seg|segmentation|ann|annot|annotation)$")
_MASK_BEGINNING = re.compile(r"(^|/)(mask|label|gt|seg)[-_. ]?\d[^/]*$")
# Photos in a folder of one of these names show no defect, and need no mask.
_GOOD_FOLDERS = frozenset({"good", "ok", "normal", "free", "defect_free", "no_defect", "nodefect"})
_ROLE_WORDS = frozenset({*IMAGE_FOLDERS, *MASK_FOLDERS, "photo", "ann"})
_CLASS_WORDS = frozenset({"class", "cls", "category", "type", "channel", "ch", "c"})
# Files that describe images, and are none.
_SIDECARS = frozenset({".cache", ".csv", ".json", ".md", ".prj", ".tfw", ".txt", ".xml", ".xmp", ".yaml", ".yml"})
# Of two files with one stem, the mask is the one whose suffix comes first here.
_MASK_FIRST = (".npy", ".png", ".gif", ".bmp", ".tif", ".tiff")


class PhotoIndex:
    """Finds the photo of a mask. Photos and masks are given by `key_of`."""

    def __init__(self, keys: Collection[str]) -> None:
        self._keys = keys
        self._by_words: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        words = {key: _words(key) for key in keys}
        # An ending that all photos share, such as `_sat` or nnU-Net's channel `_0000`, is not in the masks' names.
        endings = {own[-1] if len(own) > 1 else "" for own in words.values()}
        has_shared_ending = len(endings) == 1 and (min(endings).isalpha() or min(endings) == "0000")
        for key, own in words.items():
            self._by_words[own].append(key)
            if has_shared_ending:
                self._by_words[own[:-1]].append(key)

    def __call__(self, mask: str) -> tuple[str, str] | None:
        """The key of the mask's photo, and the mask's tag."""
        for key in (mask, _MASK_ENDING.sub("", mask), frame_name(mask)):
            if key in self._keys:
                return key, ""
        words = _words(mask)
        first_of_name = len(_words(mask.rpartition("/")[0]))
        spans = [(start, stop) for stop in range(len(words) + 1) for start in range(stop)]
        # The longest match wins, and then one that begins the file's name.
        for start, stop in sorted(spans, key=lambda span: (span[0] - span[1], span[0] != first_of_name)):
            photos = [key for key in self._by_words.get(words[start:stop], ()) if _splits_agree(key, mask)]
            if len(photos) == 1:
                after = words[stop:]
                # In `dent_2` and `mask_2`, the number only counts the objects. In `class_2` it does not.
                named = [word for word in after if not word.isdigit()]
                is_counted = (named or start or _MASK_ENDING.search(mask)) and _CLASS_WORDS.isdisjoint(after)
                return photos[0], " ".join((*words[:start], *(named if is_counted else after)))
        return None


def pair(
    photos: Mapping[str, Path], masks: Mapping[str, Path], split: str, problems: Problems, unlabelled: str = "error"
) -> list[Frame]:
    """A frame for each photo, with any number of masks. Both are given as `files_by_key` lists them.

    Without a `split`, the first folder of a key may name one. A photo that has no mask is `unlabelled`: an `error`,
    `left out`, or `background`.
    """
    found = _masks_by_photo(photos, masks, problems)
    frames = []
    for key, photo in photos.items():
        own = tuple(found.get(key, ()))
        is_good = bool(_GOOD_FOLDERS.intersection(key.split("/")[:-1]))
        if own or is_good or unlabelled == "background":
            frames.append(_frame(key, split, photo, own))
        elif unlabelled == "left out":
            problems.left_out["that have no mask"].append(str(photo))
        else:
            problems.errors.append(
                f"{photo} has no mask of the same name. Add one, remove the photo, or move it into a folder called "
                "good if there is nothing on it to mark."
            )
    return sorted(frames, key=lambda frame: frame.image_path)


def files_by_key(
    folder: Path, problems: Problems, suffixes: frozenset[str] = IMAGE_SUFFIXES, nested: bool = True
) -> dict[str, Path]:
    """The files with these suffixes, by `key_of`. Files of unknown kinds are counted in a warning."""
    found: dict[str, Path] = {}
    for path in _known_files(folder, nested, problems):
        if path.suffix.lower() in suffixes and found.setdefault(key := key_of(path, folder), path) != path:
            problems.errors.append(f"{found[key]} and {path.name} have one name. Remove one of them.")
    return found


def photos_and_masks(folder: Path, problems: Problems) -> tuple[dict[str, Path], dict[str, Path]]:
    """Like `files_by_key`, for a folder that holds both kinds."""
    return tell_apart(_known_files(folder, True, problems), folder)


def tell_apart(paths: list[Path], folder: Path) -> tuple[dict[str, Path], dict[str, Path]]:
    """The photos and the masks among the files of a folder: `X_mask.png` is a mask, and so is `X.png` by `X.jpg`."""
    by_key = defaultdict(list)
    for path in sorted(paths, key=lambda path: (*_MASK_FIRST, path.suffix.lower()).index(path.suffix.lower())):
        if path.suffix.lower() in MASK_SUFFIXES:
            by_key[key_of(path, folder)].append(path)
    photos: dict[str, Path] = {}
    masks: dict[str, Path] = {}
    for key, (first, *others) in by_key.items():
        # A photo may itself be called `face_mask`.
        is_mask = (_MASK_ENDING.search(key) or _MASK_BEGINNING.search(key)) and f"{key}_mask" not in by_key
        (masks if others or is_mask else photos)[key] = first
        if others:
            photos[key] = others[-1]
    return photos, masks


def key_of(path: Path, folder: Path) -> str:
    """The path below `folder`, in lower case and without its suffix."""
    return path.relative_to(folder).with_suffix("").as_posix().lower()


def _masks_by_photo(
    photos: Mapping[str, Path], masks: Mapping[str, Path], problems: Problems
) -> dict[str, list[MaskFile]]:
    index = PhotoIndex(photos)
    matches = {key: index(key) for key in masks}
    uses = Counter(match[1] for match in matches.values() if match)
    found = defaultdict(list)
    for key, path in masks.items():
        match = matches[key]
        # Among masks without tags, `a_2.png` or a lone `a_closer.png` is that of a photo that was deleted.
        is_orphan = match and match[1] and uses[""] and (match[1].isdigit() or uses[match[1]] == 1)
        folder = key.rpartition("/")[0]
        if match and match[1] and folder in photos and folder != match[0]:
            problems.errors.append(
                f"{path} could be a mask of {photos[folder].name} or of {photos[match[0]].name}. Put the photo's name "
                "first in the names of its masks, as in a_mask_1.png."
            )
        elif match and not is_orphan:
            found[match[0]].append(MaskFile(path, match[1]))
        elif path.name.lower() != "classes.txt":
            problems.left_out["whose image is missing"].append(str(path))
    return found


def _frame(key: str, split: str, photo: Path, masks: tuple[MaskFile, ...]) -> Frame:
    folder, _, rest = key.partition("/")
    if not split and rest and (split := split_called(folder) or UNSPLIT):
        key = rest
    # The key's own parts, in the letter case of the file.
    parts = photo.with_suffix("").parts[-1 - key.count("/") :]
    name = "/".join(filter(None, (split, *parts)))
    # Frames of a video are often named VIDEO_NUMBER.
    run = "/".join(parts).rpartition("_")[0]
    return Frame(name, split, photo, masks, run=run, source=str(masks[0].path if masks else photo))


def _known_files(folder: Path, nested: bool, problems: Problems) -> list[Path]:
    paths = list(image_tree(folder, None) if nested else image_files(folder, None))
    others = [path for path in paths if path.suffix.lower() not in MASK_SUFFIXES | _SIDECARS and not path.is_dir()]
    if refusal := unread_volumes(others):
        problems.errors.append(refusal)
    elif others:
        warn(f"Passed over {describe_files(others)}. If they are photos or masks, convert them to PNG or TIFF.")
    return [path for path in paths if path.suffix.lower() in MASK_SUFFIXES | _SIDECARS]


def _words(key: str) -> tuple[str, ...]:
    """The words that tell a file from others: not `mask` or `train`, and only the 7 of `img7`."""
    words = []
    for word in re.findall(r"[^\W_]+", key):
        letters = word.rstrip("0123456789")
        words.append(word[len(letters) :] if letters in _ROLE_WORDS or split_called(letters) else word)
    return tuple(filter(None, words))


def _splits_agree(photo: str, mask: str) -> bool:
    splits = {split_within(photo), split_within(mask)}
    return len(splits - {None}) < 2
