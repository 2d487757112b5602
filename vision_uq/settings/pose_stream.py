"""The settings of `predict` for a relocaliser."""

from dataclasses import dataclass
from typing import Any

from vision_uq.settings.bags import RigSettings
from vision_uq.settings.by_task import ForRelocalisation


@dataclass(kw_only=True)
class PoseStreamSettings(RigSettings, ForRelocalisation):
    # Relocalisation: as data.camera, where it is not the training camera.
    camera: list[Any] | None = None
    # Relocalisation: fuse each video's poses over time.
    track: bool = False
    # Relocalisation: with track=true, follow keyframes by optical flow. False localises every frame in the map.
    flow: bool = True
    # Relocalisation: write each video's poses as a ROS 2 bag too, in these axes: body (a bag's default) or optical.
    bag: str | None = None
    # Relocalisation: which way is up in the map, such as z, -y or [x,y,z]. By default the model's views tell.
    up: Any = None
    # Relocalisation: write run.rrd, which the Rerun viewer opens.
    view: bool = False
