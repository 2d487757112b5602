"""Drawing polygons and run-length codes into a mask, as COCO's own tools do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pydantic

from vision_uq.runtime.errors import DataError, needing_extra
from vision_uq.runtime.limits import check_size


@dataclass
class RunLengths:
    """`size` is (height, width)."""

    size: tuple[int, int]
    counts: str | list[Annotated[int, pydantic.Field(ge=0, lt=2**32)]]


# One object: its polygons, each as x y x y ... in pixels, or its run-length code.
Region = list[list[float]] | RunLengths


def require_pycocotools(what: str) -> None:
    with needing_extra("coco", what):
        import pycocotools.mask  # noqa: F401


def draw_regions(
    size: tuple[int, int], regions: Sequence[tuple[int, Region]], uncovered: int, source: str
) -> np.ndarray:
    """A mask (H, W) of this (width, height), from each region and its class. Small regions lie over large ones."""
    from pycocotools import mask as codes

    width, height = size
    check_size(width, height, source)
    coded = []
    for label, region in regions:
        if not isinstance(region, RunLengths):
            code = codes.merge(codes.frPyObjects(region, height, width))
        elif region.size != (height, width) or (
            isinstance(region.counts, list) and sum(region.counts) != height * width
        ):
            raise DataError(f"{source}: a run-length code is not of the image's size, {width}x{height}.")
        else:
            code = vars(region) if isinstance(region.counts, str) else codes.frPyObjects(vars(region), height, width)
        coded.append((label, code))
    mask = np.full((height, width), uncovered, np.uint8)
    try:
        for label, code in sorted(coded, key=lambda entry: -int(codes.area(entry[1]))):
            mask[codes.decode(code).astype(bool)] = label
    except ValueError as error:
        raise DataError(f"{source}: a run-length code is damaged.") from error
    return mask
