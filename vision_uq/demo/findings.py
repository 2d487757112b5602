"""What the demo's three models said, and a summary of it for the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vision_uq.demo.parts import RATE, InspectedPart, count_decisions
from vision_uq.demo.street import LEVEL, Weather
from vision_uq.demo.tracking import TrackedPath
from vision_uq.segmentation.results import Segmentation


@dataclass(frozen=True)
class Findings:
    hazard: Segmentation
    weathers: dict[str, Weather]
    parts: list[InspectedPart]
    path: TrackedPath

    def summary(self) -> str:
        return "\n".join([*self._of_the_street(), *self._of_the_parts(), *self._of_the_path()])

    def _of_the_street(self) -> Iterator[str]:
        yield f"A rendered street, with {LEVEL:.0%} prediction sets"
        yield f"  {'':<12}{'coverage':>10}{'classes a pixel':>17}{'within calibration':>20}"
        for name, x in self.weathers.items():
            yield f"  {name:<12}{x.coverage:>10.1%}{x.classes_a_pixel:>17.2f}{x.within_calibration:>20.0%}"
        yield f"  Unknown objects in a view with one traffic cone: {len(self.hazard.unknown_objects())}"

    def _of_the_parts(self) -> Iterator[str]:
        yield f"\nRendered washers, with {RATE:.0%} of escapes and of false rejects allowed on average"
        yield f"  {'':<12}{'pass':>10}{'review':>10}{'fail':>10}"
        for name, is_defective in (("Good", False), ("Defective", True)):
            counts = count_decisions(self.parts, is_defective)
            yield f"  {name:<12}{counts['pass']:>10}{counts['review']:>10}{counts['fail']:>10}"

    def _of_the_path(self) -> Iterator[str]:
        path = self.path
        yield "\nA rendered video, tracked in a map that was made from another"
        yield f"  Median error: {100 * np.median(path.errors):.1f} cm"
        yield f"  Poses trusted: {path.trusted.mean():.0%}, with the lens covered in {path.covered.mean():.0%}"
        yield f"  Poses within their 90% radius: {np.mean(path.errors <= path.radii):.0%}"
        yield f"  Speed: {path.frames_a_second:.0f} frames a second"
