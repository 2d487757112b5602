"""Folds: parts of a reconstruction that lie on each other because they look alike, such as two walls of a building.

Matches cannot expose a fold, since they caused it. Missing matches can. Two photos that stand in much the same place
share points all over what they both see, whereas across a fold they share only the part that looks alike.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from vision_uq.relocalisation.mapping.bundle import Bundle

# A photo should see another's point too if their rays to it differ by less than this angle, and this ratio in length.
LIKE_COSINE = np.cos(np.radians(25))
LIKE_DISTANCE = 1.5
# A photo is cut into this many regions along each side. A region counts if this many points should be seen in it.
GRID = 6
LEAST_POINTS = 4
# Two groups of photos are compared if this many regions count in each. A region is confirmed by one shared point.
LEAST_REGIONS = 10
# They conflict if a smaller share is confirmed in both. Where one alone falls short, something has blocked its view.
LEAST_CONFIRMED = 0.65
# Where they cannot be compared, two photos that were not taken in a row must share this many points to join them.
LEAST_SHARED = 30


@dataclass(frozen=True)
class Link:
    """Two photos, by their indices, that were matched and share so many points."""

    first: int
    second: int
    shared: int

    @property
    def in_a_row(self) -> bool:
        return abs(self.first - self.second) == 1


@dataclass(frozen=True)
class Parts:
    """The `groups` of photos that belong together, largest first, and the `false_links` between different groups."""

    groups: list[set[int]]
    false_links: list[Link]


def find_parts(bundle: Bundle, pairs: Iterable[tuple[int, int]], together: Collection[int] = ()) -> Parts:
    """Join the photos link by link, the surest first, unless all links between their two groups speak against it.

    Args:
        bundle: The reconstruction.
        pairs: The photos that were matched.
        together: Photos that are known to be placed rightly among each other.

    Returns:
        One group if there is no fold.
    """
    views = {photo: view for view, photo in enumerate(bundle.photos.tolist())}
    seen = np.split(bundle.point_of, np.searchsorted(bundle.view_of, np.arange(1, len(views))))
    links = []
    # For each photo and each other: the other's regions that should show its points, and those that do.
    regions = defaultdict[int, dict[int, np.ndarray]](dict)
    for first, second in (pair for pair in pairs if views.keys() >= set(pair)):
        shared = np.intersect1d(seen[views[first]], seen[views[second]])
        if len(shared):
            links.append(Link(first, second, len(shared)))
            for owner, other in ((first, second), (second, first)):
                regions[owner][other] = _regions(bundle, seen[views[owner]], shared, views[owner], views[other])

    known = set(together) & views.keys()
    group_of = {photo: known if photo in known else {photo} for photo in views}
    for link in sorted(links, key=lambda link: (link.in_a_row, link.shared), reverse=True):
        smaller, larger = sorted((group_of[link.first], group_of[link.second]), key=len)
        if smaller is larger:
            continue
        crossing = [(regions[a][b], regions[b][a]) for a in smaller for b in regions[a] if b in larger]
        expected, confirmed = np.sum(crossing, axis=0).T
        if expected.min() >= LEAST_REGIONS:
            belong_together = (confirmed / expected).max() >= LEAST_CONFIRMED
        else:
            belong_together = link.in_a_row or link.shared >= LEAST_SHARED
        if belong_together:
            larger |= smaller
            group_of |= dict.fromkeys(smaller, larger)
    groups = sorted({min(group): group for group in group_of.values()}.values(), key=len, reverse=True)
    return Parts(groups, [link for link in links if group_of[link.first] is not group_of[link.second]])


def _regions(bundle: Bundle, points: np.ndarray, shared: np.ndarray, owner: int, other: int) -> np.ndarray:
    """(2,): how many regions of the `other` view should show the `owner`'s points, and how many show a `shared` one."""
    arms = bundle.points[points] - bundle.centres[owner]
    other_arms = bundle.points[points] - bundle.centres[other]
    lengths, other_lengths = np.linalg.norm([arms, other_arms], axis=2)
    in_camera = other_arms @ bundle.poses[other, :3, :3]
    is_expected = in_camera[:, 2] > 0
    is_expected &= (arms * other_arms).sum(axis=1) > LIKE_COSINE * lengths * other_lengths
    is_expected &= np.abs(np.log(lengths / other_lengths)) < np.log(LIKE_DISTANCE)
    camera = bundle.cameras[other]
    pixels = camera.pixels(in_camera[is_expected, :2] / in_camera[is_expected, 2:])
    cells = np.floor(GRID * pixels / (camera.width, camera.height))
    is_inside = ((cells >= 0) & (cells < GRID)).all(axis=1)
    region_of = (cells[is_inside] @ (1, GRID)).astype(int)
    is_shared = np.isin(points[is_expected][is_inside], shared)
    counts = np.bincount(region_of, minlength=GRID**2) >= LEAST_POINTS
    return np.array([counts.sum(), counts[np.unique(region_of[is_shared])].sum()])
