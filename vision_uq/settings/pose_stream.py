"""The settings of `predict` for a relocaliser."""

from dataclasses import dataclass
from typing import Any

from vision_uq.settings.by_task import ForRelocalisation


@dataclass(kw_only=True)
class PoseStreamSettings(ForRelocalisation):
    # Relocalisation: as data.camera, where it is not the training camera.
    camera: list[Any] | None = None
    # Relocalisation: fuse each video's poses over time.
    track: bool = False
    # Relocalisation: write each video's poses as a ROS 2 bag too, with the camera in these axes: body or optical.
    bag: str | None = None
