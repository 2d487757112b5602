"""A map's errors on its own photos, each localised without its neighbours and without the depths that they gave."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.data.spacing import evenly_spaced
from vision_uq.geometry.poses import pose_offsets
from vision_uq.relocalisation.features.keypoints import Matcher
from vision_uq.relocalisation.geometric.depths import PairwiseDepths
from vision_uq.relocalisation.geometric.locating import locate
from vision_uq.relocalisation.geometric.matches import Matches
from vision_uq.relocalisation.geometric.scene_map import SceneMap
from vision_uq.relocalisation.geometric.settings import GeometryOptions
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.uncertainty.evidence import HeldOutErrors
from vision_uq.relocalisation.uncertainty.trust import Doubt
from vision_uq.runtime.progress import track

# The share of the capture that a trial leaves out on each side of its photo.
GAPS = (0.01, 1 / 30, 0.1, 1 / 3)
# Photos take the gaps in turn. Each is tried at several gaps if there would otherwise be fewer trials than this.
LEAST_TRIALS = 200
# Of a longer capture, this many evenly spread photos are tried. Its neighbouring frames would tell little more.
MOST_TRIALS = 400
# If a smaller share of the trials finds a pose, the runs show different places, and are not left out whole.
LEAST_FOUND = 0.15


def planned_trials(frames: int) -> list[tuple[int, int]]:
    """Each trial's frame, and the index of its gap in `GAPS`."""
    gaps_per_frame = min(len(GAPS), math.ceil(LEAST_TRIALS / frames))
    planned = {}
    for number, frame in enumerate(evenly_spaced(frames, MOST_TRIALS).tolist()):
        for turn in range(gaps_per_frame):
            gap = (number + turn * len(GAPS) // gaps_per_frame) % len(GAPS)
            # In a small capture, two gaps may leave out the same frames. The key keeps one of them.
            planned[frame, int(GAPS[gap] * frames)] = (frame, gap)
    return list(planned.values())


def left_out(runs: np.ndarray, frame: int, gap: int) -> np.ndarray:
    """Which frames (N,) a trial may not use: its neighbours, and the rest of its run, whose poses err alike."""
    near = np.abs(np.arange(len(runs)) - frame) <= GAPS[gap] * len(runs)
    same_run = runs == runs[frame]
    return near | same_run if same_run.mean() <= 0.5 else near


@dataclass(frozen=True, eq=False)
class Trials:
    """The cross-validation of the frames that were last added to a map.

    Attributes:
        map: The map, with the new frames as its last views.
        references: Its views' poses and descriptors.
        depths: Those of every new frame, whether or not its view was kept.
        descriptors: Theirs for retrieval, (N, D).
        matcher: The map's.
        options: The map's.
    """

    map: SceneMap
    references: ReferenceViews
    depths: Sequence[PairwiseDepths]
    descriptors: Tensor
    matcher: Matcher
    options: GeometryOptions

    def errors(self, runs: Sequence[str], samples: int) -> HeldOutErrors | None:
        """Of the trials that find a pose. `runs` names each new frame's run."""
        planned = planned_trials(len(runs))
        rows = []
        for frame, gap in track(planned, "Calibrating"):
            if row := self._try(frame, left_out(np.array(runs), frame, gap), samples):
                rows.append(row)
        if len(rows) < LEAST_FOUND * len(planned) and len(set(runs)) > 1:
            return self.errors([""] * len(runs), samples)
        if not rows:
            return None
        columns = {name: torch.tensor(np.array([row[name] for row in rows])) for name in rows[0]}
        return HeldOutErrors.from_tensors(columns)

    def _try(self, frame: int, hidden: np.ndarray, samples: int) -> dict[str, Any] | None:
        """A row of `HeldOutErrors` for one new frame, localised without the new frames of the mask `hidden`."""
        first_new = len(self.map) - len(self.depths)
        usable = np.r_[np.ones(first_new, bool), ~hidden]
        descriptor = F.normalize(self.descriptors[frame : frame + 1].float(), dim=1)
        similarity, order = (x[0].numpy() for x in self.references.most_similar(descriptor, len(usable)))
        chosen = order[usable[order]][: self.options.views]
        if not len(chosen):
            return None
        most = self.options.points_per_view(len(self.references.kept))
        views = [self.map.view(x) if x < first_new else self.depths[x - first_new].view(usable, most) for x in chosen]
        photo = self.depths[frame].keypoints
        poses = self.references.poses
        matches = Matches.find(self.matcher, photo, views, poses.numpy()[chosen])
        solution = locate(matches, Intrinsics((photo.camera,), certain=True), self.options, samples, seed=0)
        if solution.doubt != Doubt.NONE:
            return None
        return {
            "errors": pose_offsets(poses[first_new + frame], torch.from_numpy(solution.pose)).numpy(),
            "samples": samples,
            "sample_covariance": solution.sample_covariance,
            "novelty": 1 - similarity[usable[order]][0],
            **solution.inlier_evidence(),
        }
