"""Whether radii hold in the user's frame, on a map that was made without its scene's poses and intrinsics.

python -m benchmarks.anchoring --scene DIR --out DIR

The training photos are mapped once, with three exact positions. Each draw then fits that map to all of the positions
with noise, and moves the test photos' results along with it.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import vision_uq
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.evaluation.record import PoseRecord
from vision_uq.relocalisation.mapping.position_control import PositionControl
from vision_uq.relocalisation.mapping.positions import KnownPositions, Position
from vision_uq.relocalisation.mapping.records import poses_of
from vision_uq.relocalisation.mapping.stages import Stages

NOISE_METRES = 1.0
DRAWS = 10


def make_map(training, out):
    """The three positions are the ends of the walk, and the photo that is farthest from the line between them."""
    (out / "photos").mkdir(parents=True, exist_ok=True)
    for frame in training.frames:
        shutil.copy2(frame.image_path, out / "photos")
    centres = training.poses[:, :3, 3]
    aside = np.linalg.norm(np.cross(centres - centres[0], centres[-1] - centres[0]), axis=1).argmax()
    rows = [",".join(map(str, [training.frames[row].image_path.name, *centres[row]])) for row in (0, aside, -1)]
    (out / "positions.csv").write_text("\n".join(["image,x,y,z", *rows]))
    return vision_uq.make_map(out / "photos", out / "map", out / "positions.csv")


def refitted(model, results, piece, control):
    """The results, had the model's reconstruction been fitted to the control's positions."""
    anchored = control.anchor(piece)
    similarity = Similarity.between_poses(model.estimator.references.poses.numpy(), poses_of(anchored.piece))
    error = anchored.map_error(similarity.scale * model.estimator.scene_size)
    axes = np.kron(np.diag([similarity.scale, 1]), similarity.rotation)
    for result in results:
        own = result.covariance - model.description.map_error.covariance(torch.tensor(result.camera_to_world)).numpy()
        pose = similarity.poses(result.camera_to_world)
        covariance = axes @ own @ axes.T + error.covariance(torch.tensor(pose)).numpy()
        moved = replace(result, camera_to_world=pose, covariance=covariance)
        yield replace(moved, trusted=moved.probability_within(*model.tolerance) >= 0.9)


def describe(name, model, results, truth):
    record = PoseRecord(results, truth, np.zeros(len(truth)), model.units, model.tolerance)
    trusted = record.column("trusted")
    wrong = trusted & ~record.errors.within(*model.tolerance)
    print(f"{name}: {trusted.sum()} of {len(truth)} trusted, {wrong.sum()} of those wrong")
    for part in ("position", "rotation"):
        errors, radii = record.error(part), record.radii(part, 0.9)
        print(
            f"  {part}: median error {np.median(errors):.4f} and radius {np.median(radii):.4f}, "
            f"{record.covered(part, 0.9).sum():.0f} covered, median ratio {np.median(radii / errors):.1f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    training, test = (vision_uq.open_dataset(arguments.scene, split) for split in ("train", "test"))
    path = make_map(training, arguments.out)
    model = vision_uq.load(path)
    results = [model.predict(sample.image) for sample in test]
    describe("Three exact positions", model, results, test.poses)

    piece = Stages.read(path.parent).pieces[0]
    for accuracy in (None, NOISE_METRES):
        rng, drawn = np.random.default_rng(0), []
        for _ in range(DRAWS):
            noisy = training.poses[:, :3, 3] + rng.normal(0, NOISE_METRES, (len(training), 3))
            known = {
                x.image_path.name: Position(tuple(own), accuracy) for x, own in zip(training.frames, noisy, strict=True)
            }
            try:
                drawn += refitted(model, results, piece, PositionControl(KnownPositions(known)))
            except vision_uq.DataError as error:
                print("Refused:", error)
        if drawn:
            truth = np.tile(test.poses, (len(drawn) // len(test), 1, 1))
            describe(f"All positions with noise, accuracy={accuracy}", model, drawn, truth)


if __name__ == "__main__":
    main()
