"""Structure from motion: verify the matches, place the photos, mend folds, and measure the error that is left.

This is a program that `reconstruction` starts. Nothing imports it, and it imports no torch.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pycolmap

from vision_uq.relocalisation.mapping import colmap_mapper
from vision_uq.relocalisation.mapping.drift import Unknowns, draw_drift, draw_misfit
from vision_uq.relocalisation.mapping.folds import Link, find_parts
from vision_uq.relocalisation.mapping.records import (
    LEAST_PHOTOS,
    MENDING,
    PLACING,
    RESULT,
    VERIFYING,
    Job,
    PairMatches,
    Piece,
    PosedCamera,
)
from vision_uq.relocalisation.mapping.verification import verified

# A piece whose points are seen under a smaller median angle, in degrees, has no depth: the camera turned on the spot.
LEAST_PARALLAX = 2.0
# The photos are placed at most this often. A fold that is left then is cut into pieces.
MOST_ATTEMPTS = 3

# One of COLMAP's models, and what its last adjustment could change.
AdjustedModel = tuple[Any, Unknowns]


def main() -> None:
    """Read a job from standard input, and send messages to standard output."""
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever COLMAP prints must not mix with the messages
    pycolmap.logging.logtostderr = True
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)

    def send(kind: str, content: object = None) -> None:
        pickle.dump((kind, content), channel)
        channel.flush()

    send(RESULT, find_pieces(pickle.load(sys.stdin.buffer), send))


def find_pieces(job: Job, report: Callable[[str], None]) -> list[Piece]:
    """As `reconstruct` describes them. `report` is told of each step, by the name of its phase."""
    models, false_links = _unfolded_models(job, _verify(job, report), report)
    lookalikes: dict[int, str] = {}
    for link in sorted(false_links, key=lambda link: link.shared):
        first, second = link.pair
        lookalikes |= {first: job.photos[second].name, second: job.photos[first].name}
    pieces: list[Piece] = []
    for model, unknowns in sorted(models, key=lambda entry: entry[0].num_reg_images(), reverse=True):
        piece = _as_piece(model, unknowns, job, lookalikes)
        if len(set(piece).difference(*pieces)) >= LEAST_PHOTOS:  # COLMAP may place a photo in several models
            pieces.append(piece)
    return pieces


def _verify(job: Job, report: Callable[[str], None]) -> PairMatches:
    def verify(pair: tuple[int, int]) -> np.ndarray:
        return verified(job.photos[pair[0]].keypoints, job.photos[pair[1]].keypoints, job.matches[pair])

    inliers = {}
    with ThreadPoolExecutor(2) as pool:
        for pair, own in zip(job.matches, pool.map(verify, job.matches), strict=True):
            if len(own):
                inliers[pair] = own
            report(VERIFYING)
    return inliers


def _unfolded_models(
    job: Job, inliers: PairMatches, report: Callable[[str], None]
) -> tuple[list[AdjustedModel], list[Link]]:
    """The models, and the links that folded them. Without those links, true ones may take over."""
    database = job.scratch / "matches.db"
    false_links: list[Link] = []
    for attempt in range(MOST_ATTEMPTS):
        colmap_mapper.write_database(database, job.photos, inliers)
        advance = partial(report, MENDING if attempt else PLACING)
        placed = colmap_mapper.place_photos(database, job.photos, job.seed, job.known, advance)
        models: list[AdjustedModel] = []
        cut: set[tuple[int, int]] = set()
        for model, unknowns in _adjusted(placed, job):
            parts = find_parts(colmap_mapper.as_bundle(model, job.photos), job.photos, inliers, job.known)
            groups = [group for group in parts.groups if len(group) >= LEAST_PHOTOS]
            # A stray photo or two that are not torn from others are left out, which is not worth another attempt.
            if len(groups) > 1 or parts.rivals:
                cut |= {link.pair for link in (*parts.false_links, *parts.rivals)}
            if len(groups) > 1:
                false_links += parts.false_links
            if len(parts.groups) == 1:
                models.append((model, unknowns))
            else:
                attached = (group for group in groups if not job.known or group & job.known.keys())
                models += _adjusted([colmap_mapper.only(model, group) for group in attached], job)
        if not cut:
            break
        inliers = {pair: own for pair, own in inliers.items() if pair not in cut}
    return models, false_links


def _adjusted(models: list[Any], job: Job) -> Iterator[AdjustedModel]:
    """Those of COLMAP's models that have depth, after their last adjustment."""
    exact = [number for number, photo in enumerate(job.photos) if photo.exact]
    for model in models:
        if colmap_mapper.as_bundle(model, job.photos).parallax() <= LEAST_PARALLAX:
            continue
        colmap_mapper.drop_weak_points(model, job.known)
        if model.num_reg_images() >= LEAST_PHOTOS and model.num_points3D():
            unknowns = Unknowns(exact, job.known, with_centre=True)
            drift = draw_drift(colmap_mapper.as_bundle(model, job.photos), unknowns, job.seed)
            unknowns = replace(unknowns, with_centre=drift.knows_centres)
            colmap_mapper.adjust(model, unknowns)
            yield model, unknowns


def _as_piece(model: Any, unknowns: Unknowns, job: Job, lookalikes: dict[int, str]) -> Piece:
    """With its errors. This uses the model up."""
    bundle = colmap_mapper.as_bundle(model, job.photos)
    errors = draw_drift(bundle, unknowns, job.seed).poses
    if job.known:
        colmap_mapper.adjust(model, replace(unknowns, fixed=()))
        errors += draw_misfit(bundle, colmap_mapper.as_bundle(model, job.photos), job.known, job.seed)
    points = np.bincount(bundle.view_of, minlength=len(bundle.photos))
    piece = {}
    for view, number in enumerate(bundle.photos.tolist()):
        photo = job.photos[number]
        estimated = bundle.cameras[view].resized(photo.camera.width, photo.camera.height)
        piece[photo.name] = PosedCamera(
            pose=bundle.poses[view].tolist(),
            camera=photo.camera if photo.exact else estimated,
            errors=errors[:, view].tolist(),
            points=int(points[view]),
            lookalike=lookalikes.get(number, ""),
        )
    return piece


if __name__ == "__main__":
    main()
