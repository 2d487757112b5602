"""A street with a hazard that the model was never taught, and the same street in fog."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import vision_uq
from vision_uq.data.corruptions import FOG_GREY, READ_NOISE, add_noise
from vision_uq.data.street.renderer import Renderer, Rendering
from vision_uq.data.street.scene import CLASSES, PATH_LENGTH, build_street, camera_pose, traffic_cone
from vision_uq.demo.labelled import write_labelled
from vision_uq.runtime.progress import track
from vision_uq.segmentation.results import Segmentation

CAMERA = vision_uq.Camera.centred(256, 192, 210)
FRAMES = {"train": 120, "val": 75, "test": 30}
SAMPLES = 10
EXPERIMENT = "street"
RECIPE = (
    "input.short_side=96", "augment.colour=0.5", "train.steps=360", "train.validations=1",
    f"calibration.samples={SAMPLES}",
)  # fmt: skip
# Of the prediction sets.
LEVEL = 0.95
# How far one can see, in metres: the distance at which 5% of a thing's contrast is left.
VISIBILITIES = {"Clear": np.inf, "Light fog": 150.0, "Dense fog": 25.0}
VIEWS_A_WEATHER = 12
# The view that the picture shows, and where the cone stands in it.
_SHOWN = camera_pose(2.5, 0.0, yaw=3, pitch=2)
_CONE = (8.0, 0.6)
# The fog hides the sky as it would a wall at this distance, in metres.
_SKY_DISTANCE = 40.0


@dataclass(frozen=True)
class Weather:
    """The result for one view, and means over several: of the sets' coverage, their size, and `within_calibration`."""

    shown: Segmentation
    coverage: float
    classes_a_pixel: float
    within_calibration: float


def write_street(folder: Path) -> None:
    rng = np.random.default_rng(0)
    renderer = Renderer(build_street())

    def render(_: int) -> tuple[np.ndarray, np.ndarray]:
        view = renderer.render(CAMERA, _random_pose(rng))
        return view.image, view.mask

    write_labelled(folder, CLASSES, FRAMES, render)


def meet_hazard(model: vision_uq.Segmenter, seed: int) -> Segmentation:
    """The result for a view with a traffic cone on the road. No training frame has one."""
    view = Renderer([*build_street(), *traffic_cone(*_CONE)]).render(CAMERA, _SHOWN)
    return model.predict(view.image, SAMPLES, seed)


def meet_fog(model: vision_uq.Segmenter, seed: int) -> dict[str, Weather]:
    """Score the prediction sets on the same new views in each weather. No training frame has fog."""
    rng = np.random.default_rng(1)
    renderer = Renderer(build_street())
    poses = [_SHOWN, *(_random_pose(rng) for _ in range(VIEWS_A_WEATHER - 1))]
    views = [renderer.render(CAMERA, pose) for pose in poses]
    truth = np.array([view.mask for view in views])
    weathers = {}
    for name, visibility in track(VISIBILITIES.items(), "Predicting in fog"):
        results = [model.predict(_in_fog(view, visibility, rng), SAMPLES, seed) for view in views]
        sets = np.array([result.prediction_set(LEVEL) for result in results])
        weathers[name] = Weather(
            shown=results[0],
            coverage=float(np.take_along_axis(sets, truth[:, None], axis=1).mean()),
            classes_a_pixel=float(sets.sum(axis=1).mean()),
            within_calibration=float(np.mean([result.within_calibration for result in results])),
        )
    return weathers


def _random_pose(rng: np.random.Generator) -> np.ndarray:
    return camera_pose(rng.uniform(0, PATH_LENGTH), rng.uniform(-1.4, 1.4), rng.uniform(-22, 22), rng.uniform(-3, 3))


def _in_fog(view: Rendering, visibility: float, rng: np.random.Generator) -> np.ndarray:
    """Contrast falls exponentially with distance, by Koschmieder's law."""
    if np.isinf(visibility):
        return view.image
    contrast = 0.05 ** (np.minimum(view.depth, _SKY_DISTANCE) / visibility)[..., None]
    return add_noise(contrast * view.image + (1 - contrast) * FOG_GREY, READ_NOISE, rng)
