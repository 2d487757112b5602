"""PoseNet's lists for 7-Scenes. They look like Cambridge's, but the quaternion turns camera into world."""

import re
from pathlib import Path

from vision_uq.data.dataset import RELOCALISATION, Dataset
from vision_uq.data.readers.pose_lists import has_rooted_paths, named_as_cambridge, pose_lists, read_frames
from vision_uq.data.readers.reading import Reading
from vision_uq.data.readers.seven_scenes import with_kinect_focal

_SEVEN_SCENES_PHOTO = re.compile(r"seq-\d+/frame-\d+\.color$")


def recognises(root: Path) -> bool:
    """A list with neither PoseNet's paths nor Cambridge's file name could be either."""
    return any(has_rooted_paths(listing) or not named_as_cambridge(root) for listing in pose_lists(root))


def read(reading: Reading) -> Dataset:
    frames = (
        with_kinect_focal(frame) if _SEVEN_SCENES_PHOTO.search(frame.name) else frame
        for frame in read_frames(reading, world_to_camera=False)
    )
    return Dataset(reading.root, "posenet_list", RELOCALISATION, tuple(frames))
