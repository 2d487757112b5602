"""The settings of `train`."""

from dataclasses import dataclass, field
from typing import Any

from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.limits import MOST_PIXELS
from vision_uq.settings.by_task import ForRelocalisation, ForSegmentation
from vision_uq.settings.data import TrainingDataSettings
from vision_uq.settings.values import require_positive


@dataclass(kw_only=True)
class CropSettings(ForSegmentation):
    # Segmentation: train on crops of `crop` or else `short_side` pixels at the photo's own scale, and predict in tiles.
    # None does so if `crop` is set, or if scaling would leave a class only a few pixels wide.
    tiled: bool | None = False
    # Segmentation, for photos of mixed shapes: scale to their mean shape, with about `short_side` squared pixels.
    by_area: bool = False


@dataclass
class InputSettings(CropSettings):
    # Photos are scaled so that their short side has this many pixels, in the commonest shape of the training photos.
    short_side: int = 360
    # The side of a square crop: random in training. In use it is central for poses, and a tile for masks.
    crop: int | None = None

    def __post_init__(self) -> None:
        if min(self.short_side, self.crop or self.short_side) < 32:
            raise ConfigError("input.short_side and input.crop must be at least 32 pixels.")
        if self.short_side**2 > MOST_PIXELS:
            raise ConfigError(f"input.short_side={self.short_side} is over the limit of {MOST_PIXELS:,} pixels.")


@dataclass(kw_only=True)
class MaskAugmentationSettings(ForSegmentation):
    """These would falsify a pose."""

    # Segmentation: mirror half of the views.
    flip: bool = False
    # Segmentation: scale each view by a factor in this range.
    zoom: tuple[float, float] = (1.0, 1.0)
    # Segmentation, for photos that have no up: turn half of the views upside down.
    flip_vertical: bool = False
    # Segmentation, for photos that have no up: turn each view by some quarter turns.
    quarter_turns: bool = False


@dataclass
class AugmentationSettings(MaskAugmentationSettings):
    # The strength of the changes in brightness, contrast and saturation.
    colour: float = 0.0
    # Turn a photo and its mask by up to this angle. For poses, turn the camera on the spot, about each axis.
    turn_degrees: float = 0.0
    # Your own albumentations pipeline, which runs first: a JSON or YAML file, or package.file:function.
    pipeline: str | None = None


@dataclass(kw_only=True)
class NetworkSettings:
    """What the settings of every built-in model have."""

    # An ensemble of this many heads, on one frozen trunk. Each starts from weights and sees batches of its own.
    members: int = 1
    # Learn the rate of each dropout layer in training. The rates that are set are then those that it starts from.
    learn_dropout: bool = False

    def __post_init__(self) -> None:
        require_positive("model.", self, "members")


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
    # Seed a frame's augmented views by its pixels and not by its place, so that they stay cached as the data grows.
    views_by_content: bool = True

    def __post_init__(self) -> None:
        require_positive("cache.", self, "most_views")


@dataclass
class OptimisationSettings:
    # The number of gradient steps.
    steps: int = 1000
    # The number of examples in a step, of all processes together.
    batch_size: int = 8
    # The optimiser: adamw, muon (for convolutions that start from scratch), sgd (with momentum 0.9) or adagrad.
    optimiser: str = "adamw"
    # The learning rate at the peak of the schedule.
    learning_rate: float = 2e-3
    # The learning rate of tuned encoder blocks, as a share of train.learning_rate.
    encoder_rate: float = 1.0
    # The optimiser's weight decay.
    weight_decay: float = 0.01
    # How the learning rate changes: cosine (after a short warm-up) or constant.
    schedule: str = "cosine"
    # The gradient's norm is clipped to this. By default it is not clipped.
    clip_gradient: float | None = None
    # How many times to validate during the run. The best weights are kept.
    validations: int = 5
    # Afterwards, recompute the batch-norm statistics over the training frames with dropout off.
    recompute_batch_norm: bool = False
    # The precision of training: auto (16 bits where the hardware has them), float32, bf16 or fp16.
    precision: str = "auto"
    # Threads that load data. None takes none beside a CPU, which training itself fills, and up to 8 beside a GPU.
    workers: int | None = None
    # The time between checkpoints. With 0, every step writes one.
    checkpoint_minutes: float = 2.0

    def __post_init__(self) -> None:
        require_positive("train.", self, "steps", "batch_size", "learning_rate", "validations", "clip_gradient")
        optimisers = ("adamw", "muon", "sgd", "adagrad")
        for name, choices in (("optimiser", optimisers), ("schedule", ("cosine", "constant"))):
            if getattr(self, name) not in choices:
                raise ConfigError(f"Unknown train.{name} '{getattr(self, name)}'. Choose from: {', '.join(choices)}.")
        if min(self.weight_decay, self.encoder_rate, self.workers or 0, self.checkpoint_minutes) < 0:
            raise ConfigError("train.weight_decay, encoder_rate, workers and checkpoint_minutes cannot be negative.")


@dataclass(kw_only=True)
class KeypointSettings(ForRelocalisation):
    # A geometric model's keypoints: sift, aliked, or a file of ALIKED's weights. None leaves it to model.extractor.
    features: str | None = None


@dataclass
class TrainSettings(KeypointSettings):
    # The run's folder, for the model, its settings and its logs.
    out: str = "runs/train"
    # The seed of the first weights, the order of the examples and their augmentation.
    seed: int = 0
    # Where to compute: cpu, cuda, cuda:N or mps. With auto, a GPU is taken if there is one.
    device: str = "auto"
    # Replace a finished model or an unfinished run in `out`.
    overwrite: bool = False
    data: TrainingDataSettings = field(default_factory=TrainingDataSettings)
    input: InputSettings = field(default_factory=InputSettings)
    augment: AugmentationSettings = field(default_factory=AugmentationSettings)
    cache: CacheSettings = field(default_factory=CacheSettings)
    train: OptimisationSettings = field(default_factory=OptimisationSettings)
    # The model's settings. model=NAME chooses one of configs/model/.
    model: Any = None
    # The settings of the task's loss, which the experiment chooses.
    loss: Any = None
    # The settings of the task's calibration, which the experiment chooses.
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
