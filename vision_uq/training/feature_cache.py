"""The outputs of a network's frozen part, computed once for each view: in memory, and on disk past a limit."""

import hashlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from vision_uq.core.network import Network
from vision_uq.core.predictor import Predictor
from vision_uq.runtime.background import in_threads
from vision_uq.runtime.devices import computing_in, to_device
from vision_uq.runtime.files import replacing
from vision_uq.runtime.progress import track
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.samples import EMBEDDING
from vision_uq.training.views import Example, Views

BATCH, GPU_BATCH = 4, 16


class FeatureCache:
    """Entries are keyed by the view's pixels, the frozen weights, the preprocessing and the precision.

    With `keep`, every entry is also left in `folder`, where later runs find it. With `half`, entries take 16 bits.
    """

    def __init__(
        self,
        model: Predictor,
        precision: torch.dtype,
        memory_bytes: float,
        folder: Path,
        keep: bool,
        half: bool = False,
    ) -> None:
        self._model = model
        self._precision = precision
        self._folder = folder
        self._keep = keep
        self._room = memory_bytes
        self._stored = torch.float16 if half and precision == torch.float32 else precision
        self._memory: dict[str, Features] = {}
        self._identity = self._probe()

    def examples(self, views: Views, count: int, title: str) -> "CachedExamples":
        """Cache the first `count` views of every frame."""
        wanted = [(frame, view) for view in range(count) for frame in range(len(views))]
        keys, targets = [], []
        size = BATCH if self._model.device.type == "cpu" else GPU_BATCH
        loaded = in_threads(lambda which: views.example(*which), wanted)
        for _ in track(range(0, len(wanted), size), title):
            batch = list(islice(loaded, size))
            keys += self._add([inputs["pixels"] for inputs, _ in batch])
            targets += [target for _, target in batch]
        return CachedExamples(self, keys, targets)

    def get(self, key: str) -> Features:
        stored = self._memory.get(key) or safetensors.torch.load_file(self._path(key))
        return {name: x.permute(2, 0, 1).to(self._precision) for name, x in stored.items()}

    def _probe(self) -> bytes:
        """What the frozen part makes of a fixed picture stands for its layers and weights."""
        size = self._model.description.preprocessing.input_size
        picture = torch.randint(256, (3, *size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # sums round differently for each number of threads
        try:
            return hashlib.blake2b(safetensors.torch.save(self._compute([picture])[0])).digest()
        finally:
            torch.set_num_threads(threads)

    def _add(self, images: list[Tensor]) -> list[str]:
        keys = [hashlib.blake2b(x.numpy().tobytes(), digest_size=16, key=self._identity).hexdigest() for x in images]
        new = {
            key: x
            for key, x in zip(keys, images, strict=True)
            if key not in self._memory and not self._path(key).exists()
        }
        for key, features in zip(new, self._compute(list(new.values())) if new else [], strict=True):
            size = sum(x.nbytes for x in features.values())
            if size <= self._room:
                self._memory[key] = features
                self._room -= size
            if self._keep or key not in self._memory:
                with replacing(self._path(key), guarded=False) as temporary:
                    temporary.write_bytes(safetensors.torch.save(features))
        return keys

    def _compute(self, images: list[Tensor]) -> list[Features]:
        """Each image's features as (h, w, C), the layout that the networks compute in."""
        model = self._model
        assert isinstance(model.network, Network)
        with torch.no_grad(), computing_in(self._precision, model.device):
            pixels = to_device(torch.stack(images), model.device)
            batch = model.network.frozen(model.description.preprocessing.normalise(pixels))
        batch.pop(EMBEDDING, None)  # no loss reads it
        batch = {name: x.permute(0, 2, 3, 1).to("cpu", self._stored).contiguous() for name, x in batch.items()}
        return [{name: x[index].clone() for name, x in batch.items()} for index in range(len(images))]

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.safetensors"


class CachedExamples(Sequence[Example]):
    def __init__(self, cache: FeatureCache, keys: list[str], targets: list[np.ndarray]) -> None:
        self._cache = cache
        self._keys = keys
        self._targets = targets

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: int) -> Example:  # type: ignore[override]
        return self._cache.get(self._keys[index]), self._targets[index]
