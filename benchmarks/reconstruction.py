"""Structure from motion alone: how many frames it places, and whether a place that repeats itself folds.

python -m benchmarks.reconstruction VIDEO|FOLDER [--scene DIR] [--gaps N]

With the posed --scene that the photos are from, each piece is scored against its poses. --gaps places the photos N more
times, each without two random stretches, so that true links are missing and look-alike ones are left.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import vision_uq
from vision_uq.geometry.similarity import Similarity
from vision_uq.geometry.triangulation import inverse_depths
from vision_uq.relocalisation.evaluation.metrics import PoseErrors
from vision_uq.relocalisation.features.registry import LocalFeatures
from vision_uq.relocalisation.mapping.capture import Capture
from vision_uq.relocalisation.mapping.matching import PhotoReader, link_photos
from vision_uq.relocalisation.mapping.reconstruction import reconstruct
from vision_uq.relocalisation.mapping.records import poses_of
from vision_uq.relocalisation.mapping.settings import MapSettings

FOLDED_DEGREES = 3
# Two photos with this many matches show the same place, and not one that looks alike.
STRONG_MATCHES = 300


def describe(pieces, count, truth):
    print(f"Of {count} frames, pieces of {[len(piece) for piece in pieces]}")
    for piece in pieces if truth else ():
        poses, known = poses_of(piece), np.array([truth[name] for name in piece])
        errors = PoseErrors.between(Similarity.between_poses(poses, known).poses(poses), known)
        print(
            f"  {len(piece)}: median {np.median(errors.position):.3f} and {np.median(errors.rotation):.2f} degrees, "
            f"at most {errors.rotation.max():.2f}; {(errors.rotation > FOLDED_DEGREES).sum()} over {FOLDED_DEGREES}"
        )
    print(f"  {sum(bool(x.lookalike) for piece in pieces for x in piece.values())} were kept apart from a look-alike")


def describe_worst_pair(label, poses, piece, photos, matches):
    """The two photos whose matches these poses, by name, explain least. A scene's own poses may have errors too."""
    misses = {}
    for pair, own in matches.items():
        a, b = (photos[photo] for photo in pair)
        if len(own) >= STRONG_MATCHES and a.name in piece and b.name in piece:
            first, second = (x.keypoints.with_camera(piece[x.name].camera) for x in (a, b))
            errors = inverse_depths(first.rays[own[:, 0]], poses[a.name], second.rays[own[:, 1]], poses[b.name])[2]
            misses[f"{a.name} and {b.name}"] = np.median(errors) / second.pixel_size
    if misses:
        worst = max(misses, key=misses.get)
        print(f"  Under {label}, the worst matches are those of {worst}: a median of {misses[worst]:.2f} pixels off")


def with_gaps(photos, matches, rng):
    """Without two stretches of a quarter of the photos each, which lie half of the walk apart."""
    turned = (np.arange(len(photos)) + rng.integers(len(photos))) / len(photos)
    rows = {photo: row for row, photo in enumerate(np.flatnonzero(turned % 0.5 < 0.25).tolist())}
    kept = {(rows[a], rows[b]): own for (a, b), own in matches.items() if a in rows and b in rows}
    return [photos[photo] for photo in rows], kept


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("input", type=Path)
    parser.add_argument("--scene")
    parser.add_argument("--gaps", type=int, default=0)
    arguments = parser.parse_args()
    frames = vision_uq.open_dataset(arguments.scene, None).frames if arguments.scene else ()
    truth = {frame.image_path.name: frame.camera_to_world for frame in frames}
    features = LocalFeatures.named("sift")
    capture = Capture(arguments.input, None)
    with tempfile.TemporaryDirectory() as scratch:
        chosen, _ = capture.choose_frames(Path(scratch), MapSettings.spacing)
        files = {name: capture.file_of(name, Path(scratch)) for name, reason in chosen.items() if not reason}
        reader = PhotoReader(files, features.extractor, None)
        photos, matches = link_photos(reader.read_all(), reader, features.matcher)
    pieces = reconstruct(photos, matches, seed=0)
    describe(pieces, len(photos), truth)
    if truth and pieces:
        found = dict(zip(pieces[0], poses_of(pieces[0]), strict=True))
        describe_worst_pair("the poses that were found", found, pieces[0], photos, matches)
        describe_worst_pair("the scene's poses", truth, pieces[0], photos, matches)
    print(f"{sum(os.times()[:4]):.0f} CPU seconds")
    rng = np.random.default_rng(0)
    for _ in range(arguments.gaps):
        some, their_matches = with_gaps(photos, matches, rng)
        describe(reconstruct(some, their_matches, seed=0), len(some), truth)


if __name__ == "__main__":
    main()
