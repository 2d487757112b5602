"""The settings of the commands that use a trained model or a data set."""

import math
from dataclasses import dataclass, field, fields

from vision_uq.runtime.errors import ConfigError
from vision_uq.runtime.limits import check_samples
from vision_uq.settings.bags import BagSettings
from vision_uq.settings.by_task import ForRelocalisation, ForSegmentation
from vision_uq.settings.data import DataSettings
from vision_uq.settings.pose_stream import PoseStreamSettings
from vision_uq.settings.values import require_positive

# Thumbnails that correlate this well show nearly the same view.
DUPLICATE_CORRELATION = 0.95
# The share of known pixels that is marked as unknown, and the least that can be asked for.
FALSE_ALARMS, FEWEST_FALSE_ALARMS = 0.01, 1e-4
# The share of a side that neighbouring tiles have in common.
OVERLAP = 0.25
RANKINGS = ("mutual_information", "unknown", "novelty")


def check_false_alarms(share: float) -> None:
    if not FEWEST_FALSE_ALARMS <= share < 1:
        raise ConfigError(f"false_alarms is a share from {FEWEST_FALSE_ALARMS} to below 1, such as 0.01, not {share}.")


def check_pixel_size(millimetres: float | None) -> None:
    if millimetres is not None and not 0 < millimetres < math.inf:
        raise ConfigError(f"pixel_size is the side of a pixel in millimetres, such as 0.05, not {millimetres}.")


@dataclass(kw_only=True)
class OcclusionSettings(ForRelocalisation):
    # Relocalisation: a folder of photos to occlude with. The default is other frames of the split, mirrored.
    occluders: str | None = None


@dataclass
class StressSettings(OcclusionSettings):
    # Repeat the test under growing amounts of each of these: blur, noise, fog, darkness; for poses, occlusion too.
    kinds: list[str] = field(default_factory=list)
    # Use every nth frame, since each kind repeats the test four times.
    every: int = 1

    def __post_init__(self) -> None:
        require_positive("stress.", self, "every")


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
        require_positive("", self, "samples", "batch_size", "memory_budget_mb")
        check_samples(self.samples)


@dataclass(kw_only=True)
class PictureSettings(ForSegmentation):
    # Segmentation: the pictures' heat map, which is entropy, mutual_information, variance, unknown or anomaly.
    measure: str = "entropy"
    # Segmentation: the share of known pixels that pictures and `frames.csv` may mark as unknown.
    false_alarms: float = FALSE_ALARMS


@dataclass(kw_only=True)
class UnknownsSettings(ForSegmentation):
    # Segmentation: images/ and masks/ (0 known, 1 unknown, 255 ignored). Without data.root, they alone are scored.
    unknowns: str | None = None


@dataclass
class EvalSettings(SamplingSettings, UnknownsSettings, PictureSettings):
    # The default is a folder named after the split, beside the checkpoint.
    out: str | None = None
    data: DataSettings = field(default_factory=DataSettings)
    # train, val, test, all, or holdout: the training frames that were kept for validation
    split: str = "test"
    # Write a picture of every frame, which a segmenter does.
    overlays: bool = True
    stress: StressSettings = field(default_factory=StressSettings)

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
        require_positive("", self, "samples")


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
class DecisionSettings(ForSegmentation):
    """What a calibrated model is to give beside its labels."""

    # Prediction sets at this level, such as 0.95.
    sets: float | None = None
    # The pixels to distrust, so that the others have this error rate, such as 0.02.
    abstain: float | None = None
    # For each class but the background, the mask that holds this share of its true pixels, such as 0.9.
    recall: float | None = None
    # The level of the area intervals. None is 0.9, if there were calibration frames enough for that.
    area_level: float | None = None
    # The share of defective photos that may pass. None is 0.05; with neither rate set, too few parts mean no decision.
    escapes: float | None = None
    # The share of good photos that may fail. None is as for `escapes`.
    false_rejects: float | None = None

    def decisions(self) -> dict[str, float]:
        """Those that are asked for."""
        return {x.name: value for x in fields(DecisionSettings) if (value := getattr(self, x.name)) is not None}


@dataclass(kw_only=True)
class MeasuringSettings(ForSegmentation):
    # Segmentation: the side of a pixel in millimetres, which gives the objects' sizes in those.
    pixel_size: float | None = None


@dataclass(kw_only=True)
class TilingSettings(ForSegmentation):
    # Segmentation: predict in tiles at the photo's own scale. A model that was trained on crops always does.
    tiled: bool | None = None
    # The share of a side that neighbouring tiles have in common.
    overlap: float = OVERLAP


@dataclass(kw_only=True)
class AnnotationSettings(ForSegmentation):
    # Segmentation: labelme or coco writes the labels, with the photos, into out/annotations/ for correction.
    annotations: str | None = None


@dataclass
class PredictSettings(
    UnlabelledSettings,
    PoseStreamSettings,
    BagSettings,
    DecisionSettings,
    MeasuringSettings,
    TilingSettings,
    PictureSettings,
    AnnotationSettings,
):
    # Start afresh, in a folder that holds the results of another model, input or settings.
    overwrite: bool = False
    overlays: bool = True
    # Write the maps, or the pose and its covariances, at full precision too.
    raw: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_false_alarms(self.false_alarms)
        check_pixel_size(self.pixel_size)
        if self.annotations not in (None, "labelme", "coco"):
            raise ConfigError(f"Unknown annotations '{self.annotations}'. Choose from: labelme, coco.")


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
    # [height, width]: make a file for one photo of exactly this size, which TensorRT can read. By default it takes any.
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
