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
    # Repeat the test under growing amounts of each of these: blur, noise, fog, darkness, and for poses occlusion.
    kinds: list[str] = field(default_factory=list)
    # Use every nth frame, since each kind repeats the test four times.
    every: int = 1

    def __post_init__(self) -> None:
        require_positive("stress.", self, "every")


@dataclass(kw_only=True)
class ModelFileSettings:
    # The model's file, such as runs/train/model.safetensors.
    checkpoint: str | None = None
    # For a wrapped network: package.file:function, which returns it or the list of an ensemble's members.
    module: str | None = None


@dataclass(kw_only=True)
class SamplingSettings(ModelFileSettings):
    # The number of Monte Carlo samples for each photo.
    samples: int = 40
    # The seed of the samples. The same seed gives the same results.
    seed: int = 0
    # Where to compute: cpu, cuda, cuda:N or mps. With auto, a GPU is taken if there is one.
    device: str = "auto"
    # The network's precision: float32, bf16, fp16 or auto. The default is float32, or auto with `fast`. Statistics are
    # float32 or better in any case.
    precision: str | None = None
    # Compute in 16 bits where the hardware has them, and take a segmenter's statistics at its decoder's stride.
    fast: bool = False
    # The number of photos in a pass. The default is 1 on a CPU and 8 on a GPU.
    batch_size: int | None = None
    # The megabytes that the activations of a chunk of samples and the cached dropout masks may take.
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
    # The folder for the report. The default is named after the split, and lies beside the checkpoint.
    out: str | None = None
    data: DataSettings = field(default_factory=DataSettings)
    # The frames to score: train, val, test, all, or holdout for the training frames that were kept for validation.
    split: str = "test"
    # Write a picture of every frame, if the model is a segmenter.
    overlays: bool = True
    stress: StressSettings = field(default_factory=StressSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_false_alarms(self.false_alarms)


@dataclass
class CalibrateSettings(ModelFileSettings):
    # The new model file.
    out: str | None = None
    # Replace `out` if it exists.
    overwrite: bool = False
    # Labelled frames that the model was not trained on. `split=all` takes every frame of the folder.
    data: DataSettings = field(default_factory=DataSettings)
    # The frames to calibrate on, which must not have trained the model. With all, it is every frame of the folder.
    split: str = "val"
    # The number of Monte Carlo samples for each calibration frame.
    samples: int = 40
    # Where to compute: cpu, cuda, cuda:N or mps. With auto, a GPU is taken if there is one.
    device: str = "auto"

    def __post_init__(self) -> None:
        require_positive("", self, "samples")


@dataclass
class FitNoveltySettings(ModelFileSettings):
    # The new model file.
    out: str | None = None
    # Replace `out` if it exists.
    overwrite: bool = False
    # A folder tree of photos without labels. The default is labelled frames: those that the model was trained on.
    input: str | None = None
    data: DataSettings = field(default_factory=DataSettings)
    # Without `input`, the labelled frames to learn from: train, val, test, all, or holdout for the training frames that
    # were kept for validation.
    split: str = "train"
    # Start afresh. By default, what the model knows already stays known.
    forget: bool = False
    # Where to compute: cpu, cuda, cuda:N or mps. With auto, a GPU is taken if there is one.
    device: str = "auto"


@dataclass
class UnlabelledSettings(SamplingSettings):
    # A photo, a video, or a folder tree of them. `predict` also takes a ROS 2 bag.
    input: str | None = None
    # The folder for the results.
    out: str | None = None
    # The [low, high] values of 16-bit or float photos that become black and white. The default is the model's.
    window: tuple[float, float] | None = None
    # The one or three channels to use of photos that have more, counted from 0. The default is the model's.
    bands: list[int] | None = None


@dataclass(kw_only=True)
class DecisionSettings(ForSegmentation):
    """What a calibrated model is to give beside its labels."""

    # Segmentation: give prediction sets at this level, such as 0.95.
    sets: float | None = None
    # Segmentation: give the pixels to distrust, so that the others have this error rate, such as 0.02.
    abstain: float | None = None
    # Segmentation: give each class but the background a mask that holds this share of its true pixels, such as 0.9.
    recall: float | None = None
    # Segmentation: the level of the area intervals. The default is 0.9, if there were enough calibration frames.
    area_level: float | None = None
    # Inspection: the share of defective photos that may pass. The default is 0.05. If neither rate is set, a model that
    # was calibrated on too few parts gives no decision.
    escapes: float | None = None
    # Inspection: the share of good photos that may fail. The default is as for `escapes`.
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
    # Write a picture of every photo, and a film of every video.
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
    # The number of photos to choose for labelling.
    count: int = 50
    # Photos whose thumbnails correlate this well are near-duplicates. Above 1, none is.
    duplicate: float = DUPLICATE_CORRELATION
    # What to rank by: mutual_information (its mean), unknown (the mean of a photo's most unknown hundredth) or novelty.
    by: str = RANKINGS[0]


@dataclass
class ExportSettings(ModelFileSettings, DecisionSettings):
    # The file to write: FILE.onnx, or FILE.ply for the points of a geometric model.
    out: str | None = None
    # Replace `out` if it exists.
    overwrite: bool = False
    # The number of Monte Carlo samples, which is fixed in the file.
    samples: int = 40
    # The seed of the samples, which is fixed in the file.
    seed: int = 0
    # Make a file for one photo of exactly this [height, width], which TensorRT can read. By default it takes any size.
    size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        check_samples(self.samples)


@dataclass
class CompareSettings:
    # The folders that eval wrote, or that hold its `test` folder.
    runs: list[str] = field(default_factory=list)
    # What to call the runs. The default is the part in which their paths differ.
    names: list[str] | None = None
    # The folder for the comparison.
    out: str | None = None
    # Replace an earlier comparison in `out`.
    overwrite: bool = False


@dataclass
class InspectSettings:
    data: DataSettings = field(default_factory=DataSettings)
    # The folder for the picture.
    out: str = "runs/inspect"


@dataclass
class DownloadSettings:
    # The data set: camvid, seven_scenes or cambridge.
    name: str | None = None
    # The scene to download, of seven_scenes or cambridge.
    scene: str | None = None
    # The data lands in OUT/NAME, or OUT/NAME/SCENE.
    out: str = "data"
    # The address of a mirror of the zip file.
    url: str | None = None
