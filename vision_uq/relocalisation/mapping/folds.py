"""Folds: parts of a reconstruction that lie on each other because they look alike, such as two walls of a building.

Two things expose one. Photos that stand in much the same place share points all over what they both see, whereas
across a fold they share only the part that looks alike. And a fold may tear photos apart whose matches outnumber those
that hold it, as when a photo is placed one window along.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from vision_uq.geometry.triangulation import inverse_depths
from vision_uq.relocalisation.mapping.bundle import Bundle
from vision_uq.relocalisation.mapping.records import PairMatches, UnposedPhoto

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
# The poses explain a match that they miss by less than this.
EXPLAINED_PIXELS = 3.0
# Two groups are torn if one pair's unexplained matches outnumber every pair's explained ones by this many.
TORN_MARGIN = 30
# The blame for a tear falls on the pairs that have less than this share of the torn pair's matches.
BLAMED_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class Link:
    """Two placed photos that were matched.

    Attributes:
        pair: Their indices.
        matches: How many verified matches they have.
        explained: How many of those their poses explain.
        shared: How many points they both see.
        regions: (2, 2), for each photo: the other's regions that should show its points, and those that do.
    """

    pair: tuple[int, int]
    matches: int
    explained: int
    shared: int
    regions: np.ndarray

    @property
    def in_a_row(self) -> bool:
        return abs(self.pair[0] - self.pair[1]) == 1


@dataclass(frozen=True)
class Parts:
    """What a reconstruction falls into.

    Attributes:
        groups: Of the photos that belong together, largest first.
        false_links: Those that hold different groups on each other.
        rivals: Weaker links of photos that were torn from each other, which may have pulled them away.
    """

    groups: list[set[int]]
    false_links: list[Link]
    rivals: list[Link]


def find_parts(
    bundle: Bundle, photos: Sequence[UnposedPhoto], inliers: PairMatches, together: Collection[int] = ()
) -> Parts:
    """Join the photos link by link, the surest first, unless the links between their two groups speak against it.

    Args:
        bundle: The reconstruction.
        photos: All that were to be placed.
        inliers: Their verified matches.
        together: Photos that are known to be placed rightly among each other.

    Returns:
        One group if there is no fold.
    """
    links = _links(bundle, photos, inliers)
    links_of = defaultdict[int, dict[int, Link]](dict)
    for link in links:
        first, second = link.pair
        links_of[first][second] = links_of[second][first] = link
    known = set(together) & set(bundle.photos.tolist())
    group_of = {photo: known if photo in known else {photo} for photo in bundle.photos.tolist()}
    tears = set()
    for link in sorted((x for x in links if x.shared), key=lambda x: (x.in_a_row, x.shared), reverse=True):
        smaller, larger = sorted((group_of[photo] for photo in link.pair), key=len)
        if smaller is larger:
            continue
        crossing = [x for photo in smaller for other, x in links_of[photo].items() if other in larger]
        torn = max(crossing, key=lambda x: x.matches - x.explained)
        if torn.matches - torn.explained > max(x.explained for x in crossing) + TORN_MARGIN:
            tears.add(torn)
        elif _see_the_same(link, crossing, smaller):
            larger |= smaller
            group_of |= dict.fromkeys(smaller, larger)

    def sides(link: Link) -> set[int]:
        return {id(group_of[photo]) for photo in link.pair}

    tears = {tear for tear in tears if len(sides(tear)) == 2}
    false_links, rivals = [], []
    for link in (link for link in links if link.shared):
        stronger = [tear for tear in tears if link.matches < BLAMED_SHARE * tear.matches]
        is_across_tear = any(sides(tear) == sides(link) for tear in tears)
        if len(sides(link)) == 2 and (not is_across_tear or any(sides(tear) == sides(link) for tear in stronger)):
            false_links.append(link)
        if any(set(link.pair) & set(tear.pair) for tear in stronger):
            rivals.append(link)
    groups = sorted({id(group): group for group in group_of.values()}.values(), key=len, reverse=True)
    return Parts(groups, false_links, rivals)


def _see_the_same(link: Link, crossing: Sequence[Link], group: set[int]) -> bool:
    """Whether a `group` may be joined to another by this link, given all links between the two."""
    expected, confirmed = np.sum([x.regions if x.pair[0] in group else x.regions[::-1] for x in crossing], axis=0).T
    if expected.min() < LEAST_REGIONS:
        return link.in_a_row or link.shared >= LEAST_SHARED
    return bool((confirmed / expected).max() >= LEAST_CONFIRMED)


def _links(bundle: Bundle, photos: Sequence[UnposedPhoto], inliers: PairMatches) -> list[Link]:
    views = {photo: view for view, photo in enumerate(bundle.photos.tolist())}
    seen = np.split(bundle.point_of, np.searchsorted(bundle.view_of, np.arange(1, len(views))))
    rays = [photos[photo].keypoints.with_camera(bundle.cameras[view]).rays for photo, view in views.items()]
    links = []
    for pair, matches in inliers.items():
        if not views.keys() >= set(pair):
            continue
        a, b = views[pair[0]], views[pair[1]]
        misses = _misses(rays[a][matches[:, 0]], bundle.poses[a], rays[b][matches[:, 1]], bundle.poses[b])
        explained = int((misses * bundle.cameras[b].fx < EXPLAINED_PIXELS).sum())
        shared = np.intersect1d(seen[a], seen[b])
        regions = np.zeros((2, 2), int)
        if len(shared):
            regions[:] = _regions(bundle, seen[a], shared, a, b), _regions(bundle, seen[b], shared, b, a)
        links.append(Link(pair, len(matches), explained, len(shared), regions))
    return links


def _misses(rays: np.ndarray, pose: np.ndarray, other_rays: np.ndarray, other_pose: np.ndarray) -> np.ndarray:
    """How far (M,) each of the other rays (M, 2) misses the nearest point ahead on its match, be that at infinity."""
    far = np.c_[rays, np.ones(len(rays))] @ pose[:3, :3].T @ other_pose[:3, :3]
    from_far = np.linalg.norm(other_rays - far[:, :2] / far[:, 2:], axis=1)
    return np.minimum(inverse_depths(rays, pose, other_rays, other_pose)[2], from_far)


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
