"""A run of `predict` as a file for Rerun: the map, each path with its ellipsoids, and each photo's picture."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy import stats
from scipy.spatial.transform import Rotation

from vision_uq.data.spacing import evenly_spaced
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.io.bag_path import CameraPath
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.uncertainty.calibration import ELLIPSOID_LEVEL
from vision_uq.runtime.errors import needing_extra
from vision_uq.runtime.files import replacing

MOST_POINTS = 200_000
MOST_ELLIPSOIDS = 60
# Rerun holds float32, so a map that lies farther from the origin than this is shifted there, by a round number.
FARTHEST = 1000.0
# As a share of the scene's size.
FRUSTUM_LENGTH = 0.15
TRUSTED = (40, 200, 90)
UNTRUSTED = (240, 90, 40)
GREY = (170, 170, 170)
_UP_NAMES = ("RIGHT_HAND_X_{}", "RIGHT_HAND_Y_{}", "RIGHT_HAND_Z_{}")


def require_rerun() -> Any:
    with needing_extra("view", "view=true"):
        import rerun
    return rerun


class Viewer:
    """It logs into one recording. Frames follow each other on the timeline `frame`, and each has its `time` too."""

    def __init__(self, recording: Any, model: Relocaliser) -> None:
        self._rerun = require_rerun()
        self._recording = recording
        self._model = model
        self._frames = 0
        centre = np.array(model.description.scene.origin)[:3, 3]
        self._origin = FARTHEST * np.trunc(centre / FARTHEST)

    def log_map(self, up: np.ndarray) -> None:
        rerun = self._rerun
        axis = int(np.abs(up).argmax())
        coordinates = getattr(rerun.ViewCoordinates, _UP_NAMES[axis].format("UP" if up[axis] > 0 else "DOWN"))
        self._recording.log("world", coordinates, static=True)
        estimator = self._model.estimator
        clouds = {"map": estimator.map_points(MOST_POINTS), "views": estimator.references.poses.numpy()[:, :3, 3]}
        for (name, points), radius in zip(clouds.items(), (1, 3), strict=True):
            cloud = rerun.Points3D(points - self._origin, colors=GREY, radii=rerun.Radius.ui_points(radius))
            self._recording.log(f"world/{name}", cloud, static=True)
        if self._origin.any():
            note = rerun.TextDocument(f"The origin of this view is at {self._origin.tolist()} in the model's frame.")
            self._recording.log("origin", note, static=True)

    def log_path(self, name: str, path: CameraPath, is_joined: bool) -> None:
        """The whole path, with ellipsoids around some of its poses."""
        centres = path.poses[:, :3, 3] - self._origin
        parts = {
            "poses": self._rerun.Points3D(centres, colors=_colours(path.trusted)),
            "ellipsoids": self._ellipsoids(path, evenly_spaced(len(centres), MOST_ELLIPSOIDS)),
        }
        if is_joined:
            parts["line"] = self._rerun.LineStrips3D([centres], colors=GREY)
        for part, drawn in parts.items():
            self._recording.log(["world", "paths", name, part], drawn, static=True)

    def log_frames(self, path: CameraPath, times: Iterable[float], pictures: Iterable[np.ndarray | None]) -> None:
        """Each frame's RGB picture, and its camera if the path has a pose at its time."""
        rerun = self._rerun
        log = self._recording.log
        indices = {time: index for index, time in enumerate(path.times.tolist())}
        camera = self._model.description.camera or Camera.centred(640, 480, 500)
        length = FRUSTUM_LENGTH * self._model.description.scene.radius
        frustum = rerun.Pinhole(
            image_from_camera=camera.matrix, width=camera.width, height=camera.height, image_plane_distance=length
        )
        for time, picture in zip(times, pictures, strict=False):
            self._recording.set_time("frame", sequence=self._frames)
            self._recording.set_time("time", duration=time)
            self._frames += 1
            if picture is not None:
                jpeg = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
                log("matches", rerun.EncodedImage(contents=jpeg.tobytes(), media_type="image/jpeg"))
            if (index := indices.get(time)) is None:
                log("world/now", rerun.Clear(recursive=True))
                continue
            pose = path.poses[index]
            log("world/now/camera", rerun.Transform3D(translation=pose[:3, 3] - self._origin, mat3x3=pose[:3, :3]))
            log("world/now/camera/image", frustum)
            log("world/now/ellipsoid", self._ellipsoids(path, np.array([index])))

    def _ellipsoids(self, path: CameraPath, indices: np.ndarray) -> Any:
        variances, axes = np.linalg.eigh(path.covariances[indices, :3, :3])
        axes *= np.linalg.det(axes)[:, None, None]  # a mirrored set of axes is no rotation
        return self._rerun.Ellipsoids3D(
            centers=path.poses[indices, :3, 3] - self._origin,
            half_sizes=np.sqrt(stats.chi2.ppf(ELLIPSOID_LEVEL, 3) * variances.clip(min=0)),
            quaternions=Rotation.from_matrix(axes).as_quat(),
            colors=_colours(path.trusted[indices]),
        )


@contextmanager
def viewing(file: Path, model: Relocaliser) -> Iterator[Viewer]:
    """The file appears once the block succeeds."""
    rerun = require_rerun()
    from rerun import blueprint

    layout = blueprint.Horizontal(blueprint.Spatial3DView(origin="world"), blueprint.Spatial2DView(origin="matches"))
    with replacing(file) as temporary:
        recording = rerun.RecordingStream("vision-uq")
        recording.save(temporary, default_blueprint=blueprint.Blueprint(layout, auto_views=True))
        try:
            yield Viewer(recording, model)
        finally:
            recording.flush()
            recording.disconnect()


def _colours(trusted: np.ndarray) -> np.ndarray:
    return np.where(trusted[:, None], TRUSTED, UNTRUSTED).astype(np.uint8)
