"""The shapes of photos: which is the commonest, and what size a network sees it at."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.runtime.limits import LONGEST_INPUT_SIDE, input_size_fault

# Photos that are more times as long as they are wide are strips.
STRIP_RATIO = 8
# Encoders need this many pixels a side.
LEAST_SIDE = 32


def commonest(sizes: Sequence[tuple[int, int]], cameras: Sequence[Hashable]) -> int:
    """The first photo of the commonest way up, within that of the commonest shape, and then of size and camera."""
    keys: list[Callable[[int], Hashable]] = [
        lambda index: sizes[index][0] < sizes[index][1],
        lambda index: round(math.log(sizes[index][0] / sizes[index][1]) / 0.02),
        lambda index: (sizes[index], cameras[index]),
    ]
    chosen = list(range(len(sizes)))
    for key in keys:
        ((winner, _),) = Counter(map(key, chosen)).most_common(1)
        chosen = [index for index in chosen if key(index) == winner]
    return chosen[0]


def input_size(shape: Sequence[int], short_side: int, crop: int | None = None) -> tuple[int, int]:
    """The (height, width) that photos of `shape` (H, W, ...) are scaled to. A strip gets no more pixels than others."""
    height, width = shape[:2]
    short, long = sorted((height, width))
    if long <= STRIP_RATIO * short:
        size = round(height * (short_side / short)), round(width * (short_side / short))
    else:
        most = STRIP_RATIO * short_side**2
        scale = min(math.sqrt(most / (short * long)), max(1, STRIP_RATIO * short_side / long))
        short = max(round(short * scale), crop or LEAST_SIDE)
        long = max(short, min(round(long * scale), most // short, LONGEST_INPUT_SIDE))
        size = (short, long) if height < width else (long, short)
        warn(f"Photos of {width}x{height} are strips. To bound memory, the network sees them at {size[1]}x{size[0]}.")
    if fault := input_size_fault(*size):
        raise ConfigError(f"input.short_side={short_side} gives {fault}. Lower it.")
    return size
