"""The settings of `vision-uq map` and `vision-uq extend`."""

import math
from dataclasses import dataclass
from typing import Any

from vision_uq.geometry.ground import DIRECTIONS
from vision_uq.runtime.errors import ConfigError
from vision_uq.settings.bags import BagSettings, RigSettings

FROM_TAGS = "exif"


@dataclass
class CaptureSettings(BagSettings):
    # A video, a ROS 2 bag, or a folder of photos.
    input: str | None = None
    # Where to write the result: a folder for `map`, and a new model file for `extend`.
    out: str | None = None
    # Replace an earlier result in `out`.
    overwrite: bool = False
    # The intrinsics as [width,height,fx,fy,cx,cy], then any distortion coefficients, and for a fisheye the word
    # fisheye. By default they are estimated.
    camera: list[Any] | None = None
    # A frame is kept each time that the picture has moved by this share of its long side.
    spacing: float = 0.04
    # The seed of structure from motion.
    seed: int = 0
    # Where to compute: cpu, cuda, cuda:N or mps. With auto, a GPU is taken if there is one.
    device: str = "auto"

    def __post_init__(self) -> None:
        if not 0 <= self.spacing <= 0.5:
            raise ConfigError(f"spacing is a share of the picture, from 0 to 0.5, not {self.spacing}.")


@dataclass
class MapSettings(CaptureSettings, RigSettings):
    # A table of image,x,y,z in metres, or of image,latitude,longitude,altitude, for three or more photos. It may have a
    # column accuracy. A video's frames go by number, from 0. Or exif, for the photos' own GPS tags.
    positions: str | None = None
    # [IMAGE,IMAGE,METRES] says how far apart two photos were taken, which gives the scale without `positions`.
    distance: list[str] | None = None
    # In metres, the standard deviation of each coordinate of the positions, or of the distance. By default the
    # positions' misses give it, and a distance's is 2 cm.
    accuracy: float | None = None
    # The axis of the positions' frame that points up: x, y, z, -x, -y or -z. With it, level positions whose x and y are
    # swapped are refused.
    up: str | None = None
    # The keypoints: sift, aliked, or a file of ALIKED's weights. By default they are model.extractor's.
    features: str | None = None
    # The geometric model's settings. model=geometric_light chooses the light one.
    model: Any = None
    # The settings of the model's calibration.
    calibration: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.positions and self.distance:
            raise ConfigError("positions= and distance= both set the scale. Give one.")
        is_measured = bool(self.positions or self.distance)
        if self.accuracy is not None and not (is_measured and 0 < self.accuracy < math.inf):
            raise ConfigError("accuracy= is a positive number of metres, by which positions= or distance= may be off.")
        if self.up is not None and not (self.positions and self.up in DIRECTIONS):
            raise ConfigError(f"up= names the axis that points up in the frame of positions=: {', '.join(DIRECTIONS)}.")


@dataclass
class ExtendSettings(CaptureSettings):
    # The file of the geometric model to add to.
    checkpoint: str | None = None
    # Whether to use the poses of a folder that has some. Those of another map's folder are found anew in any case,
    # unless check_poses is false.
    use_poses: bool = True
    # Whether the map must confirm that those poses are in its world frame. It cannot for a place that it does not show.
    check_poses: bool = True
