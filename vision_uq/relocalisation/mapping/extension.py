"""Poses in a map's own frame for photos that have none.

The map's views that look like them, whose keypoints it holds, start a reconstruction at their own poses, and the photos
grow it. Localising each photo instead would reach no farther than the map does.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vision_uq.data.dataset import Dataset
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.evaluation.metrics import PoseErrors
from vision_uq.relocalisation.geometric.relocaliser import GeometricRelocaliser
from vision_uq.relocalisation.mapping.pairs import summarise
from vision_uq.relocalisation.mapping.structure import Piece, Placed, Shot, reconstruct, write_matches
from vision_uq.runtime.errors import DataError, warn
from vision_uq.runtime.progress import track

# The most of the map's views that take part, and how many each new photo proposes.
MOST_ANCHORS, PROPOSED = 80, 60
# About so many posed photos are localised, to check their world frame.
CHECKED = 24
# No file has such a name.
_VIEW = "/view/{}"


def place_in_map(model: GeometricRelocaliser, shots: Sequence[Shot], folder: Path, seed: int) -> Piece:
    """Those of the shots that hang together with the map. `folder` is for scratch files."""
    anchors = {_VIEW.format(view): view for view in _anchors(model, shots)}
    views = {name: model.view_keypoints(view) for name, view in anchors.items()}
    every = [*(Shot(name, own, own.camera, exact=True) for name, own in views.items()), *shots]
    write_matches(folder / "matches.db", every, seed)
    known = model.references.poses.numpy()[list(anchors.values())]
    centred = known.copy()  # map coordinates would spoil the adjustment
    centred[:, :3, 3] -= known[:, :3, 3].mean(axis=0)
    if not (pieces := reconstruct(folder / "matches.db", every, seed, dict(zip(anchors, centred, strict=True)))):
        return {}
    piece = pieces[0]
    kept = [name in piece for name in anchors]
    to_world = Similarity.between_poses(np.array([piece[x].pose for x in anchors if x in piece]), known[kept])
    return {
        name: Placed(to_world.poses(np.array(placed.pose)).tolist(), placed.camera)
        for name, placed in piece.items()
        if name not in anchors
    }


def _anchors(model: GeometricRelocaliser, shots: Sequence[Shot]) -> list[int]:
    """Views that look like the shots, as far apart as can be: a long baseline fixes the scale."""
    count = len(model.map)
    summaries = summarise(
        [*(model.map.view(v).descriptors for v in range(count)), *(x.keypoints.descriptors for x in shots)]
    )
    proposed = np.unique(np.argsort(-summaries[count:] @ summaries[:count].T)[:, :PROPOSED])
    places = _places(model.references.poses.numpy()[proposed], model)
    chosen, distances = [], np.full(len(proposed), np.inf)
    for _ in range(min(MOST_ANCHORS, len(proposed))):
        chosen.append(farthest := int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(places - places[farthest], axis=1))
    return sorted(set(proposed[chosen].tolist()))


def _places(poses: np.ndarray, model: GeometricRelocaliser) -> np.ndarray:
    """(N, 6): where the cameras stand and which way they look, both as lengths."""
    return np.c_[poses[:, :3, 3], model.scene_size * poses[:, :3, 2]]


def require_same_frame(model: GeometricRelocaliser, frames: Dataset) -> None:
    """It is an error if the map places posed photos far from their own poses. That is judged on some that it trusts."""
    some = frames[:: 1 + len(frames) // CHECKED]
    results = [model.predict(sample.image, camera=sample.camera) for sample in track(some, "Checking the poses")]
    if not (rows := [row for row, result in enumerate(results) if result.trusted]):
        warn("The map trusts none of the new photos, so nothing confirms that their poses are in its world frame.")
        return
    errors = PoseErrors.between(np.array([results[row].camera_to_world for row in rows]), some.poses[rows])
    if not errors.within(0.15 * model.scene_size, 10).any():
        raise DataError(
            f"The poses in {frames.root} are not in the map's world frame: it places those photos "
            f"{np.median(errors.position):.2f} {model.units} and {np.median(errors.rotation):.0f} degrees away. "
            "Add use_poses=false to find their poses anew."
        )
