"""The page with which `map` ends: a verdict, the path from above, and where to film again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from scipy import stats

from vision_uq.data.images import read_image
from vision_uq.data.readers.poses import UNSCALED
from vision_uq.geometry.ground import axes_from_above, up_direction
from vision_uq.relocalisation.mapping.control import AnchoredPiece
from vision_uq.relocalisation.mapping.records import Piece, poses_of
from vision_uq.relocalisation.mapping.tables import HOW_TO_FILM, piece_folder
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.report.page import Picture, Section, Table, new_plot, render_page
from vision_uq.report.verdict import Finding, Verdict

# A map should hold this share of the chosen frames.
LEAST_PLACED = 0.9
# A photo is weakly held by fewer points than this, or if it may be bent this many times as far as the median one.
FEW_POINTS = 50
MOST_BENDING = 3
MOST_PICTURES = 8
MOST_POINTS = 20_000
# A 90% radius, in roots of the trace of a round covariance.
_RADIUS = stats.chi(3).ppf(0.9) / np.sqrt(3)
_WEAK = "tab:red"


@dataclass(frozen=True)
class WeakStretch:
    """Frames in a row that have one `weakness`."""

    names: list[str]
    weakness: str

    def __str__(self) -> str:
        return self.names[0] if len(self.names) == 1 else f"{self.names[0]} to {self.names[-1]}"


@dataclass(frozen=True, eq=False)
class MapReport:
    """Of a finished map.

    Attributes:
        model: The model, with its map error.
        anchored: The photos that it holds.
        other_pieces: Those that do not connect with it.
        files: All chosen frames by name, in the order of capture.
        advice: What else might connect the frames, if anything.
    """

    model: Relocaliser
    anchored: AnchoredPiece
    other_pieces: Sequence[Piece]
    files: Mapping[str, Path]
    advice: str = ""

    @cached_property
    def verdict(self) -> Verdict:
        findings = [self._completeness(), self._folds(), Finding("In which frame?", self.anchored.frame)]
        findings += [self._accuracy(), self._weakness()]
        if faults := [finding for finding in findings if finding.grade == "bad"]:
            advice = Finding("What next?", " ".join(finding.cure for finding in faults))
            return Verdict(f"The map falls short: {'; '.join(x.fault for x in faults)}.", "bad", [*findings, advice])
        if self.weak_stretches:
            return Verdict(f"The map is usable, but weak in {len(self.weak_stretches)} place(s).", "neutral", findings)
        return Verdict("No fault was found in the map.", "good", findings)

    @cached_property
    def weak_stretches(self) -> list[WeakStretch]:
        piece = self.anchored.piece
        bending = {name: np.square(x.errors)[:, :3].sum(axis=1).mean() ** 0.5 for name, x in piece.items()}
        most_bending = MOST_BENDING * np.median(list(bending.values()))

        def weakness(name: str) -> str:
            if name not in piece:
                folders = (piece_folder(row) for row, other in enumerate(self.other_pieces) if name in other)
                return next((f"they do not connect with the map, and are kept in {x}" for x in folders), "not placed")
            if piece[name].points < FEW_POINTS:
                return f"fewer than {FEW_POINTS} points hold each"
            return "their poses are far less sure than the others" if bending[name] > most_bending else ""

        return [WeakStretch(list(names), cause) for cause, names in groupby(self.files, weakness) if cause]

    def html(self) -> str:
        camera = self.model.description.camera
        assert camera is not None, "a map is made with intrinsics"
        facts = {
            "Units": self.model.units,
            "Camera": f"{camera.model}, {camera.width} x {camera.height} pixels, focal length {camera.fx:.1f}, "
            f"principal point ({camera.cx:.1f}, {camera.cy:.1f})",
        }
        sections = [Section("The path from above", pictures=[self._plan()])]
        if self.weak_stretches:
            sections.append(self._where_to_film())
        return render_page("Map", facts, sections, self.verdict)

    def _completeness(self) -> Finding:
        placed = len(self.anchored.piece)
        answer = f"It holds {placed} of the {len(self.files)} chosen frames."
        if self.other_pieces:
            answer += f" {len(self.other_pieces)} more piece(s) do not connect with it, and are kept under pieces/."
        if placed >= LEAST_PLACED * len(self.files):
            return Finding("Is it whole?", answer, "good")
        cure = f"Film the gaps again, and add that and then each piece with vision-uq extend. {self.advice}".strip()
        return Finding("Is it whole?", answer, "bad", f"it holds only {placed} of {len(self.files)} frames", cure)

    def _folds(self) -> Finding:
        for piece in (self.anchored.piece, *self.other_pieces):
            for name, placed in piece.items():
                if placed.lookalike:
                    answer = f"No. Places that look alike were kept apart, such as {name} and {placed.lookalike}."
                    return Finding("Is it folded?", answer, "good")
        return Finding("Is it folded?", "No fold was found: photos that stand together see the same things.", "good")

    def _accuracy(self) -> Finding:
        question = "How exact is it?"
        length, degrees = np.median(self._radii, axis=0)
        units = self.model.units
        answer = f"Its own error adds a 90% radius of {length:.2g} {units} and {degrees:.2g} degrees at a typical view."
        tolerance = self.model.tolerance
        if tolerance is None:
            fault = "it has no error bars, so it trusts no pose"
            return Finding(question, answer, "bad", fault, "Film more, or run vision-uq calibrate.")
        if length < tolerance[0] and degrees < tolerance[1]:
            return Finding(question, answer, "good")
        limits = f"{tolerance[0]:g} {units} and {tolerance[1]:g} degrees"
        fault = f"it is so inexact that most poses get radii beyond {limits}, and are not trusted"
        measure = "Give positions=" if units == UNSCALED else "Give more exact positions= or a longer distance="
        return Finding(question, answer, "bad", fault, f"{measure}, give camera=, or set a wider tolerance.")

    def _weakness(self) -> Finding:
        if not self.weak_stretches:
            return Finding("Where is it weak?", "Nowhere: many points hold every frame.", "good")
        longest = max(self.weak_stretches, key=lambda stretch: len(stretch.names))
        return Finding("Where is it weak?", f"In {len(self.weak_stretches)} place(s). The longest is {longest}.")

    @cached_property
    def _radii(self) -> np.ndarray:
        """For each placed photo, the 90% radii (N, 2) of the map's own error: a length, and degrees."""
        error = self.model.description.map_error
        assert error is not None, "map gives every model one"
        covariances = error.covariance(torch.from_numpy(poses_of(self.anchored.piece))).numpy()
        stds = np.sqrt(covariances.diagonal(axis1=1, axis2=2).reshape(-1, 2, 3).sum(axis=2))
        return _RADIUS * stds * (1, np.degrees(1))

    def _where_to_film(self) -> Section:
        numbered = list(enumerate(self.weak_stretches, start=1))
        rows = [(f"{number}. {x}", len(x.names), x.weakness) for number, x in numbered]
        longest = sorted(numbered, key=lambda entry: -len(entry[1].names))[:MOST_PICTURES]
        middles = {number: x.names[len(x.names) // 2] for number, x in longest}
        pictures = [
            Picture.of_photo(read_image(self.files[name]), f"{number}. {name}", small=True)
            for number, name in sorted(middles.items())
        ]
        return Section("Where to film again", HOW_TO_FILM, [Table(["Frames", "Count", "Weakness"], rows)], pictures)

    def _plan(self) -> Picture:
        poses = poses_of(self.anchored.piece)
        shown = list(axes_from_above(np.array(self.anchored.up or up_direction(poses))))
        centres = poses[:, shown, 3]
        figure = new_plot(height=6.5)
        axes = figure.axes[0]
        points = self.model.estimator.map_points(MOST_POINTS)[:, shown]
        # The farthest points would leave no room for the path, so they do not count for the plot's limits.
        axes.scatter(points[:, 0], points[:, 1], s=2, linewidths=0, color="#d9cdb4", label="map")
        distances = np.linalg.norm(points - centres.mean(axis=0), axis=1)
        axes.dataLim.update_from_data_xy(points[distances <= np.quantile(distances, 0.9)], ignore=True)
        axes.plot(*centres.T, color="0.5", linewidth=0.6)
        dots = axes.scatter(centres[:, 0], centres[:, 1], c=self._radii[:, 0], s=16, vmin=0, zorder=3, label="cameras")
        figure.colorbar(dots, label=f"90% radius of the map's own error ({self.model.units})", shrink=0.7)
        if self.anchored.known:
            known = np.array(list(self.anchored.known.values()))[:, shown]
            axes.plot(*known.T, "+", color="black", markersize=9, zorder=4, label="known positions")
        self._mark_weak_stretches(axes, dict(zip(self.anchored.piece, centres, strict=True)))
        right, up = (f"{'xyz'[axis]} ({self.model.units})" for axis in shown)
        axes.set(xlabel=right, ylabel=up)
        axes.set_aspect("equal", adjustable="datalim")
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        return Picture.of_plot(figure, "In the map's own coordinates. Walls should be straight, and each there once.")

    def _mark_weak_stretches(self, axes: Axes, centres: Mapping[str, np.ndarray]) -> None:
        """One that was not placed is marked at the placed frame that is nearest in the order of capture."""
        order = {name: row for row, name in enumerate(self.files)}
        for number, stretch in enumerate(self.weak_stretches, start=1):
            nearest = min(centres, key=lambda name: abs(order[name] - order[stretch.names[0]]))
            places = np.array([centres[name] for name in stretch.names if name in centres] or [centres[nearest]])
            label = "film again" if number == 1 else None
            axes.plot(*places.T, "o", markersize=9, markerfacecolor="none", color=_WEAK, label=label)
            axes.annotate(str(number), places[0], xytext=(7, 7), textcoords="offset points", color=_WEAK)
