"""Fitting a reconstruction to the known positions of some photos: whether they agree, and what error is left."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.uncertainty.map_error import SIMILARITY_SIZE, similarity_derivatives

# A fault is reported if sound positions would look like that less often than this.
FAULT_CHANCE = 0.001
# The reconstruction itself may miss a position by this share of the extent, so a smaller miss is no fault.
LEAST_FAULT = 0.02
# Positions of unknown accuracy contradict the photos if they miss by more than this share of their own spread.
MOST_MISS = 0.3
# At most this share of the positions can be told from the rest as blunders.
MOST_BLUNDERS = 0.25
# A position that misses by more than this many times the median miss counts for less (Huber's weights).
FULL_WEIGHT_MISS = 2.0
# The worst position is looked for among so many that miss by most.
_SUSPECTS = 6
_REWEIGHTINGS = 5


@dataclass(frozen=True, eq=False)
class PositionFit:
    """Cameras' centres as they were `found` and as they are `known`, both (N, 3).

    `stds` (N,) are those of each known coordinate in metres, which are positive, or None if they are not stated.
    """

    found: np.ndarray
    known: np.ndarray
    stds: np.ndarray | None = None

    def without(self, rows: list[int]) -> "PositionFit":
        stds = None if self.stds is None else np.delete(self.stds, rows)
        return PositionFit(np.delete(self.found, rows, axis=0), np.delete(self.known, rows, axis=0), stds)

    def similarity(self) -> Similarity:
        """From the found centres to the known ones, by robust least squares."""
        return Similarity.between(self.found, self.known, weights=self.robust_weights())

    def misses(self, similarity: Similarity) -> np.ndarray:
        """(N,), in metres."""
        return np.linalg.norm(similarity.points(self.found) - self.known, axis=1)

    def robust_weights(self) -> np.ndarray:
        """(N,): the inverse variances, lowered for the positions that fit badly."""
        weights = self._weights
        for _ in range(_REWEIGHTINGS):
            misses = self.misses(Similarity.between(self.found, self.known, weights=weights)) * np.sqrt(self._weights)
            weights = self._weights / np.maximum(1, misses / max(FULL_WEIGHT_MISS * np.median(misses), 1e-12))
        return weights

    def similarity_covariance(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre (3,) about which the fit may be turned and scaled, and its covariance (7, 7) as in `MapError`."""
        variance = self._squared_misses() / self._degrees_of_freedom
        if self.stds is None:  # a few misses may be small by chance
            variance *= (stats.t.ppf(0.95, self._degrees_of_freedom) / stats.norm.ppf(0.95)) ** 2
        else:
            variance = max(variance, 1)
        fitted = self.similarity().points(self.found)
        centre = np.average(fitted, axis=0, weights=self._weights)
        rows = similarity_derivatives(fitted - centre)[:, :3]
        return centre, variance * np.linalg.inv(np.einsum("n,nia,nib->ab", self._weights, rows, rows))

    def is_mirrored(self) -> bool:
        """Whether the known positions' mirror image fits better beyond chance. In one plane, both fit alike."""
        mirrored = replace(self, known=self.known[:, [1, 0, 2]])
        squared_misses = mirrored._squared_misses()
        # No reconstruction is so exact that it shows the handedness of positions that are all but flat.
        least = self._allowed_squared_miss / 100
        variance = max(squared_misses / self._degrees_of_freedom, least, float(self.stds is not None))
        limit = variance * stats.t.isf(FAULT_CHANCE, self._degrees_of_freedom) ** 2
        return self._squared_misses() - squared_misses > limit and not mirrored.is_too_rough()

    def blunders(self) -> list[int]:
        """The rows that are far worse than the others, worst first.

        One blunder hides another, so suspects are set aside in turn, and the last that stands out ends the list.
        """
        suspects: list[int] = []
        count = 0
        while len(suspects) < MOST_BLUNDERS * len(self.known) and len(self.known) - len(suspects) > 3:
            rest = self.without(suspects)
            worst = rest.worst()
            suspects.append(int(np.delete(np.arange(len(self.known)), suspects)[worst]))
            if rest._stands_out(worst):
                count = len(suspects)
        return suspects[:count]

    def worst(self) -> int:
        """A blunder pulls the fit towards itself, so the worst row is the one without which the others fit best."""
        suspects = np.argsort(-self.misses(self.similarity()) * np.sqrt(self._weights))[:_SUSPECTS].tolist()
        if len(self.known) == 3:
            return suspects[0]
        return min(suspects, key=lambda row: self.without([row])._squared_misses())

    def is_too_rough(self) -> bool:
        """Whether all of them together miss by more than their accuracy allows."""
        if self.stds is None:
            return self._squared_misses() > MOST_MISS**2 * np.square(self.known - self.known.mean(axis=0)).sum()
        by_chance = stats.chi2.isf(FAULT_CHANCE, self._degrees_of_freedom)
        return self._squared_misses() > by_chance + self._allowed_squared_miss * len(self.known)

    def _stands_out(self, row: int) -> bool:
        """Whether this row alone spoils the fit beyond chance, by an F test."""
        rest = self.without([row])
        chance = FAULT_CHANCE / len(self.known)
        variance = rest._squared_misses() / rest._degrees_of_freedom
        limits = [3 * variance * stats.f.isf(chance, 3, rest._degrees_of_freedom), self._allowed_squared_miss]
        if self.stds is not None:
            limits.append(stats.chi2.isf(chance, 3))
        return self._squared_misses() - rest._squared_misses() > max(limits)

    def _squared_misses(self) -> float:
        """Their weighted sum, after plain least squares."""
        similarity = Similarity.between(self.found, self.known, weights=self._weights)
        return float(self._weights @ self.misses(similarity) ** 2)

    @property
    def _weights(self) -> np.ndarray:
        return np.ones(len(self.known)) if self.stds is None else self.stds**-2.0

    @property
    def _degrees_of_freedom(self) -> int:
        return self.known.size - SIMILARITY_SIZE

    @property
    def _allowed_squared_miss(self) -> float:
        return float(np.median(self._weights) * (LEAST_FAULT * robust_extent(self.known)) ** 2)


def extent(points: np.ndarray) -> float:
    """The diagonal of the box around points (N, 3)."""
    return float(np.linalg.norm(np.ptp(points, axis=0)))


def robust_extent(points: np.ndarray) -> float:
    """About the same, but a few wild points do not stretch it."""
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    return min(extent(points), 4 * float(np.quantile(distances, 1 - MOST_BLUNDERS, method="lower")))
