"""COLMAP's incremental mapper and bundle adjustment, on our keypoints and matches.

Only `colmap_process` imports this, so that pycolmap never meets torch.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

from vision_uq.data.spacing import evenly_spaced
from vision_uq.geometry.cameras import FISHEYE, Camera
from vision_uq.relocalisation.mapping.bundle import Bundle
from vision_uq.relocalisation.mapping.drift import ROBUST_PIXELS, Unknowns
from vision_uq.relocalisation.mapping.records import FEW_PHOTOS, LEAST_PHOTOS, PairMatches, UnposedPhoto
from vision_uq.relocalisation.mapping.verification import LEAST_INLIERS

# A scene that is mostly one wall fits two motions of the first pair of photos. Only a tight limit tells them apart.
START_PIXELS = 1.0
# Fewer points hardly fix a pose.
LEAST_POINTS = 6
# COLMAP begins a model at two photos that stand far apart sideways, and a walk straight ahead may have none. So the
# photos that are in no model of this size are tried again, from any two whose points have this parallax, in degrees.
FIRM_PHOTOS = 10
AHEAD_PARALLAX = 4.0
# For `FEW_PHOTOS`, this many starts are tried beside the one that COLMAP chooses.
OTHER_STARTS = 3
# As an image number, this lets COLMAP choose.
_ANY_PHOTO = -1


def write_database(path: Path, photos: Sequence[UnposedPhoto], inliers: PairMatches) -> None:
    """A new COLMAP database of the verified matches. Its images are numbered from 1."""
    kinds = list(dict.fromkeys((photo.camera, photo.exact) for photo in photos))
    cameras = [_colmap_camera(photo, 1 + kinds.index((photo.camera, photo.exact))) for photo in photos]
    path.unlink(missing_ok=True)
    with pycolmap.Database.open(path) as database:
        for camera in {camera.camera_id: camera for camera in cameras}.values():
            database.write_camera(camera, use_camera_id=True)
        for number, (photo, camera) in enumerate(zip(photos, cameras, strict=True), start=1):
            pixels = photo.keypoints.fractions * (camera.width, camera.height)
            database.write_image(pycolmap.Image(photo.name, camera_id=camera.camera_id, image_id=number), True)
            database.write_keypoints(number, pixels.astype(np.float32))
        for (first, second), matches in inliers.items():
            geometry = pycolmap.TwoViewGeometry(
                config=pycolmap.TwoViewGeometryConfiguration.UNCALIBRATED, inlier_matches=matches
            )
            database.write_two_view_geometry(first + 1, second + 1, geometry)


def place_photos(
    path: Path, photos: Sequence[UnposedPhoto], seed: int, known: Mapping[int, np.ndarray], advance: Callable[[], None]
) -> list[Any]:
    """COLMAP's models of the database at `path`. With `known` camera-to-world poses, one model grows from those."""
    if known or len(photos) > FEW_PHOTOS:
        return _placed_from(_ANY_PHOTO, path, photos, seed, known, advance)
    starts = [_ANY_PHOTO, *(1 + evenly_spaced(len(photos), OTHER_STARTS)).tolist()]
    attempts = (_placed_from(start, path, photos, seed, known, advance) for start in starts)
    return max(attempts, key=_support)


def _support(models: Sequence[Any]) -> float:
    """How many keypoints the models explain. Each counts for less the farther its point projects from it."""
    by_photo: dict[int, float] = {}
    for model in models:
        fits = {number: 1 / (1 + (point.error / START_PIXELS) ** 2) for number, point in model.points3D.items()}
        for number in model.reg_image_ids():
            own = sum(fits[keypoint.point3D_id] for keypoint in model.image(number).get_observation_points2D())
            # A photo that is in several models counts once.
            by_photo[number] = max(own, by_photo.get(number, 0.0))
    return sum(by_photo.values())


