"""The formats, and telling which of them a folder is in."""

import re
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Protocol

from vision_uq.data.dataset import Dataset
from vision_uq.data.images import count_suffixes, holds_images, image_tree, subfolders
from vision_uq.data.readers import (
    camvid,
    camvid_colour,
    cityscapes,
    coco,
    colmap,
    folders,
    labelme,
    nerfstudio,
    pose_csv,
    pose_lists,
    roboflow,
    segnet_list,
    seven_scenes,
    tum,
    voc,
    yolo,
)
from vision_uq.data.readers.paths import child, files, unread_volumes
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.text import holds_keys, mentions
from vision_uq.runtime.errors import DataError


class Reader(Protocol):
    def recognises(self, root: Path) -> bool: ...

    def read(self, reading: Reading) -> Dataset: ...


READERS: dict[str, Reader] = {
    "folders": folders,
    "camvid": camvid,
    "camvid_colour": camvid_colour,
    "segnet_list": segnet_list,
    "voc": voc,
    "cityscapes": cityscapes,
    "coco": coco,
    "roboflow": roboflow,
    "labelme": labelme,
    "yolo": yolo,
    "seven_scenes": seven_scenes,
    "cambridge": pose_lists.Cambridge(),
    "posenet_list": pose_lists.PoseNetList(),
    "colmap": colmap,
    "nerfstudio": nerfstudio,
    "tum": tum,
    "csv": pose_csv,
}
# A folder of the first kind also looks like these, but they describe the same frames.
_SAYS_MORE_THAN = {"camvid": {"segnet_list"}, "camvid_colour": {"folders"}, "segnet_list": {"folders"}}
# Their files also lie among those of the formats that they were converted to.
_LAST_RESORTS = ("yolo", "roboflow", "labelme")
# For a folder in no layout: a pattern in its files' paths, the layout that it hints at, and what that layout needs.
_HINTS = {
    r"annot/": "camvid, which needs train/ beside trainannot/",
    r"jpegimages/|segmentationclass": "voc, which needs JPEGImages/ and SegmentationClass/",
    r"leftimg8bit|gtfine": "cityscapes, which needs leftImg8bit/ and gtFine/",
    r"\.pose\.txt$": "seven_scenes, which needs folders such as seq-01/ with frame-000000.color.png",
    r"(cameras|images|points3d)\.(txt|bin)$": "colmap, which needs cameras and images in one folder, such as sparse/0/",
    r"(rgb|groundtruth)\.txt$": "tum, which needs rgb.txt and groundtruth.txt",
    r"\.ya?ml$|obj\.names$|labels/.*\.txt$": "yolo, which needs images/ and labels/ with lines 'CLASS x y x y ...'",
    r"\.json$": "coco, which needs a JSON file with images, annotations and their segmentation",
    r"\.[ct]sv$": "csv, which needs the columns image, x, y, z, qw, qx, qy and qz",
    "": "folders, which needs images/ beside masks/, with files of the same names",
}
# A folder in no layout is described by this many of its files.
_MOST_DESCRIBED = 5000


def recognise(folder: Path) -> str:
    """The folder's format. It is an error if there is none, or more than one."""
    fitting = [name for name, reader in READERS.items() if name not in _LAST_RESORTS and reader.recognises(folder)]
    fitting = fitting or [name for name in _LAST_RESORTS if READERS[name].recognises(folder)][:1]
    candidates = [name for name in fitting if not any(name in _SAYS_MORE_THAN.get(other, ()) for other in fitting)]
    if not candidates:
        raise DataError(_why_unknown(folder))
    if len(candidates) > 1:
        raise DataError(f"{folder} could be {' or '.join(candidates)}. Say which with data.format.")
    return candidates[0]


def _why_unknown(folder: Path) -> str:
    """What the folder holds, and the layout that comes nearest."""
    inner = subfolders(folder)[:50]
    if known := [path for path in inner if any(reader.recognises(path) for reader in READERS.values())]:
        return f"{folder} is in no known layout, but {known[0]} is. Give that folder."
    paths = [path for path in islice(image_tree(folder, None), _MOST_DESCRIBED) if not path.is_dir()]
    if refusal := unread_volumes(paths) or _unread_export(folder):
        return refusal
    if unnamed := folders.unnamed_masks(folder):
        return (
            f"{folder} is in no known layout, but {' and '.join(map(str, unnamed))} seem to hold masks. Choose with "
            f"data.masks={unnamed[0].name}, or with a pattern such as data.masks=*_masks for a folder of each class."
        )
    names = [path.relative_to(folder).as_posix() for path in paths]
    places = defaultdict(list)
    for name, path in zip(names, paths, strict=True):
        places[name.partition("/")[0] + "/" if "/" in name else "the folder itself"].append(path)
    seen = "; ".join(f"{count_suffixes(found)} in {place}" for place, found in islice(places.items(), 6))
    photos = " There are photos, but no masks or poses were found for them." if holds_images(folder) else ""
    nearest = next(hint for pattern, hint in _HINTS.items() if any(re.search(pattern, x, re.I) for x in ["", *names]))
    return f"{folder} is in no known layout. It holds {seen or 'no files'}.{photos} The nearest layout is {nearest}."


def _unread_export(folder: Path) -> str:
    """What to do about an export of a labelling tool that no reader takes, if the folder is one."""
    if (found := child(folder, "annotations.xml")) and mentions(found, "<annotations>"):
        return f"{found} is CVAT's own XML, which is not read. Export as 'Segmentation mask 1.1' or 'COCO 1.0'."
    if child(folder, "labelmap.txt") and child(folder, "SegmentationClass"):
        return f"{folder} is a CVAT export without its photos. Put them in JPEGImages, or export with 'Save images'."
    for found in files(folder, ".json"):
        if any(holds_keys(found, key) for key in ("polygonlabels", "brushlabels")):
            return f"{found} is Label Studio's own JSON, which is not read. Export as COCO, with the images."
        if holds_keys(found, "images", "bbox"):
            return f"{found} holds boxes and no masks. Export as COCO with polygons, or as masks."
    if found := next(folder.glob("task-*-annotation-*"), None):
        return f"{found} is one of Label Studio's brush layers, which name no photo. Export as COCO, with the images."
    return ""
