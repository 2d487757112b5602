"""The demo's picture, with a row for each of its three models."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle

from vision_uq.demo.findings import Findings
from vision_uq.demo.parts import RATE, InspectedPart, count_decisions
from vision_uq.demo.street import LEVEL, Weather
from vision_uq.demo.tracking import TRACKED_RATE, TrackedPath
from vision_uq.runtime.files import replacing
from vision_uq.segmentation.results import Segmentation

_GREEN = "#1a8541"
_ORANGE = "#f27a00"
_RED = "#cf222e"
_BLUE = "#1f66c1"
_GREY = "#8c959f"
_DECISION_COLOURS = {"pass": _GREEN, "review": _ORANGE, "fail": _RED}
_PARTS_A_DECISION = 2
_TEXT_SIZE = 10.5


def write_picture(path: Path, findings: Findings) -> None:
    figure = Figure(figsize=(12, 8.7), layout="constrained")
    street, parts, tracked = figure.subfigures(3, squeeze=False, height_ratios=(2.75, 2.7, 3.0), hspace=0.06).flat
    _draw_street(street, findings.hazard, findings.weathers)
    _draw_parts(parts, findings.parts)
    _draw_path(tracked, findings.path)
    figure.supxlabel("All data is rendered. Made by vision-uq demo.", x=0.995, ha="right", size=9, color="#57606a")
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)


def _draw_street(row: SubFigure, hazard: Segmentation, weathers: dict[str, Weather]) -> None:
    _heading(row, f"A rendered street: unknown objects are marked, and {LEVEL:.0%} prediction sets widen in fog")
    photo, labels, *others = row.subplots(1, 2 + len(weathers))
    _photo(photo, hazard.image, "A hazard", "No training frame\nhas a traffic cone.")
    _photo(labels, hazard.overlay(false_alarms=None), "The model's labels", "It boxes what it\nwas never taught.")
    for found in hazard.unknown_objects():
        _box(labels, found.box, "white")
        _, _, right, bottom = found.box
        labels.text(right + 7, bottom, "unknown", size=_TEXT_SIZE, weight="bold", color="white", clip_on=True)
    for axes, (name, weather) in zip(others, weathers.items(), strict=True):
        _draw_sets(axes, name, weather.shown)


def _draw_sets(axes: Axes, title: str, result: Segmentation) -> None:
    """The photo in grey, with colour where a pixel's set holds several classes."""
    is_ambiguous = result.prediction_set(LEVEL).sum(axis=0) > 1
    if result.within_calibration:
        caption = f"Orange: {is_ambiguous.mean():.0%} of the pixels\nhave several classes."
    else:
        caption = "Outside the calibration,\nsets hold every class."
    picture = result.image.mean(axis=2, keepdims=True).repeat(3, axis=2) / 255
    opacity = 1.0 if result.within_calibration else 0.4
    picture[is_ambiguous] += opacity * (to_rgb(_ORANGE) - picture[is_ambiguous])
    _photo(axes, picture.clip(0, 1), title, caption)


def _draw_parts(row: SubFigure, parts: list[InspectedPart]) -> None:
    """It shows the first parts that got each decision."""
    _heading(
        row, f"Rendered washers: on average, at most {RATE:.0%} of bad ones pass, and {RATE:.0%} of good ones fail"
    )
    good, defective = count_decisions(parts, is_defective=False), count_decisions(parts, is_defective=True)
    groups = row.subfigures(1, 3, squeeze=False, wspace=0.05).flat
    for group, (decision, colour) in zip(groups, _DECISION_COLOURS.items(), strict=True):
        title = f"{decision.upper()}: {good[decision]} good, {defective[decision]} defective"
        group.suptitle(title, color=colour, weight="bold", size=_TEXT_SIZE + 1)
        shown = (part for part in parts if part.decision == decision)
        for axes in group.subplots(1, _PARTS_A_DECISION):
            if part := next(shown, None):
                _draw_part(axes, part.result, colour)
            else:
                axes.set_axis_off()


def _draw_part(axes: Axes, result: Segmentation, colour: str) -> None:
    _photo(axes, result.image, "", f"P(defect) = {result.presence():.2f}")
    axes.spines[:].set(visible=True, color=colour, linewidth=4)
    for found in result.objects():
        _box(axes, found.box, colour)


def _draw_path(row: SubFigure, path: TrackedPath) -> None:
    figures = f"median error {100 * np.median(path.errors):.1f} cm, {path.trusted.mean():.0%} of the poses trusted"
    _heading(row, f"A rendered video, tracked in a map made from another: {figures}")
    frame, above, errors = row.subplots(1, 3, width_ratios=(1, 1.5, 1.25))
    _photo(frame, path.photo, "The camera's view", f"{TRACKED_RATE} frames a second")

    above.plot(*path.mapped_from[:, :2].T, "--", color=_GREY, label="mapping video")
    above.plot(*path.positions[path.trusted, :2].T, ".", color=_BLUE, ms=4, label="trusted")
    above.plot(*path.positions[~path.trusted, :2].T, ".", color=_RED, ms=4, label="not trusted")
    above.set(xlabel="metres", ylim=(-1.4, 2.0))
    above.set_title("The path from above", size=_TEXT_SIZE + 1)
    above.legend(loc="upper center", ncols=3, frameon=False, fontsize=9.5, markerscale=2, columnspacing=1)

    errors.fill_between(path.seconds, 100 * path.radii, color=_BLUE, alpha=0.22, lw=0, label="its 90% radius")
    errors.plot(path.seconds, 100 * path.errors, color="k", lw=1, label="true error")
    errors.axvspan(*path.seconds[path.covered][[0, -1]], color=_GREY, alpha=0.25, lw=0, label="lens covered")
    errors.set(xlabel="seconds", yscale="log", ylim=(0.1, 300), xlim=path.seconds[[0, -1]])
    errors.set_yticks([0.1, 1, 10, 100], ["1 mm", "1 cm", "10 cm", "1 m"])
    errors.set_title("The tracker's error", size=_TEXT_SIZE + 1)
    errors.legend(loc="upper left", frameon=False, fontsize=9.5)
    for axes in (above, errors):
        axes.spines[["top", "right"]].set_visible(False)


def _heading(row: SubFigure, text: str) -> None:
    row.suptitle(text, x=0.005, ha="left", size=13, weight="bold")


def _box(axes: Axes, box: tuple[int, int, int, int], colour: str) -> None:
    """A little outside the object, so that it hides none of it."""
    left, top, right, bottom = box
    axes.add_patch(Rectangle((left - 3, top - 3), right - left + 5, bottom - top + 5, fill=False, ec=colour, lw=2))


def _photo(axes: Axes, photo: np.ndarray, title: str, caption: str) -> None:
    axes.imshow(photo, interpolation="lanczos")
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, size=_TEXT_SIZE + 1)
    axes.set_xlabel(caption, size=_TEXT_SIZE)
    axes.spines[:].set_visible(False)
