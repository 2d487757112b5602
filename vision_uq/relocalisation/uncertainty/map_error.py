"""How far a map may be from the world. No photo can show that, since all photos of a place share it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

SIMILARITY_SIZE = 7
# A map, and each extension of it, keeps its bending at this many places at the most.
MOST_PLACES = 64

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class MapError:
    """The map may be shifted, turned and scaled as a whole, and it may be bent. Lengths are in the model's units.

    Attributes:
        centre: (3,), the point about which it may be turned and scaled.
        similarity_covariance: (7, 7), of the shift, of the turn in radians, and of the logarithm of the scale.
        reach: How far ahead of a camera its scene lies, which makes a difference of direction a length.
        places: (P, 6), as `places_of` gives them for some of the map's views.
        bending: (P, 6, 6), the covariance of a pose at each place, once the whole has been fitted.
    """

    centre: tuple[float, ...]
    similarity_covariance: Matrix
    reach: float
    places: Matrix = ()
    bending: tuple[Matrix, ...] = ()

    @classmethod
    def of_whole(cls, centre: np.ndarray, similarity_covariance: np.ndarray, reach: float) -> "MapError":
        """As yet without places."""
        return cls(tuple(centre.tolist()), _as_matrix(similarity_covariance), reach)

    def with_views(self, poses: np.ndarray, bending: np.ndarray) -> "MapError":
        """With places for more views, given their poses (N, 4, 4) and those poses' covariances (N, 6, 6)."""
        places = places_of(poses, self.reach)
        chosen = places[spread_out(places, MOST_PLACES)]
        nearest = np.linalg.norm(places[:, None] - chosen, axis=2).argmin(axis=1)
        means = (_as_matrix(bending[nearest == place].mean(axis=0)) for place in range(len(chosen)))
        return replace(self, places=(*self.places, *_as_matrix(chosen)), bending=(*self.bending, *means))

    def covariance(self, poses: Tensor) -> Tensor:
        """What it adds to the covariances (..., 6, 6) of camera-to-world poses (..., 4, 4). It grows outwards."""
        by_similarity = similarity_derivatives(poses[..., :3, 3].numpy() - self.centre)
        whole = by_similarity @ self.similarity_covariance @ by_similarity.swapaxes(-1, -2)
        return torch.from_numpy(whole + self.bending_at(poses.numpy()))

    def bending_at(self, poses: np.ndarray) -> np.ndarray:
        """The covariances (..., 6, 6) of the places, blended by how near they are to poses (..., 4, 4)."""
        places, bending = self._arrays
        squared = np.square(places_of(poses, self.reach)[..., None, :] - places).sum(axis=-1).clip(min=1e-30)
        weights = (squared.min(axis=-1, keepdims=True) / squared) ** 2
        return np.tensordot(weights / weights.sum(axis=-1, keepdims=True), bending, axes=1)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.places), np.array(self.bending)


def places_of(poses: np.ndarray, reach: float) -> np.ndarray:
    """Where cameras (..., 4, 4) stand and which way they look, both as lengths, (..., 6)."""
    return np.concatenate([poses[..., :3, 3], reach * poses[..., :3, 2]], axis=-1)


def spread_out(points: np.ndarray, count: int) -> list[int]:
    """The indices of at most `count` different points (N, D), each the farthest from those before it."""
    distances = np.full(len(points), np.inf)
    chosen: list[int] = []
    while len(chosen) < count and distances.any():
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return chosen


def similarity_derivatives(arms: np.ndarray) -> np.ndarray:
    """How poses at these offsets (..., 3) from the centre move with a small similarity, (..., 6, 7)."""
    derivatives = np.tile(np.eye(6, SIMILARITY_SIZE), (*arms.shape[:-1], 1, 1))
    derivatives[..., :3, 3:6] = np.cross(np.eye(3), arms[..., None, :]).swapaxes(-1, -2)
    derivatives[..., :3, 6] = arms
    return derivatives


def _as_matrix(rows: np.ndarray) -> Matrix:
    return tuple(map(tuple, rows.tolist()))
