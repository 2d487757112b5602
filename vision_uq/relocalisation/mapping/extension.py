"""Poses in a map's own frame for new photos: finding them, and checking those that come with the photos.

Structure from motion starts from the map's views that look like the new photos, at their own poses, and adds the photos
to those. Localising each photo instead would reach no farther than the map does.
"""

from collections.abc import Sequence

import numpy as np

from vision_uq.data.dataset import Dataset
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.evaluation.metrics import PoseErrors
from vision_uq.relocalisation.geometric.estimator import GeometricEstimator
from vision_uq.relocalisation.mapping.matching import match_photos
from vision_uq.relocalisation.mapping.pairs import vlad
from vision_uq.relocalisation.mapping.reconstruction import reconstruct
from vision_uq.relocalisation.mapping.records import Piece, PosedCamera, UnposedPhoto
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.progress import track

# The most of the map's views that take part, and how many each new photo proposes.
MOST_ANCHORS = 80
PROPOSED = 60
# A given pose agrees with the map if it is within this share of the scene's size, and these degrees.
AGREEING_SHARE = 0.15
AGREEING_DEGREES = 10
# The check of given poses ends when this many trusted photos disagree, and none has agreed.
MOST_DISAGREEING = 24
# No file has such a name.
_ANCHOR_NAME = "/view/{}"


def place_in_map(estimator: GeometricEstimator, photos: Sequence[UnposedPhoto], seed: int) -> Piece:
    """Those of the photos that connect with the estimator's map, in its world frame."""
    anchors = {_ANCHOR_NAME.format(view): view for view in _choose_anchors(estimator, photos)}
    keypoints = {name: estimator.view_keypoints(view) for name, view in anchors.items()}
    every = [*(UnposedPhoto(name, own, own.camera, exact=True) for name, own in keypoints.items()), *photos]
    known = estimator.references.poses.numpy()[list(anchors.values())]
    centred = known.copy()  # coordinates far from the origin would spoil the adjustment
    centred[:, :3, 3] -= known[:, :3, 3].mean(axis=0)
    matches = match_photos(every, estimator.features.matcher)
    pieces = reconstruct(every, matches, seed, dict(zip(anchors, centred, strict=True)))
    if not pieces:
        return {}
    piece = pieces[0]
    placed_anchors = np.array([piece[name].pose for name in anchors if name in piece])
    to_world = Similarity.between_poses(placed_anchors, known[[name in piece for name in anchors]])
    return moved({name: placed for name, placed in piece.items() if name not in anchors}, to_world)


def moved(piece: Piece, similarity: Similarity) -> Piece:
    """The piece in another frame."""
    return {name: PosedCamera(similarity.poses(np.array(x.pose)).tolist(), x.camera) for name, x in piece.items()}


def _choose_anchors(estimator: GeometricEstimator, photos: Sequence[UnposedPhoto]) -> list[int]:
    """Views that look like the photos, as far apart as can be: a long baseline fixes the scale."""
    views = [estimator.map.view(view).descriptors for view in range(len(estimator.map))]
    vectors = vlad([*views, *(photo.keypoints.descriptors for photo in photos)])
    proposed = np.unique(np.argsort(-vectors[len(views) :] @ vectors[: len(views)].T)[:, :PROPOSED])
    poses = estimator.references.poses.numpy()[proposed]
    # Where the cameras stand and which way they look, both as lengths.
    places = np.c_[poses[:, :3, 3], estimator.scene_size * poses[:, :3, 2]]
    distances = np.full(len(proposed), np.inf)
    chosen = []
    for _ in range(min(MOST_ANCHORS, len(proposed))):
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(places - places[chosen[-1]], axis=1))
    return sorted(set(proposed[chosen].tolist()))


def require_same_frame(model: Relocaliser, frames: Dataset, scene_size: float) -> None:
    """It is an error unless the map localises some posed photo near its given pose, which chance would not do."""
    stride = 1 + len(frames) // MOST_DISAGREEING
    disagreeing = []
    for row in track(sorted(range(len(frames)), key=lambda row: row % stride), "Checking the poses"):
        sample = frames[row]
        result = model.predict(sample.image, camera=sample.camera)
        error = PoseErrors.between(result.camera_to_world, np.asarray(sample.camera_to_world), result.localised)
        if error.within(AGREEING_SHARE * scene_size, AGREEING_DEGREES):
            return
        if result.trusted:
            disagreeing.append((error.position, error.rotation))
        if len(disagreeing) == MOST_DISAGREEING:
            break
    if not disagreeing:
        raise DataError(
            f"The map recognises no photo of {frames.root}, so nothing confirms that their poses are in its world "
            "frame. Include some that show the mapped place. If you know that they are, add check_poses=false."
        )
    distance, degrees = np.median(disagreeing, axis=0)
    raise DataError(
        f"The poses in {frames.root} are not in the map's world frame: it places those photos {distance:.2f} "
        f"{model.units} and {degrees:.0f} degrees away. Add use_poses=false to find their poses anew."
    )
