"""Photo, labels and uncertainty side by side, with a legend and a colour bar."""

from collections.abc import Sequence

import cv2
import numpy as np

from vision_uq.drawing.colours import Colour, colour_labels, heat_map

_FONT, _FONT_SCALE, _LINE, _GAP = cv2.FONT_HERSHEY_SIMPLEX, 0.45, 22, 8
# Tiles are scaled into this range of widths, so that the lettering stays in proportion.
_TILE_WIDTHS, _TALLEST_TILE = (320, 960), 4096
# No class is as saturated.
_UNKNOWN = (255, 0, 200)


def blend_labels(image: np.ndarray, labels: np.ndarray, colours: Sequence[Colour], opacity: float = 0.65) -> np.ndarray:
    """Class colours over the photo, at the photo's size."""
    return cv2.addWeighted(colour_labels(labels, colours), opacity, np.ascontiguousarray(image), 1 - opacity, 0)


def mark_unknown(overlay: np.ndarray, image: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Where `unknown` (H, W) is true, the photo under magenta stripes and within a white line. Elsewhere `overlay`."""
    width = max(1, round(min(unknown.shape) / 200))
    rows, columns = (np.arange(side) % (6 * width) for side in unknown.shape)
    stripes = np.subtract.outer(rows.astype(np.int16), columns.astype(np.int16)) % (6 * width) < 2 * width
    marked = np.where(unknown[..., None], image, overlay)
    marked[unknown & stripes] = _UNKNOWN
    marked[unknown & ~cv2.erode(unknown.astype(np.uint8), np.ones((3, 3), np.uint8), iterations=width).astype(bool)] = (
        255
    )
    return marked


def mark_errors(image: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """The photo in grey, and red where `wrong` (H, W) is true."""
    grey = cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_RGB2GRAY)[..., None]
    return np.where(wrong[..., None], np.array((230, 30, 30), np.uint8), grey)


def panel(
    tiles: dict[str, np.ndarray],
    classes: Sequence[str],
    colours: Sequence[Colour],
    maximum: float,
    unknown: bool = False,
) -> np.ndarray:
    """Titled pictures of one size in a row. The last is a heat map from 0 to `maximum`, and gets the colour bar.

    With `unknown`, the legend explains the stripes of `mark_unknown`.
    """
    swatches = [np.full((14, 14, 3), colour, np.uint8) for colour in colours]
    if unknown:
        white = np.full((14, 14, 3), 255, np.uint8)
        classes, swatches = (
            [*classes, "unknown object"],
            [*swatches, mark_unknown(white, white, np.ones((14, 14), bool))],
        )
    tiles = {title: _as_tile(tile) for title, tile in tiles.items()}
    height, width = next(iter(tiles.values())).shape[:2]
    lefts = [_GAP + index * (width + _GAP) for index in range(len(tiles))]
    places = _legend_places(classes, lefts[-1] - 2 * _GAP)
    below = _LINE + height + _GAP
    canvas = np.full((below + _LINE * max(2, places[-1][1] + 1), lefts[-1] + width + _GAP, 3), 255, np.uint8)

    for left, (title, tile) in zip(lefts, tiles.items(), strict=True):
        _write(canvas, title, left, 0)
        canvas[_LINE : _LINE + height, left : left + width] = tile
    for name, swatch, (x, row) in zip(classes, swatches, places, strict=True):
        top = below + row * _LINE
        canvas[top + 2 : top + 16, _GAP + x : _GAP + x + 14] = swatch
        _write(canvas, name, _GAP + x + 18, top - 2)
    canvas[below + 2 : below + 16, lefts[-1] : lefts[-1] + width] = heat_map(np.linspace(0, 1, width)[None], 1)
    for share in (0, 0.25, 0.5, 0.75, 1):
        tick = f"{share * maximum:.3g}"
        _write(canvas, tick, lefts[-1] + round(share * (width - _text_width(tick))), below + 16)
    return canvas


def captioned(image: np.ndarray, lines: Sequence[str]) -> np.ndarray:
    """The photo, with lines of text below it."""
    tile = _as_tile(image)
    canvas = np.pad(tile, [(0, _LINE * len(lines) + _GAP), (0, 0), (0, 0)], constant_values=255)
    for index, line in enumerate(lines):
        _write(canvas, line, _GAP, len(tile) + index * _LINE)
    return canvas


def _as_tile(image: np.ndarray) -> np.ndarray:
    rows, columns = image.shape[:2]
    width = int(np.clip(columns, *_TILE_WIDTHS))
    height = int(np.clip(round(rows * width / columns), 1, _TALLEST_TILE))
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if width < columns else cv2.INTER_LINEAR)


def _legend_places(classes: Sequence[str], width: int) -> list[tuple[int, int]]:
    """The left edge and the row of each entry, wrapping at `width`."""
    places, x, row = [], 0, 0
    for name in classes:
        needed = 18 + _text_width(name) + 14
        if x and x + needed > width:
            x, row = 0, row + 1
        places.append((x, row))
        x += needed
    return places


def _text_width(text: str) -> int:
    return cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)[0][0]


def _write(canvas: np.ndarray, text: str, left: int, top: int) -> None:
    cv2.putText(canvas, text, (left, top + 16), _FONT, _FONT_SCALE, (20, 20, 20), 1, cv2.LINE_AA)
