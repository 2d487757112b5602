"""Finding the photos that a labelling tool lists by their paths or addresses on its server."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from vision_uq.data.readers.reading import Problems

# Label Studio puts eight random digits before the name of an upload, and of a download.
_PREFIX = re.compile(r"^([0-9a-f]{8}(-|__))+")


def match_by_name(listed: Sequence[str], photos: Sequence[Path], where: Path, problems: Problems) -> dict[str, Path]:
    """The photo of each listed path that has one: that of its name, and among several that with most of its folders.

    Where that leaves two photos for a path, or two paths for a photo, it is an error.
    """
    by_name = defaultdict(list)
    by_bare_name = defaultdict(list)
    for photo in photos:
        by_name[photo.name.lower()].append(photo)
        by_bare_name[_PREFIX.sub("", photo.name.lower())].append(photo)
    claims = defaultdict(list)
    for written in listed:
        parts = _parts(written)
        named = by_name[parts[-1]] or by_name[unquote(parts[-1])]
        # A photo with another prefix is another upload.
        bare = _PREFIX.sub("", unquote(parts[-1]))
        named = named or by_name[bare] or [x for x in by_bare_name[bare] if x.name.lower().endswith(unquote(parts[-1]))]
        shared = {photo: _shared_folders(parts, photo) for photo in named}
        best = [photo for photo in named if shared[photo] == max(shared.values())]
        if len(best) > 1:
            problems.errors.append(f"{where} lists {written}, which could be {best[0]} or {best[1]}. Remove one.")
        elif best:
            claims[best[0]].append((shared[best[0]], written))
    found = {}
    for photo, rivals in claims.items():
        (most, first), *others = sorted(rivals, reverse=True)
        if others and others[0][0] == most:
            problems.errors.append(
                f"{where} lists {first} and {others[0][1]}, and {photo} could be either. Keep the photos in folders "
                "named as in those paths."
            )
        else:
            found[first] = photo
    return found


def _parts(written: str) -> list[str]:
    """`/data/local-files/?d=a/b.png` is a/b.png, and `https://host/a/b.png?signature` too."""
    text = written.replace("\\", "/").lower()
    if query := re.search(r"\?d=([^&]*)", text):
        return unquote(query[1]).replace("\\", "/").split("/")
    return (text.partition("?")[0] if "://" in text else text).split("/")


def _shared_folders(parts: list[str], photo: Path) -> int:
    pairs = zip(reversed(parts[:-1]), reversed(photo.parent.parts), strict=False)
    return len(list(takewhile(lambda pair: unquote(pair[0]) == pair[1].lower(), pairs)))
