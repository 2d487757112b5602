"""Masks whose edges were blended by smoothing, scaling or JPEG. Pixels here are RGB uint8 (H, W, 3)."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import value_indices
from scipy.spatial import KDTree

# Shades this far apart were chosen to be seen, and are no indices. Nearer ones can be one shade, after JPEG.
VISIBLE_STEP = 24
# Within a class, neighbouring pixels differ by no more than this.
CALM = 10
NO_SHADE = -1
# Smoothing and JPEG mix a shade into pixels up to this far from its area.
BLEND_REACH = 8
# A thin region has at least this many pixels. Fewer are noise.
LEAST_THIN_PIXELS = 12


def pack(colours: ArrayLike) -> np.ndarray:
    """RGB (..., 3) as 0xRRGGBB (...)."""
    red, green, blue = np.moveaxis(np.asarray(colours, np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def unpack(colours: ArrayLike) -> np.ndarray:
    """0xRRGGBB (...) as RGB uint8 (..., 3)."""
    return np.stack([np.asarray(colours) >> shift & 255 for shift in (16, 8, 0)], axis=-1).astype(np.uint8)


@dataclass
class ShadeCounts:
    """The pixels of each packed colour: `all`, those in `calm` surroundings, and those amid only their own colour."""

    all: Counter[int] = field(default_factory=Counter)
    calm: Counter[int] = field(default_factory=Counter)
    solid: Counter[int] = field(default_factory=Counter)

    def add(self, colours: np.ndarray, lossy: bool) -> None:
        """A mask of packed colours (H, W). In a `lossy` one, even a solid patch can be off its class's shade."""
        spread = _spread(unpack(colours))
        for counter, chosen in ((self.all, spread >= 0), (self.calm, spread <= CALM), (self.solid, spread < 1 - lossy)):
            values, counts = np.unique(colours[chosen], return_counts=True)
            counter.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))

    def real_shades(self) -> list[int]:
        """The packed colours that fill areas, if the others are blends of them. Otherwise none."""
        colours = np.array(sorted(self.all, key=lambda colour: (-self.calm[colour], colour)))
        pixels, calm, solid = (np.array([x[colour] for colour in colours.tolist()]) for x in vars(self).values())
        rgb = unpack(colours).astype(np.int16)
        real = solid > 0.3 * pixels
        # Of the other colours, the calmest of each cluster is real if its cluster is mostly calm.
        undecided = (calm > 0) & ~real
        for index in np.flatnonzero(real).tolist():
            undecided &= np.abs(rgb - rgb[index]).max(axis=1) >= VISIBLE_STEP
        while undecided.any():
            index = int(undecided.argmax())
            distance = np.abs(rgb - rgb[index]).max(axis=1)
            near = distance <= CALM
            real[index] = calm[near].sum() >= max(12, 0.2 * pixels[near].sum())
            undecided &= distance >= VISIBLE_STEP if real[index] else ~near
        if not real.any():
            return []
        is_grey = (rgb == rgb[:, :1]).all()
        brightness = rgb.max(axis=1)
        # Thin lines fill no area, and show only as the far end of a whole ramp of shades.
        beyond = np.maximum(rgb - rgb[real].max(axis=0), rgb[real].min(axis=0) - rgb).max(axis=1)
        if len(colours) > 16 and (is_grey or real.sum() == 1) and beyond.max() > 64:
            real[beyond.argmax()] = True
        blends = brightness[~real]
        # Blends span the way between real shades. Small classes among indices do not: they lie far below void's 255.
        spans = not is_grey or (
            brightness[real].max() >= VISIBLE_STEP and (blends > brightness[real].max() / 2).sum() > 1
        )
        return sorted(colours[real].tolist()) if real.sum() > 1 and len(blends) > 1.5 * real.sum() and spans else []


def nearest_shades(colours: np.ndarray, shades: list[int]) -> np.ndarray:
    """For packed colours (H, W), the index of each one's shade. Among three or more, a blend has `NO_SHADE`.

    Half way between two shades can lie a third, so a blend is told by its neighbours as well as its colour.
    """
    nearest, is_near = _nearest(colours, shades)
    if len(shades) == 2:
        return nearest
    found = np.where(is_near & ~_on_a_slope(unpack(colours)), nearest, NO_SHADE)
    for region in thin_regions(colours, shades):
        # Blending draws a thin region's colour towards that around it, but keeps the direction between the two.
        seen = region.peak - region.around
        directions = unpack(shades) - region.around
        shares = directions @ seen / np.maximum((directions**2).sum(axis=1), 1)
        misses = np.linalg.norm(seen - shares.clip(0, 1)[:, None] * directions, axis=1)
        found[region.core] = np.argmin(misses + CALM * np.abs(1 - shares))
    return found


