"""The `data.*` settings: how a data set is read and split."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vision_uq.geometry.cameras import FISHEYE, PINHOLE, Camera
from vision_uq.runtime.errors import ConfigError

HOLDOUT_SHARE = 0.12
RUN_LENGTH = 30


@dataclass
class DataSettings:
    # The data set's folder, or a list of folders as one set. Evaluation defaults to the model's own, or its first.
    root: Any = None
    # The data's layout, such as folders, coco or colmap. By default it is recognised from the folder.
    format: str | None = None
    # The mask value that is void, where it is not the format's own.
    ignore_index: int | None = None
    # The intrinsics as [width,height,fx,fy,cx,cy], then any distortion coefficients, and for a fisheye the word
    # fisheye. Give them where the format's own do not hold.
    camera: list[Any] | None = None
    # The classes' names, from that of value 0 on, where the data gives none or others.
    classes: list[str] | None = None
    # The folder that holds the masks, where its name does not tell. A pattern such as *_masks gives one for each class.
    masks: str | None = None
    # With true, whatever a mask marks is one class, as where each object has its own number. With false, each number
    # is a class. The default refuses masks that could be either.
    binary: bool | None = None
    # Whether the labels of photos with an EXIF orientation were made on the upright or the stored pixels.
    labels_on: str | None = None
    # The [low, high] values of 16-bit or float photos that become black and white. The default is found from the data.
    window: tuple[float, float] | None = None
    # The one or three channels to use of photos that have more, counted from 0.
    bands: list[int] | None = None
    # A regular expression whose bracket names each frame's group, such as '(part[0-9]+)'. A group lies in one split
    # and one fold, and counts once in a calibration. A trained model uses its own pattern, unless this is ''.
    groups: str | None = None
    # Whether photos that look like copies of one another form a group, and are known to a model that has used one of
    # them. They do unless this is false, or was when the model was trained.
    find_copies: bool | None = None
    # Whether the folders after the first hold reviewed photos, which train and never calibrate or test. By default,
    # those do that have no val or test split of their own.
    reviewed: bool | None = None

    @property
    def folders(self) -> list[Path]:
        """Those that `root` names."""
        roots = self.root if isinstance(self.root, list | tuple) else [self.root]
        return [Path(str(root)).expanduser() for root in roots if root is not None]

    def parsed_camera(self) -> Camera | None:
        if self.camera is None:
            return None
        *numbers, model = self.camera if self.camera[-1:] in ([PINHOLE], [FISHEYE]) else [*self.camera, PINHOLE]
        try:
            width, height, fx, fy, cx, cy, *distortion = map(float, numbers)
            size = int(width), int(height)
        except (TypeError, ValueError, OverflowError):
            raise ConfigError(
                "data.camera is [width,height,fx,fy,cx,cy], followed by any distortion coefficients, and for a fisheye "
                "by the word fisheye."
            ) from None
        return Camera(*size, fx, fy, cx, cy, tuple(distortion), model)


@dataclass
class TrainingDataSettings(DataSettings):
    # Without a root, render the street and train on that.
    street: bool = False
    # Without a val split, this share of the training frames is held out.
    holdout: float = HOLDOUT_SHARE
    # Frames are held out in runs of about this many neighbours, since those of a video are nearly alike.
    holdout_run: int = RUN_LENGTH
    # For masks of photos that are no video: give each fold, and the held-out frames, their share of every class.
    stratify: bool = False
    # Cross-validate: all frames train the model, and this many more heads each leave out a fold, which they calibrate.
    # The held-out frames are the first fold. 0 is off. None does so for a segmenter with too few frames to hold out.
    folds: int | None = None
    # With folds, where the data gives no splits: the made test frames train too, and join the first fold.
    use_all: bool = False
    # With false, frames are held out even where there is a val split, such as one that is too like the training frames.
    use_val: bool = True
    # With true, a segmenter's val split calibrates it even where it is far narrower than the training frames.
    trust_val: bool = False
    # With init: choose the frames that calibrate by what the first model has used. False divides them as a new run.
    follow_init: bool = True
    # Classes that the model is not taught. Evaluation then measures how well uncertainty finds them.
    hidden_classes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.folds and self.folds < 2:
            raise ConfigError(f"data.folds must be at least 2, or 0 for no cross-validation, not {self.folds}.")
        if self.stratify and self.holdout_run != 1:
            raise ConfigError(
                "data.stratify deals out single frames or groups, so data.holdout_run must be 1. For the frames of a "
                "video, set data.stratify=false."
            )
