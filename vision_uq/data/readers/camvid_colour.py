"""CamVid as first published: colour masks and a table of 32 classes, which are grouped into the usual eleven.

`data.format=folders` reads the same folder with every class of the table.
"""

from pathlib import Path

from vision_uq.data.blending import pack
from vision_uq.data.dataset import Dataset
from vision_uq.data.masks import VOID, ByColour
from vision_uq.data.readers import folders
from vision_uq.data.readers.camvid import CLASSES
from vision_uq.data.readers.class_lists import class_list, read_class_list
from vision_uq.data.readers.labelling import named
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.text import mentions
from vision_uq.runtime.errors import DataError

_GROUPS = {
    "sky": "Sky",
    "building": "Building Wall Bridge Tunnel Archway",
    "pole": "Column_Pole TrafficCone",
    "road": "Road LaneMkgsDriv LaneMkgsNonDriv",
    "pavement": "Sidewalk ParkingBlock RoadShoulder",
    "tree": "Tree VegetationMisc",
    "sign": "SignSymbol Misc_Text TrafficLight",
    "fence": "Fence",
    "car": "Car SUVPickupTruck Truck_Bus Train OtherMoving",
    "pedestrian": "Pedestrian Child CartLuggagePram Animal",
    "bicyclist": "Bicyclist MotorcycleScooter",
}


def recognises(root: Path) -> bool:
    table = class_list(root, with_colours=True)
    return bool(table and mentions(table, "(?i)LaneMkgsDriv") and folders.recognises(root))


def read(reading: Reading) -> Dataset:
    path = class_list(reading.root, with_colours=True)
    index = {name.lower(): CLASSES.index(group) for group, names in _GROUPS.items() for name in names.split()}
    listed = read_class_list(path) if path else []
    table = {int(pack(entry.colour)): index.get(entry.name.lower(), VOID) for entry in listed if entry.colour}
    if not table:
        raise DataError(f"{reading.root} needs CamVid's colour table, label_colors.txt, with lines 'R G B NAME'.")
    table = {colour: VOID if label == reading.ignore_index else label for colour, label in table.items()}
    return named(reading, "camvid_colour", folders.read_frames(reading), CLASSES, ByColour(table))
