"""COLMAP's geometric verification and incremental mapper, on our keypoints and matches.

This is a program that `reconstruction` starts. Nothing imports it, and it imports no torch.
"""

import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from vision_uq.geometry.cameras import FISHEYE, Camera
from vision_uq.relocalisation.mapping.records import (
    LEAST_PHOTOS,
    PLACING,
    RESULT,
    VERIFYING,
    PairMatches,
    Piece,
    PosedCamera,
    UnposedPhoto,
)

# With so many photos to a camera, its principal point is estimated too.
PHOTOS_FOR_CENTRE = 20
# A piece whose points are seen under a smaller median angle, in degrees, has no depth: the camera turned on the spot.
LEAST_PARALLAX = 2.0
# A scene that is mostly one wall fits two motions of the first pair of photos. Only a tight limit tells them apart.
START_PIXELS = 1.0


def main() -> None:
    """Read a job from standard input, and send messages to standard output."""
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever COLMAP prints must not mix with the messages
    pycolmap.logging.logtostderr = True
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)

    def send(kind: str, content: object = None) -> None:
        pickle.dump((kind, content), channel)
        channel.flush()

    photos, matches, seed, known, scratch = pickle.load(sys.stdin.buffer)
    write_database(scratch / "matches.db", photos, matches, seed, partial(send, VERIFYING))
    send(RESULT, place_photos(scratch / "matches.db", photos, seed, known, partial(send, PLACING)))


def write_database(
    path: Path, photos: Sequence[UnposedPhoto], matches: PairMatches, seed: int, advance: Callable[[], None]
) -> None:
    """A COLMAP database, of the pairs that pass geometric verification."""
    options = pycolmap.TwoViewGeometryOptions(detect_watermark=False)
    options.ransac.random_seed = seed
    options.ransac.max_num_trials = 1000
    kinds = list(dict.fromkeys((photo.camera, photo.exact) for photo in photos))
    cameras = [_colmap_camera(photo, 1 + kinds.index((photo.camera, photo.exact))) for photo in photos]
    pixels = [photo.keypoints.fractions * (x.width, x.height) for photo, x in zip(photos, cameras, strict=True)]

    def verify(pair: tuple[int, int]) -> Any:
        a, b = pair
        return pycolmap.estimate_two_view_geometry(cameras[a], pixels[a], cameras[b], pixels[b], matches[pair], options)

    with pycolmap.Database.open(path) as database, ThreadPoolExecutor(2) as pool:
        for camera in {camera.camera_id: camera for camera in cameras}.values():
            database.write_camera(camera, use_camera_id=True)
        for number, (photo, camera, points) in enumerate(zip(photos, cameras, pixels, strict=True), start=1):
            database.write_image(pycolmap.Image(photo.name, camera_id=camera.camera_id, image_id=number), True)
            database.write_keypoints(number, points.astype(np.float32))
        for (a, b), geometry in zip(matches, pool.map(verify, matches), strict=True):
            if len(geometry.inlier_matches):
                database.write_two_view_geometry(a + 1, b + 1, geometry)
            advance()


def place_photos(
    path: Path, photos: Sequence[UnposedPhoto], seed: int, known: Mapping[str, np.ndarray], advance: Callable[[], None]
) -> list[Piece]:
    """The pieces of the database at `path`, as `reconstruct` describes them."""
    by_name = {photo.name: photo for photo in photos}
    folder = path.parent
    options = pycolmap.IncrementalPipelineOptions(min_model_size=LEAST_PHOTOS, extract_colors=False, random_seed=seed)
    # Adjusting the whole less often than COLMAP would takes a fraction of the time.
    options.mergedict({"ba_global_frames_ratio": 1.4, "ba_global_points_ratio": 1.4, "init_num_trials": 30})
    options.mergedict({"ba_global_max_refinements": 2, "ba_global_max_num_iterations": 30})
    options.mergedict({"ba_local_max_refinements": 1, "ba_local_max_num_iterations": 10})
    options.mapper.init_max_error = START_PIXELS
    with pycolmap.Database.open(path) as database:
        options.constant_cameras = {x.camera_id for x in database.read_all_images() if by_name[x.name].exact}
        start = _without_points(database, known)
    if known:
        pycolmap.triangulate_points(start, path, folder, folder, options=options)
        options.mergedict({"multiple_models": False, "fix_existing_frames": True})
    models = pycolmap.incremental_mapping(path, folder, folder, options, folder if known else "", lambda: None, advance)
    for model in () if known else models.values():
        _final_adjustment(model, options.constant_cameras)
    pieces = [_as_piece(model, by_name) for model in models.values() if _parallax(model) > LEAST_PARALLAX]
    kept: list[Piece] = []
    for piece in sorted(pieces, key=len, reverse=True):  # COLMAP may place a photo in several
        if len(set(piece).difference(*kept)) >= LEAST_PHOTOS:
            kept.append(piece)
    return kept


