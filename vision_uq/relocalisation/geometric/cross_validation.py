"""A map's errors on its own photos, each localised without its neighbours and without the depths that they gave."""

import math
from collections.abc import Sequence

import numpy as np
import torch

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
# If a smaller share of the trials finds a pose, the runs show different places, and are not left out whole.
LEAST_FOUND = 0.15


def planned_trials(frames: int) -> list[tuple[int, int]]:
    """Each trial's frame, and the index of its gap in `GAPS`."""
    gaps_per_frame = min(len(GAPS), math.ceil(LEAST_TRIALS / frames))
    planned = {}
    for frame in range(frames):
        for turn in range(gaps_per_frame):
            gap = (frame + turn * len(GAPS) // gaps_per_frame) % len(GAPS)
            # In a small capture, two gaps may leave out the same frames. The key keeps one of them.
            planned[frame, int(GAPS[gap] * frames)] = (frame, gap)
    return list(planned.values())


def left_out(runs: np.ndarray, frame: int, gap: int) -> np.ndarray:
    """Which frames (N,) a trial may not use: its neighbours, and the rest of its run, whose poses err alike."""
    near = np.abs(np.arange(len(runs)) - frame) <= GAPS[gap] * len(runs)
    same_run = runs == runs[frame]
    return near | same_run if same_run.mean() <= 0.5 else near


def cross_validate(
    earlier: SceneMap,
    depths: Sequence[PairwiseDepths],
    runs: Sequence[str],
    references: ReferenceViews,
    matcher: Matcher,
    options: GeometryOptions,
    samples: int,
) -> HeldOutErrors | None:
    """The errors of the new views, which have `depths` and `runs`. `references` are the `earlier` views, then these."""
    poses = references.poses.numpy()
    first_new = len(earlier)
    most = options.points_per_view(len(poses))
    planned = planned_trials(len(runs))
    rows = []
    for frame, gap in track(planned, "Calibrating"):
        usable = np.r_[np.ones(first_new, bool), ~left_out(np.array(runs), frame, gap)]
        similarity, order = (x[0].numpy() for x in references.most_similar_to(first_new + frame))
        chosen = order[usable[order]][: options.views]
        if not len(chosen):
            continue
        views = [earlier.view(v) if v < first_new else depths[v - first_new].view(usable, most) for v in chosen]
        photo = depths[frame].keypoints
        matches = Matches.find(matcher, photo, views, poses[chosen])
        solution = locate(matches, Intrinsics((photo.camera,), certain=True), options, samples, seed=0)
        if solution.doubt == Doubt.NONE:
            row = {
                "errors": pose_offsets(references.poses[first_new + frame], torch.from_numpy(solution.pose)).numpy(),
                "samples": samples,
                "sample_covariance": solution.sample_covariance,
                "novelty": 1 - similarity[usable[order]][0],
            }
            rows.append(row | solution.inlier_evidence())
    if len(rows) < LEAST_FOUND * len(planned) and len(set(runs)) > 1:
        return cross_validate(earlier, depths, [""] * len(runs), references, matcher, options, samples)
    if not rows:
        return None
    return HeldOutErrors.from_tensors({name: torch.tensor(np.array([row[name] for row in rows])) for name in rows[0]})
