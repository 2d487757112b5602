"""A map from one video of the street, and a second video that is tracked in it."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import vision_uq
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import build_street, camera_pose
from vision_uq.data.street.writing import write_posed_frame
from vision_uq.data.videos import Video, writing_video
from vision_uq.runtime.files import write_csv, write_text
from vision_uq.runtime.progress import track

logger = logging.getLogger(__name__)

CAMERA = vision_uq.Camera.centred(384, 288, 310)
# The length of road that both videos cover, in metres.
LENGTH = 8.0
MAPPING_FRAMES = 36
MAPPING_RATE = 5
SURVEYED_FRAMES = 5
TRACKED_FRAMES = 240
TRACKED_RATE = 30
# The lens is covered during this part of the tracked video.
COVERED = (0.6, 0.72)
# An encoder with random weights finds similar views well enough in one street, and needs no download.
MODEL = ("model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[layer3]", "model.keypoints=800")


@dataclass(frozen=True, eq=False)
class TrackedPath:
    """The tracker's answers for the N frames of a video, beside the truth. Lengths are in metres.

    Attributes:
        seconds: (N,), each frame's time.
        truth: (N, 3), the positions that the frames were rendered from.
        positions: (N, 3), the tracked ones.
        radii: (N,), within which the true position is said to lie with a probability of 90%.
        trusted: Boolean (N,).
        covered: Boolean (N,), whether the lens was covered.
        mapped_from: (M, 3), the true positions of the frames that were filmed for the map.
        frames_a_second: How fast the tracker ran, without decoding the video.
        photo: The first frame, RGB uint8 (H, W, 3).
    """

    seconds: np.ndarray
    truth: np.ndarray
    positions: np.ndarray
    radii: np.ndarray
    trusted: np.ndarray
    covered: np.ndarray
    mapped_from: np.ndarray
    frames_a_second: float
    photo: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """(N,)."""
        return np.linalg.norm(self.positions - self.truth, axis=1)


def film_videos(folder: Path) -> None:
    """Write `mapping.mp4`, the surveyed `positions.csv` of a few of its frames, and `later.mp4`."""
    renderer = Renderer(build_street())
    poses = _mapping_poses()
    with writing_video(folder / "mapping.mp4", MAPPING_RATE) as append:
        for pose in track(poses, "Filming for the map"):
            append(renderer.render(CAMERA, pose).image)
    surveyed = np.linspace(0, len(poses) - 1, SURVEYED_FRAMES).round().astype(int).tolist()
    rows = ({"image": frame, **dict(zip("xyz", poses[frame, :3, 3], strict=True))} for frame in surveyed)
    write_csv(folder / "positions.csv", rows)
    with writing_video(folder / "later.mp4", TRACKED_RATE) as append:
        for pose, is_covered in zip(track(_tracked_poses(), "Filming another drive"), _covered(), strict=True):
            photo = renderer.render(CAMERA, pose).image
            append(np.zeros_like(photo) if is_covered else photo)


def make_map(videos: Path, out: Path, overrides: Sequence[str]) -> Path:
    """Returns the model file. pycolmap has no wheels for Linux on Arm, so there the frames' true poses are given."""
    intrinsics = f"[{CAMERA.width},{CAMERA.height},{CAMERA.fx},{CAMERA.fy},{CAMERA.cx},{CAMERA.cy}]"
    overrides = [*MODEL, *overrides, "overwrite=true"]
    if find_spec("pycolmap"):
        overrides.append(f"camera={intrinsics}")
        return vision_uq.make_map(videos / "mapping.mp4", out, videos / "positions.csv", overrides)
    logger.info("pycolmap is not installed, so the map is built from the video's true poses.")
    for index, ((_, photo), pose) in enumerate(zip(Video(videos / "mapping.mp4"), _mapping_poses(), strict=True)):
        write_posed_frame(videos / "posed" / "seq-01", index, photo, pose)
    write_text(videos / "posed" / "TrainSplit.txt", "sequence1\n")
    return vision_uq.train("geometric", videos / "posed", out, [*overrides, f"data.camera={intrinsics}"])


def track_video(model: vision_uq.Relocaliser, videos: Path, seed: int) -> TrackedPath:
    tracker = vision_uq.Tracker(model, seed=seed)
    frames = list(Video(videos / "later.mp4"))
    started = time.perf_counter()
    states = [tracker.update(photo, time=seconds) for seconds, photo in track(frames, "Tracking")]
    elapsed = time.perf_counter() - started
    return TrackedPath(
        seconds=np.array([state.time for state in states]),
        truth=_tracked_poses()[:, :3, 3],
        positions=np.array([state.position for state in states]),
        radii=np.array([state.position_radius(0.9) for state in states]),
        trusted=np.array([state.trusted for state in states]),
        covered=_covered(),
        mapped_from=_mapping_poses()[:, :3, 3],
        frames_a_second=len(frames) / elapsed,
        photo=frames[0][1],
    )


def _mapping_poses() -> np.ndarray:
    """Camera-to-world (M, 4, 4). The camera weaves along the road, and looks at the houses on its left."""
    progress = np.linspace(0, 1, MAPPING_FRAMES)
    sideways = 0.9 * np.sin(3 * np.pi * progress)
    yaw = 42 + 6 * np.cos(4 * np.pi * progress)
    return np.array([camera_pose(*place) for place in zip(LENGTH * progress, sideways, yaw, strict=True)])


def _tracked_poses() -> np.ndarray:
    """Camera-to-world (N, 4, 4), on another line than the mapping video's."""
    progress = np.linspace(0, 1, TRACKED_FRAMES)
    along = LENGTH * (0.05 + 0.9 * progress)
    sideways = -0.6 * np.sin(2 * np.pi * progress)
    yaw = 40 + 10 * np.sin(2 * np.pi * progress)
    return np.array([camera_pose(*place) for place in zip(along, sideways, yaw, strict=True)])


def _covered() -> np.ndarray:
    progress = np.arange(TRACKED_FRAMES) / TRACKED_FRAMES
    return (COVERED[0] <= progress) & (progress < COVERED[1])