@dataclass(frozen=True)
class ThinRegion:
    """`peak` is the RGB where the region differs most from the RGB `around` it.

    `core` holds the rows and the columns of its pixels that are nearer to the peak.
    """

    around: np.ndarray
    peak: np.ndarray
    core: tuple[np.ndarray, np.ndarray]


def thin_regions(colours: np.ndarray, shades: list[int]) -> Iterator[ThinRegion]:
    """The connected regions of a mask (H, W) that are no blend of the shades that fill areas near them."""
    rgb = unpack(colours)
    nearest, is_near = _nearest(colours, shades)
    fills_area = is_near & (_spread(rgb) <= CALM)
    # The last shade is for the pixels that fill no area, and is never the darkest or the brightest.
    chosen = np.where(fills_area, nearest, len(shades))
    neighbourhood = np.ones((2 * BLEND_REACH + 1,) * 2, np.uint8)
    darkest = cv2.erode(unpack([*shades, 0xFFFFFF]).take(chosen, axis=0), neighbourhood)
    brightest = cv2.dilate(unpack([*shades, 0]).take(chosen, axis=0), neighbourhood)
    beyond = _largest_channel(np.maximum(cv2.subtract(darkest, rgb), cv2.subtract(rgb, brightest)))
    # JPEG rings at the edge between two shades.
    tolerance = np.where(_largest_channel(cv2.absdiff(brightest, darkest)), 3 * VISIBLE_STEP, VISIBLE_STEP)
    is_thin = (beyond > tolerance) & (cv2.dilate(fills_area.view(np.uint8), neighbourhood) > 0)
    numbered = cv2.connectedComponents(is_thin.view(np.uint8))[1]
    for rows, columns in value_indices(numbered, ignore_value=0).values():
        if len(rows) >= LEAST_THIN_PIXELS:
            around = np.median(darkest[rows, columns] / 2 + brightest[rows, columns] / 2, axis=0)
            contrasts = np.linalg.norm(rgb[rows, columns] - around, axis=1)
            highest = np.quantile(contrasts, 0.85)
            peak = rgb[rows, columns][contrasts >= highest].mean(axis=0)
            is_core = contrasts > highest / 2
            yield ThinRegion(around, peak, (rows[is_core], columns[is_core]))


def are_blends(colours: np.ndarray, shades: list[int], lossy: bool, stray_share: float) -> bool:
    """Whether a mask's colours (H, W) that are no `shades` lie on edges, apart from `stray_share` of the mask."""
    other = ~np.isin(colours, shades)
    rgb = unpack(colours)
    spread = _spread(rgb)
    _, is_near = _nearest(colours, shades)
    # An area of one colour is a class that the list lacks.
    areas = other & (((spread <= CALM) & ~is_near) | ((spread == 0) & (not lossy)))
    return areas.mean() <= stray_share and (len(np.unique(colours[other])) > 3 or _on_a_slope(rgb)[other].mean() > 0.9)


def _nearest(colours: np.ndarray, shades: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's nearest shade, and whether it is near enough to be that shade."""
    distinct = np.unique(colours)
    tree = KDTree(unpack(shades))
    distance, nearest = tree.query(unpack(distinct), p=np.inf)
    reach = np.minimum(VISIBLE_STEP, tree.query(tree.data, k=2, p=np.inf)[0][:, 1] / 2)
    places = np.searchsorted(distinct, colours)
    return nearest[places], (distance < reach[nearest])[places]


def _spread(rgb: np.ndarray) -> np.ndarray:
    """The largest difference in any channel within each pixel's 3x3 neighbours, (H, W)."""
    return _largest_channel(cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))


def _largest_channel(rgb: np.ndarray) -> np.ndarray:
    """As `rgb.max(axis=2)`, which is far slower."""
    return np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def _on_a_slope(rgb: np.ndarray) -> np.ndarray:
    """Whether a pixel has both clearly darker and clearly brighter neighbours, in some channel: (H, W)."""
    near = np.ones((5, 5), np.uint8)
    return (np.minimum(rgb - cv2.erode(rgb, near), cv2.dilate(rgb, near) - rgb) > 1.5 * CALM).any(axis=2)
