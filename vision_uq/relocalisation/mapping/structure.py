"""Structure from motion: our keypoints and matches, and COLMAP's verification and incremental mapper."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vision_uq.data.exif import read_exif
from vision_uq.data.images import AS_STORED, read_image
from vision_uq.data.tones import Tones
from vision_uq.geometry.cameras import Camera
from vision_uq.relocalisation.features.keypoints import Keypoints, find_keypoints, match
from vision_uq.relocalisation.intrinsics import choose_intrinsics
from vision_uq.relocalisation.mapping.pairs import FEW, choose_pairs
from vision_uq.runtime.background import in_threads
from vision_uq.runtime.errors import needing_extra
from vision_uq.runtime.files import replacing
from vision_uq.runtime.progress import Progress, track

SHORT_SIDE = 720
# A few photos lie far apart, and need more keypoints to hold together.
KEYPOINTS, KEYPOINTS_OF_FEW = 1500, 5000
# With so many photos to a camera, its principal point is estimated too.
PHOTOS_FOR_CENTRE = 20
LEAST_MATCHES, LEAST_PHOTOS = 20, 3
# Where nothing tells the focal length, it starts from this share of the long side, which is a phone's.
USUAL_FOCAL = 0.85
# A piece whose points are seen under a smaller median angle, in degrees, has no depth: the camera turned on the spot.
LEAST_PARALLAX = 2.0
# A scene that is mostly one wall fits two motions of the first pair of photos. Only a tight limit tells them apart.
START_PIXELS = 1.0


@dataclass(frozen=True, eq=False)
class Shot:
    """A photo's `keypoints`, and its `camera` at full size. Shots with one camera share it, and it may be `exact`."""

    name: str
    keypoints: Keypoints
    camera: Camera
    exact: bool = False
    guessed: bool = False


@dataclass(frozen=True)
class Placed:
    """A camera-to-world pose, as the rows of (4, 4), and the photo's intrinsics."""

    pose: list[list[float]]
    camera: Camera


# Photos that hang together, by name, in a frame and a scale of their own.
Piece = dict[str, Placed]


def require_pycolmap() -> Any:
    with needing_extra("colmap", "Making a map from photos without poses"):
        import pycolmap
    return pycolmap


def read_shots(
    folder: Path, names: Sequence[str], given: Camera | None, known: Camera | None = None, tones: Tones = AS_STORED
) -> list[Shot]:
    """`given` is the photos' exact camera, and `known` a likely one."""

    def read(name: str) -> Shot:
        image, exif = read_image(folder / name, tones), read_exif(folder / name)
        height, width = image.shape[:2]
        intrinsics = choose_intrinsics(width, height, given, exif, known)
        focal = exif.focal * float(np.hypot(width, height)) if exif.focal else USUAL_FOCAL * max(width, height)
        likely = None if intrinsics.guessed else intrinsics.camera
        camera = likely.resized(width, height) if likely else Camera.centred(width, height, focal)
        keypoints = find_keypoints(image, camera, SHORT_SIDE, KEYPOINTS_OF_FEW if len(names) <= FEW else KEYPOINTS)
        return Shot(name, keypoints, camera, exact=bool(given), guessed=not (likely or exif.focal))

    found = in_threads(read, names, pixels=lambda _, shot: shot.camera.width * shot.camera.height)
    return list(track(found, "Finding keypoints", len(names)))


def write_matches(path: Path, shots: Sequence[Shot], seed: int) -> None:
    """A COLMAP database, of the pairs that pass geometric verification."""
    colmap = require_pycolmap()
    options = colmap.TwoViewGeometryOptions(detect_watermark=False)
    options.ransac.random_seed, options.ransac.max_num_trials = seed, 1000
    kinds = list(dict.fromkeys((shot.camera, shot.exact) for shot in shots))
    cameras = [_colmap_camera(shot, 1 + kinds.index((shot.camera, shot.exact))) for shot in shots]
    pixels = [shot.keypoints.places * (x.width, x.height) for shot, x in zip(shots, cameras, strict=True)]

    def verified(pair: tuple[int, int]) -> tuple[tuple[int, int], Any]:
        a, b = pair
        matches = np.stack(match(shots[a].keypoints.descriptors, shots[b].keypoints.descriptors), axis=1)
        if len(matches) < LEAST_MATCHES:
            return pair, None
        ends = (cameras[a], pixels[a], cameras[b], pixels[b])
        return pair, colmap.estimate_two_view_geometry(*ends, matches.astype(np.uint32), options)

    pairs = choose_pairs([shot.keypoints.descriptors for shot in shots])
    with _quiet(), replacing(path) as temporary, colmap.Database.open(temporary) as database:
        for camera in {camera.camera_id: camera for camera in cameras}.values():
            database.write_camera(camera, use_camera_id=True)
        for number, (shot, camera, points) in enumerate(zip(shots, cameras, pixels, strict=True), start=1):
            database.write_image(colmap.Image(shot.name, camera_id=camera.camera_id, image_id=number), True)
            database.write_keypoints(number, points.astype(np.float32))
        for (a, b), geometry in track(in_threads(verified, pairs, threads=2), "Matching", len(pairs)):
            if geometry and len(geometry.inlier_matches):
                database.write_two_view_geometry(a + 1, b + 1, geometry)


