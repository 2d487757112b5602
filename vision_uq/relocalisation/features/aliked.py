"""ALIKED's keypoints (Zhao et al., arXiv 2304.03608), through kornia. They survive a change of light."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from vision_uq.encoders.backbones import downloading
from vision_uq.runtime.devices import computing_in, fetch, to_device
from vision_uq.runtime.errors import ConfigError, needing_extra

# The published sizes of the network. The first is the smallest, and the one that is downloaded.
VARIANTS = ("aliked-t16", "aliked-n16", "aliked-n32")
# The numbers of a unit descriptor hardly ever exceed a half, so with this factor they fill a signed byte.
BYTE_SCALE = 254
# A smaller photo has no room for a descriptor's patch.
LEAST_SIDE = 16
# One photo's dense features take hundreds of megabytes, and torch spreads the work over the cores by itself.
_ONE_PHOTO_AT_A_TIME = threading.Lock()


class Aliked:
    """A `LearnedExtractor` whose descriptors are int8, (N, 64) or (N, 128). It starts with random weights."""

    def __init__(self) -> None:
        self._network = _random_network(VARIANTS[0])
        self._device = torch.device("cpu")

    def extract(self, image: np.ndarray, size: tuple[int, int], count: int) -> tuple[np.ndarray, np.ndarray]:
        if min(size) < LEAST_SIDE:
            descriptor_size = self._network.conv4.in_channels
            return np.zeros((0, 2)), np.zeros((0, descriptor_size), np.int8)
        scaled = torch.from_numpy(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
        with _ONE_PHOTO_AT_A_TIME, torch.inference_mode(), computing_in(torch.float32, self._device):
            self._network.dkd.n_limit = count  # the detector's limit on the number of keypoints
            found = self._network(to_device(scaled, self._device).permute(2, 0, 1)[None] / 255)[0]
            descriptors = (BYTE_SCALE * found.descriptors).round().clamp(-127, 127).to(torch.int8)
            arrived = fetch({"pixels": found.keypoints, "descriptors": descriptors})()
        return arrived["pixels"].double().numpy(), arrived["descriptors"].numpy()

    def to(self, device: torch.device) -> None:
        self._network.to(device)
        self._device = device

    def tensors(self) -> dict[str, Tensor]:
        return self._network.state_dict()

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """Their shapes tell which of the `VARIANTS` they belong to."""
        for network in map(_random_network, VARIANTS):
            if _shapes(network.state_dict()) == _shapes(tensors):
                network.load_state_dict(tensors)
                self._network = network.to(self._device)
                return
        raise ValueError(f"the extractor's weights fit none of {', '.join(VARIANTS)}")

    def download(self) -> None:
        with downloading(VARIANTS[0], "give a copy of them as features=WEIGHTS.pth"), torch.random.fork_rng([]):
            self.load_tensors(self._network.from_pretrained(VARIANTS[0]).state_dict())

    def read_weights(self, path: Path) -> None:
        """From a file such as the authors' aliked-t16.pth. No code in it is run."""
        try:
            self.load_tensors(torch.load(path, "cpu", weights_only=True))
        except Exception as error:  # torch's reader fails in many ways on a file of another kind
            raise ConfigError(
                f"{path} does not hold ALIKED's weights. Give a file such as aliked-t16.pth, or features=aliked to "
                "download that."
            ) from error


def _random_network(variant: str) -> Any:
    """Always the same one, and the caller's random state is left alone."""
    with needing_extra("aliked", "ALIKED"):
        from kornia.feature import ALIKED
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        # kornia's own threshold on the score would leave a dim or plain photo a few hundred keypoints. With 0, every
        # peak above the photo's mean score is a candidate.
        return ALIKED(variant, detection_threshold=0).eval()


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: x.shape for name, x in tensors.items()}