def _placed_from(
    start: int,
    path: Path,
    photos: Sequence[UnposedPhoto],
    seed: int,
    known: Mapping[int, np.ndarray],
    advance: Callable[[], None],
) -> list[Any]:
    """The models that grow from the image with the number `start`."""
    folder = path.parent
    options = pycolmap.IncrementalPipelineOptions(min_model_size=LEAST_PHOTOS, extract_colors=False, random_seed=seed)
    # Adjusting the whole less often than COLMAP would takes a fraction of the time.
    options.mergedict({"ba_global_frames_ratio": 1.4, "ba_global_points_ratio": 1.4, "init_num_trials": 30})
    options.mergedict({"ba_global_max_refinements": 2, "ba_global_max_num_iterations": 30})
    options.mergedict({"ba_local_max_refinements": 1, "ba_local_max_num_iterations": 10})
    # Placing a photo that sees no triangulated point is slow, and any wall that looks alike will do for it.
    options.structure_less_registration_fallback = False
    options.init_image_id1 = start
    options.mapper.init_max_error = START_PIXELS
    # Half of COLMAP's default, which a bare corridor does not reach.
    options.mapper.abs_pose_min_num_inliers = LEAST_INLIERS
    with pycolmap.Database.open(path) as database:
        options.constant_cameras = {x.camera_id for x in database.read_all_images() if photos[x.image_id - 1].exact}
        seeded = _without_points(database, known)
    if known:
        pycolmap.triangulate_points(seeded, path, folder, folder, options=options)
        options.mergedict({"multiple_models": False, "fix_existing_frames": True})

    def place() -> list[Any]:
        start_from = folder if known else ""
        found = pycolmap.incremental_mapping(path, folder, folder, options, start_from, lambda: None, advance)
        return list(found.values())

    models = place()
    if known or start != _ANY_PHOTO or len(photos) - len(_placed(models)) < LEAST_PHOTOS:
        return models
    firm = [model for model in models if model.num_reg_images() >= FIRM_PHOTOS]
    options.image_names = [photos[number].name for number in sorted(set(range(len(photos))) - _placed(firm))]
    options.mapper.mergedict({"init_min_tri_angle": AHEAD_PARALLAX, "init_max_forward_motion": 1.0})
    return max(models, [*firm, *place()], key=lambda found: len(_placed(found)))


def _placed(models: Sequence[Any]) -> set[int]:
    """The indices of the photos that are in any of COLMAP's models."""
    return {number - 1 for model in models for number in model.reg_image_ids()}


def only(model: Any, photos: Collection[int]) -> Any:
    """A copy of the model with these photos alone."""
    part = pycolmap.Reconstruction(model)
    for number in model.reg_image_ids():
        if number - 1 not in photos:
            part.deregister_frame(model.image(number).frame_id)
    return part


def drop_weak_points(model: Any, known: Collection[int]) -> None:
    """Drop the points that only two photos see, and the photos that this leaves with too few, but for `known` ones.

    Two photos cannot expose a wrong match along an epipolar line, such as one window of a row for the next, and many of
    those drag a camera away.
    """
    for number in [x for x in model.point3D_ids() if model.point3D(x).track.length() < 3]:
        model.delete_point3D(number)
    for number in list(model.reg_image_ids()):
        if model.image(number).num_points3D < LEAST_POINTS and number - 1 not in known:
            model.deregister_frame(model.image(number).frame_id)


def adjust(model: Any, unknowns: Unknowns) -> None:
    """A robust bundle adjustment."""
    options = pycolmap.BundleAdjustmentOptions(print_summary=False, refine_principal_point=unknowns.with_centre)
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = ROBUST_PIXELS
    options.ceres.solver_options.max_num_iterations = 30
    config = pycolmap.BundleAdjustmentConfig()
    for number in model.reg_image_ids():
        image = model.image(number)
        config.add_image(number)
        if number - 1 in unknowns.exact:
            config.set_constant_cam_intrinsics(image.camera_id)
        if number - 1 in unknowns.fixed:
            config.set_constant_rig_from_world_pose(image.frame_id)
    if not unknowns.fixed:
        config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()


def as_bundle(model: Any, photos: Sequence[UnposedPhoto]) -> Bundle:
    numbers = sorted(model.reg_image_ids())
    rows = {number: row for row, number in enumerate(model.point3D_ids())}
    points = np.array([model.point3D(number).xyz for number in rows]).reshape(-1, 3)
    poses = np.tile(np.eye(4), (len(numbers), 1, 1))
    cameras, point_of, rays = [], [], []
    for pose, number in zip(poses, numbers, strict=True):
        image = model.image(number)
        photo = photos[number - 1]
        pose[:3] = image.cam_from_world().inverse().matrix()
        camera = photo.keypoints.camera if photo.exact else _own_camera(image.camera)
        seen = image.get_observation_points2D()
        cameras.append(camera)
        point_of.append(np.array([rows[x.point3D_id] for x in seen], int))
        rays.append(camera.rays(np.array([x.xy for x in seen]).reshape(-1, 2) - 0.5))
    view_of = np.repeat(np.arange(len(numbers)), [len(own) for own in point_of])
    return Bundle(
        np.array(numbers) - 1, poses, cameras, points, view_of, np.concatenate(point_of), np.concatenate(rays)
    )


def _without_points(database: Any, poses: Mapping[int, np.ndarray]) -> Any:
    """A reconstruction of the photos that have these camera-to-world poses."""
    model = pycolmap.Reconstruction()
    for camera in database.read_all_cameras():
        model.add_camera_with_trivial_rig(camera)
    for photo, pose in poses.items():
        model.add_image_with_trivial_frame(database.read_image(photo + 1), pycolmap.Rigid3d(np.linalg.inv(pose)[:3]))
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


def _own_camera(camera: Any) -> Camera:
    """From one that COLMAP has estimated."""
    focal, x, y, k1 = camera.params.tolist()
    return Camera(camera.width, camera.height, focal, focal, x - 0.5, y - 0.5, (k1, 0, 0, 0))