def reconstruct(
    path: Path, shots: Sequence[Shot], seed: int, known: Mapping[str, np.ndarray] | None = None
) -> list[Piece]:
    """The pieces that the database at `path` falls into, largest first.

    With `known` camera-to-world poses of some shots, there is one piece, which grows from those and does not bend them.
    Its frame may differ from theirs by a similarity.
    """
    colmap, by_name = require_pycolmap(), {shot.name: shot for shot in shots}
    options = colmap.IncrementalPipelineOptions(min_model_size=LEAST_PHOTOS, extract_colors=False, random_seed=seed)
    # Adjusting the whole less often than COLMAP would takes a fraction of the time.
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
    options.ba_global_max_refinements, options.ba_global_max_num_iterations = 2, 30
    options.ba_local_max_refinements, options.ba_local_max_num_iterations, options.init_num_trials = 1, 10, 30
    options.mapper.init_max_error = START_PIXELS
    unplaced = len(shots) - len(known or ())
    with _quiet(), tempfile.TemporaryDirectory() as folder, Progress("Placing photos", unplaced) as progress:
        shutil.copyfile(path, copy := Path(folder, "matches.db"))  # COLMAP writes to it
        with colmap.Database.open(copy) as database:
            options.constant_cameras = {x.camera_id for x in database.read_all_images() if by_name[x.name].exact}
            posed = _posed(database, known or {})
        if known:
            colmap.triangulate_points(posed, copy, folder, folder, options=options)
            options.multiple_models, options.fix_existing_frames = False, True
        found = colmap.incremental_mapping(
            copy, folder, folder, options, folder if known else "", None, progress.advance
        )
        for piece in () if known else found.values():
            _polish(piece, options.constant_cameras)
    pieces = [_as_piece(piece, by_name) for piece in found.values() if _parallax(piece) > LEAST_PARALLAX]
    kept: list[Piece] = []
    for piece in sorted(pieces, key=len, reverse=True):  # COLMAP may place a photo in several
        if len(set(piece).difference(*kept)) >= LEAST_PHOTOS:
            kept.append(piece)
    return kept


def _posed(database: Any, poses: Mapping[str, np.ndarray]) -> Any:
    """A reconstruction without points, of the database's images that have these camera-to-world poses."""
    colmap = require_pycolmap()
    reconstruction = colmap.Reconstruction()
    for camera in database.read_all_cameras():
        reconstruction.add_camera_with_trivial_rig(camera)
    for image in (image for image in database.read_all_images() if image.name in poses):
        reconstruction.add_image_with_trivial_frame(image, colmap.Rigid3d(np.linalg.inv(poses[image.name])[:3]))
    return reconstruction


def _colmap_camera(shot: Shot, number: int) -> Any:
    """At the size that the keypoints were found at. COLMAP counts pixels from the corner, not from the first centre."""
    camera = shot.keypoints.camera
    model, params = "SIMPLE_RADIAL", [camera.fx, camera.cx + 0.5, camera.cy + 0.5, (*camera.distortion, 0)[0]]
    if shot.exact:
        model, params = "FULL_OPENCV", [camera.fx, camera.fy, *params[1:3], *(*camera.distortion, *[0] * 8)[:8]]
    size = {"width": camera.width, "height": camera.height}
    made = require_pycolmap().Camera(model=model, params=params, camera_id=number, **size)
    made.has_prior_focal_length = not shot.guessed
    return made


def _polish(reconstruction: Any, exact_cameras: set[int]) -> None:
    """A last, robust adjustment of all poses, points and other cameras.

    It drops the points that only two photos see. Two photos cannot expose a wrong match along an epipolar line, such as
    one window of a row for the next, and many of those drag a camera away.
    """
    colmap = require_pycolmap()
    for number in [x for x in reconstruction.point3D_ids() if reconstruction.point3D(x).track.length() < 3]:
        reconstruction.delete_point3D(number)
    options = colmap.BundleAdjustmentOptions(print_summary=False)
    options.refine_principal_point = reconstruction.num_reg_images() >= PHOTOS_FOR_CENTRE * reconstruction.num_cameras()
    options.ceres.loss_function_type, options.ceres.loss_function_scale = colmap.LossFunctionType.CAUCHY, 0.5
    options.ceres.solver_options.max_num_iterations = 30
    config = colmap.BundleAdjustmentConfig()
    for number in reconstruction.reg_image_ids():
        config.add_image(number)
    for number in exact_cameras:
        config.set_constant_cam_intrinsics(number)
    config.fix_gauge(colmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    colmap.create_default_bundle_adjuster(options, config, reconstruction).solve()


def _as_piece(reconstruction: Any, shots: dict[str, Shot]) -> Piece:
    piece = {}
    for image in (image for image in reconstruction.images.values() if image.has_pose):
        camera = (shot := shots[image.name]).camera
        if not shot.exact:
            focal, x, y, bend = image.camera.params.tolist()
            found = Camera(image.camera.width, image.camera.height, focal, focal, x - 0.5, y - 0.5, (bend, 0, 0, 0))
            camera = found.resized(camera.width, camera.height)
        piece[image.name] = Placed([*image.cam_from_world().inverse().matrix().tolist(), [0, 0, 0, 1]], camera)
    return {name: piece[name] for name in shots if name in piece}


def _parallax(reconstruction: Any) -> float:
    """The median, over some points, of the widest angle in degrees between the rays that see each."""
    centres = {number: x.projection_center() for number, x in reconstruction.images.items() if x.has_pose}
    cosines = []
    for number in list(reconstruction.point3D_ids())[:: 1 + reconstruction.num_points3D() // 500]:
        point = reconstruction.point3D(number)
        rays = np.array([centres[element.image_id] - point.xyz for element in point.track.elements])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        cosines.append((rays @ rays.T).min())
    return float(np.degrees(np.arccos(np.median(cosines).clip(-1, 1)))) if cosines else 0.0


@contextmanager
def _quiet() -> Iterator[None]:
    """COLMAP's log is about its own workings."""
    log = require_pycolmap().logging
    level, log.minloglevel = log.minloglevel, log.FATAL
    try:
        yield
    finally:
        log.minloglevel = level
