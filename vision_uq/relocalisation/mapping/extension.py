"""Poses in a map's own frame for new photos: finding them, and checking those that come with the photos.

Structure from motion starts from the map's views that look like the new photos, at their own poses, and adds the photos
to those. Localising each photo instead would reach no farther than the map does.
"""

from copy import copy
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from vision_uq.data.dataset import Dataset
from vision_uq.geometry.poses import pose_offsets
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.geometric.estimator import GeometricEstimator
from vision_uq.relocalisation.mapping.matching import PhotoReader, link_photos
from vision_uq.relocalisation.mapping.pairs import vlad
from vision_uq.relocalisation.mapping.reconstruction import reconstruct
from vision_uq.relocalisation.mapping.records import Piece, UnposedPhoto, moved, poses_of
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.results import Localisation
from vision_uq.relocalisation.uncertainty.map_error import (
    SIMILARITY_SIZE,
    MapError,
    places_of,
    similarity_derivatives,
    spread_out,
)
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.progress import track

# The most of the map's views that take part, and how many each new photo proposes.
MOST_ANCHORS = 80
PROPOSED = 60
# A given pose agrees with the map if it is within this many standard deviations of where the map puts its photo, or
# within this share of the tolerance.
AGREEING_STDS = 4
AGREEING_TOLERANCE = 0.2
# It never agrees if it is beyond this share of the scene's size, or these degrees.
FAR_SHARE = 0.15
FAR_DEGREES = 10
# The check of given poses ends at this many trusted photos, of which this share may disagree.
CHECKED_PHOTOS = 24
MOST_DISAGREEING = 0.25
# No file has such a name.
_ANCHOR_NAME = "/view/{}"


def place_in_map(estimator: GeometricEstimator, reader: PhotoReader, seed: int) -> Piece:
    """Those of the photos that connect with the estimator's map, in its world frame, with their errors against it."""
    photos = reader.read_all()
    anchors = {_ANCHOR_NAME.format(view): view for view in _choose_anchors(estimator, photos)}
    keypoints = {name: estimator.view_keypoints(view) for name, view in anchors.items()}
    every = [*(UnposedPhoto(name, own, own.camera, exact=True) for name, own in keypoints.items()), *photos]
    known = estimator.references.poses.numpy()[list(anchors.values())]
    centred = known.copy()  # coordinates far from the origin would spoil the adjustment
    centred[:, :3, 3] -= known[:, :3, 3].mean(axis=0)
    every, matches = link_photos(every, reader, estimator.features.matcher)
    pieces = reconstruct(every, matches, seed, dict(zip(anchors, centred, strict=True)))
    if not pieces:
        return {}
    piece = pieces[0]
    placed_anchors = poses_of({name: piece[name] for name in anchors if name in piece})
    to_world = Similarity.between_poses(placed_anchors, known[[name in piece for name in anchors]])
    return moved({name: placed for name, placed in piece.items() if name not in anchors}, to_world)


def _choose_anchors(estimator: GeometricEstimator, photos: list[UnposedPhoto]) -> list[int]:
    """Views that look like the photos, as far apart as can be: a long baseline fixes the scale."""
    kept = estimator.references.kept.numpy()
    views = [estimator.map.view(view).descriptors for view in kept]
    vectors = vlad([*views, *(photo.keypoints.descriptors for photo in photos)])
    proposed = kept[np.unique(np.argsort(-vectors[len(views) :] @ vectors[: len(views)].T)[:, :PROPOSED])]
    places = places_of(estimator.references.poses.numpy()[proposed], estimator.scene_size)
    return sorted(proposed[spread_out(places, MOST_ANCHORS)].tolist())


def extended_error(model: Relocaliser, poses: np.ndarray, covariances: np.ndarray) -> MapError:
    """The map's error, with new views whose poses (N, 4, 4) have these covariances (N, 6, 6) against the map.

    Each also takes on the bending at the map's nearest view. A turn there moves it more, the farther away it is.
    """
    earlier = model.estimator.references.poses.numpy()
    error = model.description.map_error
    if error is None:  # the given poses define the frame
        nothing = np.zeros((SIMILARITY_SIZE, SIMILARITY_SIZE))
        error = MapError.of_whole(earlier[0, :3, 3], nothing, model.estimator.scene_size or 0.0)
        error = error.with_views(earlier, np.zeros((len(earlier), 6, 6)))
    nearest = earlier[KDTree(earlier[:, :3, 3]).query(poses[:, :3, 3])[1]]
    levers = similarity_derivatives(poses[:, :3, 3] - nearest[:, :3, 3])[..., :6]
    return error.with_views(poses, covariances + levers @ error.bending_at(nearest) @ levers.swapaxes(1, 2))


def check_given_poses(model: Relocaliser, frames: Dataset) -> np.ndarray:
    """It is an error unless the map localises the posed photos that it knows near their given poses.

    Returns:
        The covariance (6, 6) of the small offset from the map that they may still share.
    """
    # The new views must fit the map's views as those are, however far all of them are from the world.
    model = copy(model)
    model.description = replace(model.description, map_error=None)
    # The order spreads the first photos that are checked over the whole capture.
    stride = 1 + len(frames) // CHECKED_PHOTOS
    results: dict[int, Localisation] = {}
    for row in track(sorted(range(len(frames)), key=lambda row: row % stride), "Checking the poses"):
        sample = frames[row]
        if (result := model.predict(sample.image, camera=sample.camera)).localised:
            results[row] = result
        if sum(result.trusted for result in results.values()) == CHECKED_PHOTOS:
            break
    trusted = {row: result for row, result in results.items() if result.trusted}
    rows = list(trusted or results)
    found = np.reshape([results[row].camera_to_world for row in rows], (-1, 4, 4))
    offsets = pose_offsets(torch.from_numpy(frames.poses[rows]), torch.from_numpy(found)).numpy()
    errors = np.linalg.norm(offsets.reshape(-1, 2, 3), axis=2)
    agrees = (errors <= np.reshape([_agreeing_errors(model, results[row]) for row in rows], (-1, 2))).all(axis=1)
    if not (trusted or agrees.any()):
        raise DataError(
            f"The map recognises no photo of {frames.root} near its pose, so nothing confirms that the poses are in "
            "its world frame. Include some that show the mapped place. If you know that they are, add "
            "check_poses=false."
        )
    if trusted and (~agrees).mean() > MOST_DISAGREEING:
        distance, angle = np.median(errors[~agrees], axis=0)
        raise DataError(
            f"The poses in {frames.root} are not in the map's world frame: it places {(~agrees).sum()} of {len(rows)} "
            f"photos, such as {frames.frames[rows[agrees.argmin()]].name}, about {distance:.2f} {model.units} and "
            f"{np.degrees(angle):.1f} degrees away. Add use_poses=false to find their poses anew."
        )
    shared = np.median(offsets[agrees], axis=0)
    return np.diag(np.repeat(np.square(shared).reshape(2, 3).mean(axis=1), 3))


def _agreeing_errors(model: Relocaliser, result: Localisation) -> np.ndarray:
    """The distance, and the angle in radians, by which a given pose may differ from the result."""
    far = np.array([FAR_SHARE * (model.estimator.scene_size or 0.0), np.radians(FAR_DEGREES)])
    if not (model.description.calibration and model.tolerance):
        return far
    stds = np.sqrt(np.diag(result.covariance).reshape(2, 3).sum(axis=1))
    tolerance = np.array([model.tolerance[0], np.radians(model.tolerance[1])])
    return np.minimum(far, np.maximum(AGREEING_STDS * stds, AGREEING_TOLERANCE * tolerance))
