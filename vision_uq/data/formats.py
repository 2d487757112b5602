"""The formats, and telling which of them a folder is in."""

from pathlib import Path
from typing import Protocol

from vision_uq.data.dataset import SPLITS, Dataset
from vision_uq.data.images import subfolders
from vision_uq.data.readers import (
    cambridge,
    camvid,
    camvid_colour,
    cityscapes,
    coco,
    colmap,
    folders,
    labelme,
    nerfstudio,
    pose_csv,
    posenet_list,
    roboflow,
    segnet_list,
    seven_scenes,
    tum,
    voc,
)
from vision_uq.data.readers.pairing import holds_images
from vision_uq.data.readers.paths import child, files
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.text import holds_keys, mentions
from vision_uq.runtime.errors import DataError, warn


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
    "seven_scenes": seven_scenes,
    "cambridge": cambridge,
    "posenet_list": posenet_list,
    "colmap": colmap,
    "nerfstudio": nerfstudio,
    "tum": tum,
    "csv": pose_csv,
}
# A folder of the first kind also looks like these, but they describe the same frames.
_SAYS_MORE_THAN = {"camvid": {"segnet_list"}, "camvid_colour": {"folders"}, "segnet_list": {"folders"}}
# Their files also lie among those of the formats that they were converted to.
_LAST_RESORTS = ("roboflow", "labelme")
_MARKS = {
    name: [pattern.format(split) for split in SPLITS]
    for name, pattern in {"camvid": "{}annot", "seven_scenes": "{}Split.txt", "cambridge": "dataset_{}.txt"}.items()
}


def recognise(folder: Path) -> str:
    """The folder's format. It is an error if there is none, or more than one."""
    fitting = [name for name, reader in READERS.items() if name not in _LAST_RESORTS and reader.recognises(folder)]
    fitting = fitting or [name for name in _LAST_RESORTS if READERS[name].recognises(folder)][:1]
    candidates = [name for name in fitting if not any(name in _SAYS_MORE_THAN.get(other, ()) for other in fitting)]
    if not candidates:
        raise DataError(_why_unknown(folder))
    if len(candidates) == 1:
        return candidates[0]
    choice = f"{folder} could be {' or '.join(candidates)}."
    # Programs rely on these three being found whatever else lies in their folders.
    marked = [name for name in candidates if name in _MARKS and child(folder, *_MARKS[name])]
    if len(marked) != 1 or {"cambridge", "posenet_list"} <= {*candidates}:
        raise DataError(f"{choice} Say which with data.format.")
    warn(f"{choice} It is read as {marked[0]}; choose with data.format.")
    return marked[0]


def _why_unknown(folder: Path) -> str:
    inner = subfolders(folder)[:50]
    if known := [path for path in inner if any(reader.recognises(path) for reader in READERS.values())]:
        return f"{folder} is in no known layout, but {known[0]} is. Give that folder."
    if export := _unread_export(folder):
        return export
    photos = "It holds photos, but no masks or poses were found. " if holds_images(folder) else ""
    return f"{folder} is in no known layout. {photos}Expected images/ with masks/, or one of: {', '.join(READERS)}."


def _unread_export(folder: Path) -> str:
    """What to do about an export of a labelling tool that no reader takes, if the folder is one."""
    if (found := child(folder, "annotations.xml")) and mentions(found, "<annotations>"):
        return f"{found} is CVAT's own XML, which is not read. Export as 'Segmentation mask 1.1' or 'COCO 1.0'."
    if child(folder, "labelmap.txt") and child(folder, "SegmentationClass"):
        return f"{folder} is a CVAT export without its photos. Put them in JPEGImages, or export with 'Save images'."
    if found := child(folder, "data.yaml", "obj.names", "notes.json"):
        return f"{found} belongs to a YOLO export, which is not read. Export as COCO with polygons, or as masks."
    for found in files(folder, ".json"):
        if any(holds_keys(found, key) for key in ("polygonlabels", "brushlabels")):
            return f"{found} is Label Studio's own JSON, which is not read. Export as COCO, with the images."
        if holds_keys(found, "images", "bbox"):
            return f"{found} holds boxes and no masks. Export as COCO with polygons, or as masks."
    if found := next(folder.glob("task-*-annotation-*"), None):
        return f"{found} is one of Label Studio's brush layers, which name no photo. Export as COCO, with the images."
    return ""
