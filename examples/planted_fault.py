"""Find a fault that was planted in training, from the learned dropout rates and each layer's share of the variance.

Four cameras each see a quarter of a handwritten digit, from scikit-learn's own set, and each feeds a layer of its own.
Each fault is planted in each camera in turn. The search for it reads neither the fault nor any test label.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import Tensor, nn

import vision_uq
from program import Options, Row, at_least, progress, report

CAMERAS = ("top_left", "top_right", "bottom_left", "bottom_right")
PIXELS = 16
HIDDEN = 32
BATCH = 128
TRAINING_ROWS = 1400
LIVE_SHARE = 0.02


def shuffled(frames: Tensor) -> Tensor:
    """The camera's frames have lost their order, so they no longer belong to the labels."""
    return frames[torch.randperm(len(frames))]


def starved(frames: Tensor) -> Tensor:
    """The camera gave a blank picture for nearly all of the recording, so its layer has had little to learn from."""
    return frames * (torch.rand(len(frames), 1) < LIVE_SHARE)


FAULTS: dict[str, Callable[[Tensor], Tensor]] = {"shuffled": shuffled, "starved": starved}


class CameraRig(nn.Module):
    """From frames (B, cameras, pixels) to the logits of ten digits."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleDict({name: nn.Linear(PIXELS, HIDDEN) for name in CAMERAS})
        self.dropouts = nn.ModuleDict({name: vision_uq.LearnedDropout() for name in CAMERAS})
        self.classifier = nn.Linear(len(CAMERAS) * HIDDEN, 10)

    def forward(self, frames: Tensor) -> Tensor:
        features = [
            self.dropouts[name](self.layers[name](frames[:, index]).relu()) for index, name in enumerate(CAMERAS)
        ]
        return self.classifier(torch.cat(features, dim=1))


def read_digits() -> tuple[Tensor, Tensor]:
    """Frames (N, cameras, pixels) about a mean of 0, and labels (N,), in a fixed random order."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pictures = torch.from_numpy(digits.images[order]).float() / 8
    quarters = pictures.unfold(1, 4, 4).unfold(2, 4, 4).reshape(-1, len(CAMERAS), PIXELS)
    return quarters - quarters[:TRAINING_ROWS].mean(0), torch.from_numpy(digits.target[order])


def train(frames: Tensor, labels: Tensor, steps: int) -> CameraRig:
    net = CameraRig()
    optimiser = torch.optim.Adam(net.parameters(), 0.02, fused=True)
    for rows in torch.randint(len(frames), (steps, BATCH)):
        loss = F.cross_entropy(net(frames[rows]), labels[rows])
        loss = loss + vision_uq.dropout_penalty(net, rows=len(frames), length_scale=1.0)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return net


def examine(frames: Tensor, labels: Tensor, steps: int, seed: int) -> dict[str, np.ndarray]:
    """Train on these frames. Return each camera's rate, and its share of the variance on sound frames, by name."""
    torch.manual_seed(seed)
    net = train(frames[:TRAINING_ROWS], labels[:TRAINING_ROWS], steps)
    shares = vision_uq.MCDropout(net.eval()).variance_by_layer(frames[TRAINING_ROWS:])
    return {
        "learned rate": np.array([layer.p for layer in net.modules() if isinstance(layer, vision_uq.LearnedDropout)]),
        "share of the variance": np.array([shares[f"dropouts.{name}"] for name in CAMERAS]),
    }


def with_fault(frames: Tensor, fault: str, camera: int) -> Tensor:
    """The fault spoils the training frames only."""
    torch.manual_seed(camera)
    spoilt = frames.clone()
    spoilt[:TRAINING_ROWS, camera] = FAULTS[fault](frames[:TRAINING_ROWS, camera])
    return spoilt


def odd_one_out(values: np.ndarray) -> int:
    """The camera whose value is farthest from the median, as a ratio."""
    return int(abs(np.log(values / np.median(values))).argmax())


def summarise(fault: str, measure: str, by_trial: np.ndarray) -> Row:
    """`by_trial` is (trials, cameras), and trial i has its fault in camera i."""
    is_faulty = np.eye(len(CAMERAS), dtype=bool)
    return {
        "fault": fault,
        "measure": measure,
        "faulty camera": float(by_trial[is_faulty].mean()),
        "sound cameras": float(by_trial[~is_faulty].mean()),
        "found": sum(odd_one_out(values) == camera for camera, values in enumerate(by_trial)),
        "trials": len(by_trial),
    }


def main(words: list[str] | None = None) -> None:
    parser = Options("planted_fault", __doc__)
    parser.add_argument("--steps", type=at_least(1), default=1500, help="of each training; default: %(default)s")
    options = parser.read(words)
    frames, labels = read_digits()
    sound = examine(frames, labels, options.steps, seed=0)
    trials = {
        fault: [
            examine(with_fault(frames, fault, camera), labels, options.steps, seed=camera)
            for camera in progress(range(len(CAMERAS)), fault)
        ]
        for fault in FAULTS
    }
    rows = [
        summarise(fault, measure, np.array([trial[measure] for trial in own]))
        for fault, own in trials.items()
        for measure in sound
    ]

    figure = Figure((10, 3.2), layout="constrained")
    shown = {"no fault": sound} | {f"{CAMERAS[0]} {fault}": own[0] for fault, own in trials.items()}
    width = 0.8 / len(shown)
    for axes, measure in zip(figure.subplots(1, len(sound)), sound, strict=True):
        for place, (name, trial) in enumerate(shown.items()):
            axes.bar(np.arange(len(CAMERAS)) + (place - 1) * width, trial[measure], width, label=name)
        axes.set_xticks(range(len(CAMERAS)), CAMERAS)
        axes.set(xlabel="camera", ylabel=measure)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(shown))
    report(options.out, figure, faults=rows)


if __name__ == "__main__":
    main()
