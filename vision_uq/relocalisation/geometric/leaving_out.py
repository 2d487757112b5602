"""Errors of a map on its own photos, each localised without its neighbours and without the depths that they gave."""

from collections.abc import Sequence

import numpy as np
import torch

from vision_uq.geometry.poses import pose_offsets
from vision_uq.relocalisation.geometric.depths import Sightings
from vision_uq.relocalisation.geometric.locating import locate
from vision_uq.relocalisation.geometric.scene_map import SceneMap
from vision_uq.relocalisation.geometric.solver import Matches
from vision_uq.relocalisation.intrinsics import Intrinsics
from vision_uq.relocalisation.references import ReferenceViews
from vision_uq.relocalisation.settings import GeometricSettings
from vision_uq.relocalisation.uncertainty.evidence import Trials
from vision_uq.relocalisation.uncertainty.trust import Doubt
from vision_uq.runtime.progress import track

# How much of the capture is left out on each side of a photo. So is the rest of its run, whose poses err alike.
GAPS = (0.01, 1 / 30, 0.1, 1 / 3)
# A photo is tried at one gap, in turn, and at more where that would give fewer trials than this.
LEAST_TRIALS = 200
# Where a smaller share of the trials finds a pose, the runs show different places, and are not left out whole.
LEAST_FOUND = 0.15


def planned_trials(runs: Sequence[str]) -> list[tuple[int, int]]:
    """Each trial's frame and gap, as places in `runs` and in `GAPS`."""
    count = min(len(GAPS), -(-LEAST_TRIALS // len(runs)))
    planned = {}
    for frame in range(len(runs)):
        for gap in ((frame + turn * len(GAPS) // count) % len(GAPS) for turn in range(count)):
            planned[frame, int(GAPS[gap] * len(runs))] = (frame, gap)  # in a small capture, two gaps may be one
    return list(planned.values())


def left_out(runs: np.ndarray, frame: int, gap: int) -> np.ndarray:
    """Which frames (N,) a trial may not use."""
    near, own = np.abs(np.arange(len(runs)) - frame) <= GAPS[gap] * len(runs), runs == runs[frame]
    return near | own if own.mean() <= 0.5 else near


def leave_out_runs(
    earlier: SceneMap,
    sightings: Sequence[Sightings],
    runs: Sequence[str],
    references: ReferenceViews,
    settings: GeometricSettings,
    samples: int,
) -> Trials | None:
    """Trials of the views that have `sightings`. The `references` hold the `earlier` map's views, then these."""
    poses, first, names, rows = references.poses.numpy(), len(earlier), np.array(runs), []
    most = settings.most_points and settings.most_points // len(poses)
    for frame, gap in track(planned := planned_trials(runs), "Calibrating"):
        usable = np.r_[np.ones(first, bool), ~left_out(names, frame, gap)]
        similarity, order = (x[0].numpy() for x in references.most_similar_to(first + frame))
        if not len(chosen := order[usable[order]][: settings.views]):
            continue
        views = [earlier.view(v) if v < first else sightings[v - first].view(usable, most) for v in chosen]
        photo = sightings[frame].keypoints
        found = locate(Matches.find(photo, views, poses[chosen]), Intrinsics((photo.camera,)), settings, samples, 0)
        if found.doubt == Doubt.NONE:
            error = pose_offsets(references.poses[first + frame], torch.from_numpy(found.pose)).numpy()
            novelty = 1 - similarity[usable[order]][0]
            rows.append({"errors": error, "samples": samples, "raw": found.raw, "novelty": novelty, **found.evidence()})
    if len(rows) < LEAST_FOUND * len(planned) and len(set(runs)) > 1:
        return leave_out_runs(earlier, sightings, [""] * len(runs), references, settings, samples)
    return Trials.of({name: torch.tensor(np.array([row[name] for row in rows])) for name in rows[0]}) if rows else None