def _without_points(database: Any, poses: Mapping[str, np.ndarray]) -> Any:
    """A reconstruction of the database's images that have these camera-to-world poses."""
    model = pycolmap.Reconstruction()
    for camera in database.read_all_cameras():
        model.add_camera_with_trivial_rig(camera)
    for image in (image for image in database.read_all_images() if image.name in poses):
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.linalg.inv(poses[image.name])[:3]))
    return model


def _colmap_camera(photo: UnposedPhoto, number: int) -> Any:
    """At the size that the keypoints were found at. COLMAP counts pixels from the corner, not from the first centre."""
    own = photo.keypoints.camera
    centre = [own.cx + 0.5, own.cy + 0.5]
    distortion = [*own.distortion, *[0] * 8]
    if own.model == FISHEYE:
        model, params = "OPENCV_FISHEYE", [own.fx, own.fy, *centre, *distortion[:4]]
    elif photo.exact:
        model, params = "FULL_OPENCV", [own.fx, own.fy, *centre, *distortion[:8]]
    else:
        model, params = "SIMPLE_RADIAL", [own.fx, *centre, distortion[0]]
    camera = pycolmap.Camera(model=model, params=params, camera_id=number, width=own.width, height=own.height)
    camera.has_prior_focal_length = not photo.guessed
    return camera


def _final_adjustment(model: Any, exact_cameras: set[int]) -> None:
    """A robust bundle adjustment of all poses, points and cameras that are not exact.

    It drops the points that only two photos see. Two photos cannot expose a wrong match along an epipolar line, such as
    one window of a row for the next, and many of those drag a camera away.
    """
    for number in [x for x in model.point3D_ids() if model.point3D(x).track.length() < 3]:
        model.delete_point3D(number)
    options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    options.refine_principal_point = model.num_reg_images() >= PHOTOS_FOR_CENTRE * model.num_cameras()
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = 0.5
    options.ceres.solver_options.max_num_iterations = 30
    config = pycolmap.BundleAdjustmentConfig()
    for number in model.reg_image_ids():
        config.add_image(number)
    for number in exact_cameras:
        config.set_constant_cam_intrinsics(number)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()


def _as_piece(model: Any, photos: dict[str, UnposedPhoto]) -> Piece:
    piece = {}
    for image in (image for image in model.images.values() if image.has_pose):
        camera = photos[image.name].camera
        if not photos[image.name].exact:
            focal, x, y, k1 = image.camera.params.tolist()
            found = Camera(image.camera.width, image.camera.height, focal, focal, x - 0.5, y - 0.5, (k1, 0, 0, 0))
            camera = found.resized(camera.width, camera.height)
        piece[image.name] = PosedCamera([*image.cam_from_world().inverse().matrix().tolist(), [0, 0, 0, 1]], camera)
    return {name: piece[name] for name in photos if name in piece}


def _parallax(model: Any) -> float:
    """The median, over some points, of the widest angle in degrees between the rays that see each."""
    centres = {number: x.projection_center() for number, x in model.images.items() if x.has_pose}
    cosines = []
    for number in list(model.point3D_ids())[:: 1 + model.num_points3D() // 500]:
        point = model.point3D(number)
        rays = np.array([centres[element.image_id] - point.xyz for element in point.track.elements])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        cosines.append((rays @ rays.T).min())
    return float(np.degrees(np.arccos(np.median(cosines).clip(-1, 1)))) if cosines else 0.0


if __name__ == "__main__":
    main()
