"""Every setting of the commands. Each task's `settings.py` adds those of its models, loss and calibration.

The Hydra configs fill these in, so a mistyped key is an error. None of them imports torch, so that error comes at once.
"""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from vision_uq.geometry.cameras import Camera
from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.files import undefined_as_none
from vision_uq.runtime.limits import MOST_PIXELS, check_samples

HOLDOUT_SHARE, RUN_LENGTH = 0.12, 30
# Thumbnails that correlate this well show nearly the same view.
DUPLICATE_CORRELATION = 0.95
# The share of known pixels that is marked as unknown, and the least that can be asked for.
FALSE_ALARMS, FEWEST_FALSE_ALARMS = 0.01, 1e-4
# The share of a side that neighbouring tiles have in common.
OVERLAP = 0.25
RANKINGS = ("mutual_information", "unknown", "novelty")


def flatten(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Settings, or their nested dicts, by dotted key and with the values that JSON would give back."""
    flat: dict[str, Any] = {}
    for key, value in (settings if isinstance(settings, dict) else asdict(settings)).items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return json.loads(json.dumps(undefined_as_none(flat)))


def check_false_alarms(share: float) -> None:
    if not FEWEST_FALSE_ALARMS <= share < 1:
        raise ConfigError(f"false_alarms is a share from {FEWEST_FALSE_ALARMS} to below 1, such as 0.01, not {share}.")


def _require_positive(group: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not value > 0:
            raise ConfigError(f"{group}{name} must be positive, not {value}.")


@dataclass
class DataSettings:
    # The data set's folder. Evaluation defaults to the one that the model was trained on.
    root: str | None = None
    # Recognised from the folder unless given.
    format: str | None = None
    # The mask value that is void, where it is not the format's own.
    ignore_index: int | None = None
    # [width, height, fx, fy, cx, cy], then any distortion coefficients, where the format's own do not hold.
    camera: list[float] | None = None
    # The classes' names, from that of value 0 on, where the data gives none or others.
    classes: list[str] | None = None
    # Whether the labels of photos with an EXIF orientation were made on the upright or the stored pixels.
    labels_on: str | None = None
    # [low, high]: the values of 16-bit or float photos that become black and white. The default is found from the data.
    window: tuple[float, float] | None = None
    # The one or three channels to use of photos that have more, counted from 0.
    bands: list[int] | None = None

    def parsed_camera(self) -> Camera | None:
        if self.camera is None:
            return None
        if len(self.camera) < 6:
            raise ConfigError("data.camera is [width,height,fx,fy,cx,cy], followed by any distortion coefficients.")
        width, height, fx, fy, cx, cy, *distortion = self.camera
        return Camera(int(width), int(height), fx, fy, cx, cy, tuple(distortion))


@dataclass
class TrainingDataSettings(DataSettings):
    # Without a root, render the street and train on that.
    street: bool = False
    # Without a val split, this share of the training frames is held out, in runs of about `holdout_run` frames.
    holdout: float = HOLDOUT_SHARE
    holdout_run: int = RUN_LENGTH
    # Cross-validate: all frames train the model, and this many more heads each leave out a fold, which they calibrate.
    # The held-out frames are the first fold. 0 is off. None does so for a segmenter with too few frames to hold out.
    folds: int | None = None
    # With folds, where the data gives no splits: the made test frames train too, and join the first fold.
    use_all: bool = False
    # With false, frames are held out even where there is a val split, such as one that is too like the training frames.
    use_val: bool = True
    # Classes that the model is not taught. Evaluation then measures how well uncertainty finds them.
    hidden_classes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.folds and self.folds < 2:
            raise ConfigError(f"data.folds must be at least 2, or 0 for no cross-validation, not {self.folds}.")


@dataclass
class InputSettings:
    # Photos are scaled so that their short side has this many pixels, in the commonest shape of the training photos.
    short_side: int = 360
    # The side of a square crop: random in training. In use it is central for poses, and a tile for masks.
    crop: int | None = None
    # Masks only: train on crops of `crop` or else `short_side` pixels at the photo's own scale, and predict in tiles.
    # None does so if `crop` is set, or if scaling would leave a class only a few pixels wide.
    tiled: bool | None = False

    def __post_init__(self) -> None:
        if min(self.short_side, self.crop or self.short_side) < 32:
            raise ConfigError("input.short_side and input.crop must be at least 32 pixels.")
        if self.short_side**2 > MOST_PIXELS:
            raise ConfigError(f"input.short_side={self.short_side} is over the limit of {MOST_PIXELS:,} pixels.")


@dataclass
class AugmentationSettings:
    # Strength of the changes in brightness, contrast and saturation.
    colour: float = 0.0
    # Masks only, since they would falsify a pose: mirror half of the views; scale by a factor in this range.
    flip: bool = False
    zoom: tuple[float, float] = (1.0, 1.0)
    # Masks only, for photos that have no up: turn half of the views upside down; turn each by some quarter turns.
    flip_vertical: bool = False
    quarter_turns: bool = False
    # Turn a photo and its mask by up to this angle. For poses, turn the camera on the spot, about each axis.
    turn_degrees: float = 0.0
    # Your own albumentations pipeline, which runs before the above: a JSON or YAML file, or package.file:function.
    pipeline: str | None = None


@dataclass(kw_only=True)
class NetworkSettings:
    """What the settings of every built-in model have."""

    # An ensemble of this many heads, on one frozen trunk. Each starts from weights and sees batches of its own.
    members: int = 1

    def __post_init__(self) -> None:
        _require_positive("model.", self, "members")


@dataclass
class CacheSettings:
    # Views of each frame whose frozen features are cached. With 0, or nothing frozen, augmentation is live.
    views: int = 0
    # Cache fewer views of each frame where all together would be more than this many.
    most_views: int | None = None
    # Features past this many gigabytes go to disk.
    memory_gb: float = 4.0
    # Store features in 16 bits even where training computes in 32.
    half: bool = False
    # Keep all features in this folder, for later runs.
    folder: str | None = None

    def __post_init__(self) -> None:
        _require_positive("cache.", self, "most_views")


@dataclass
class OptimisationSettings:
    steps: int = 1000
    # Of all processes together.
    batch_size: int = 8
    # adamw, sgd (with momentum 0.9) or adagrad
    optimiser: str = "adamw"
    learning_rate: float = 2e-3
    # The learning rate of tuned encoder blocks, as a share of the above.
    encoder_rate: float = 1.0
    weight_decay: float = 0.01
    # cosine (after a short warm-up) or constant
    schedule: str = "cosine"
    clip_gradient: float | None = None
    # How often to validate. The best weights are kept.
    validations: int = 5
    # Afterwards, recompute the batch-norm statistics over the training frames with dropout off.
    recompute_batch_norm: bool = False
    # auto (16 bits where the hardware has them), float32, bf16 or fp16
    precision: str = "auto"
    # Threads that load data. None takes none beside a CPU, which training itself fills, and up to 8 beside a GPU.
    workers: int | None = None
    # The time between checkpoints. With 0, every step writes one.
    checkpoint_minutes: float = 2.0

    def __post_init__(self) -> None:
        _require_positive("train.", self, "steps", "batch_size", "learning_rate", "validations", "clip_gradient")
        for name, choices in (("optimiser", ("adamw", "sgd", "adagrad")), ("schedule", ("cosine", "constant"))):
            if getattr(self, name) not in choices:
                raise ConfigError(f"Unknown train.{name} '{getattr(self, name)}'. Choose from: {', '.join(choices)}.")
        if min(self.weight_decay, self.encoder_rate, self.workers or 0, self.checkpoint_minutes) < 0:
            raise ConfigError("train.weight_decay, encoder_rate, workers and checkpoint_minutes cannot be negative.")


@dataclass
class TrainSettings:
    out: str = "runs/train"
    seed: int = 0
    device: str = "auto"
    # Replace a finished model or an unfinished run in `out`.
    overwrite: bool = False
    data: TrainingDataSettings = field(default_factory=TrainingDataSettings)
    input: InputSettings = field(default_factory=InputSettings)
    augment: AugmentationSettings = field(default_factory=AugmentationSettings)
    cache: CacheSettings = field(default_factory=CacheSettings)
    train: OptimisationSettings = field(default_factory=OptimisationSettings)
    # The settings of one of the task's models, of its loss and of its calibration.
    model: Any = None
    loss: Any = None
    calibration: Any = None
    # Go on from the checkpoint in `out`, if there is one.
    resume: bool = False
    # A model file to fine-tune. Its classes may differ from the data's.
    init: str | None = None
    # Lightning's loggers by name, each a `_target_` and its arguments. configs/logger/ has some.
    logger: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise ConfigError(f"seed must be between 0 and {2**32 - 1}, not {self.seed}.")


@dataclass
class StressSettings:
    # Repeat the test under growing amounts of each of these: blur, noise, fog, darkness; for poses, occlusion too.
    kinds: list[str] = field(default_factory=list)
    # Use every nth frame, since each kind repeats the test four times.
    every: int = 1
    # A folder of photos to occlude with. The default is other frames of the split, mirrored.
    occluders: str | None = None

    def __post_init__(self) -> None:
        _require_positive("stress.", self, "every")


@dataclass(kw_only=True)
class ModelFileSettings:
    checkpoint: str | None = None
    # For a wrapped network: package.file:function, which returns it or the list of an ensemble's members.
    module: str | None = None


@dataclass(kw_only=True)
class SamplingSettings(ModelFileSettings):
    samples: int = 40
    seed: int = 0
    device: str = "auto"
    # float32, bf16, fp16 or auto. None is float32, or auto with `fast`. Statistics are float32 or better in any case.
    precision: str | None = None
    # 16 bits where the hardware has them, and a segmenter's statistics at its decoder's stride.
    fast: bool = False
    # Photos in a pass. None is 1 on a CPU and 8 on a GPU.
    batch_size: int | None = None
    # For the activations of a chunk of samples and the cached masks.
    memory_budget_mb: int | None = None

    def __post_init__(self) -> None:
        _require_positive("", self, "samples", "batch_size", "memory_budget_mb")
        check_samples(self.samples)


@dataclass
class EvalSettings(SamplingSettings):
    # The default is a folder named after the split, beside the checkpoint.
    out: str | None = None
    data: DataSettings = field(default_factory=DataSettings)
    # train, val, test, all, or holdout: the training frames that were kept for validation
    split: str = "test"
    # Segmentation: write pictures of every frame, with this heat map: entropy, mutual_information, variance, unknown.
    overlays: bool = True
    measure: str = "entropy"
    stress: StressSettings = field(default_factory=StressSettings)
    # Segmentation: images/ and masks/ (0 known, 1 unknown, 255 ignored). Without data.root, they alone are scored.
    unknowns: str | None = None
    # The share of known pixels that pictures and `frames.csv` may mark as unknown.
    false_alarms: float = FALSE_ALARMS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_false_alarms(self.false_alarms)


@dataclass
class CalibrateSettings(ModelFileSettings):
    # The new model file.
    out: str | None = None
    overwrite: bool = False
    # Labelled frames that the model was not trained on. `split=all` takes every frame of the folder.
    data: DataSettings = field(default_factory=DataSettings)
    split: str = "val"
    samples: int = 40
    device: str = "auto"

    def __post_init__(self) -> None:
        _require_positive("", self, "samples")


@dataclass
class FitNoveltySettings(ModelFileSettings):
    # The new model file.
    out: str | None = None
    overwrite: bool = False
    # A folder tree of photos without labels. The default is labelled frames: those that the model was trained on.
    input: str | None = None
    data: DataSettings = field(default_factory=DataSettings)
    split: str = "train"
    # Start afresh. By default, what the model knows already stays known.
    forget: bool = False
    device: str = "auto"


@dataclass
class UnlabelledSettings(SamplingSettings):
    # A photo, a video, or a folder tree of them.
    input: str | None = None
    out: str | None = None
    # As data.window and data.bands, in place of the model's own.
    window: tuple[float, float] | None = None
    bands: list[int] | None = None


@dataclass(kw_only=True)
class DecisionSettings:
    """Segmentation only: what a calibrated model is to give beside its labels."""

    # Prediction sets at this level, such as 0.95.
    sets: float | None = None
    # The pixels to distrust, so that the others have this error rate, such as 0.02.
    abstain: float | None = None
    # For each class but the background, the mask that holds this share of its true pixels, such as 0.9.
    recall: float | None = None
    # The level of the area intervals. None is 0.9, if there were calibration frames enough for that.
    area_level: float | None = None

    def decisions(self) -> dict[str, float]:
        """Those that are asked for."""
        return {x.name: value for x in fields(DecisionSettings) if (value := getattr(self, x.name)) is not None}


@dataclass
class PredictSettings(UnlabelledSettings, DecisionSettings):
    # Start afresh, in a folder that holds the results of another model, input or settings.
    overwrite: bool = False
    overlays: bool = True
    # Segmentation: the heat map; the raw maps too, at full precision; tiles at the photo's own scale, which
    # are the default for a model that was trained on crops.
    measure: str = "entropy"
    raw: bool = False
    tiled: bool | None = None
    overlap: float = OVERLAP
    # Relocalisation: as data.camera, where it is not the training camera.
    camera: list[float] | None = None
    # Relocalisation: fuse each video's poses over time.
    track: bool = False
    # Relocalisation: write each video's poses as a ROS 2 bag too, with the camera in these axes: body or optical.
    bag: str | None = None
    # Segmentation: the share of known pixels that pictures and `frames.csv` may mark as unknown.
    false_alarms: float = FALSE_ALARMS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_false_alarms(self.false_alarms)


@dataclass
class RankSettings(UnlabelledSettings):
    count: int = 50
    # Photos whose thumbnails correlate this well are near-duplicates. Above 1, none is.
    duplicate: float = DUPLICATE_CORRELATION
    # mutual_information (its mean), unknown (the mean of a photo's most unknown hundredth) or novelty
    by: str = RANKINGS[0]


@dataclass
class ExportSettings(ModelFileSettings, DecisionSettings):
    # The ONNX file.
    out: str | None = None
    overwrite: bool = False
    # Both are fixed in the file.
    samples: int = 40
    seed: int = 0
    # [height, width] to scale photos to, for a wrapped network that has no size of its own.
    size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        check_samples(self.samples)


@dataclass
class CompareSettings:
    # Folders that eval wrote, or that hold its `test` folder.
    runs: list[str] = field(default_factory=list)
    # What to call them. The default is the part in which their paths differ.
    names: list[str] | None = None
    out: str | None = None
    overwrite: bool = False


@dataclass
class InspectSettings:
    data: DataSettings = field(default_factory=DataSettings)
    # The folder for the picture.
    out: str = "runs/inspect"


@dataclass
class DownloadSettings:
    # camvid, seven_scenes or cambridge
    name: str | None = None
    # One scene of the last two.
    scene: str | None = None
    # The data lands in OUT/NAME, or OUT/NAME/SCENE.
    out: str = "data"
    # A mirror of the zip file.
    url: str | None = None
