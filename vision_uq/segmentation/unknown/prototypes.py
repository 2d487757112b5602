"""What a model was taught, as a fixed number of typical embeddings."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.runtime.devices import to_device

# Eight times as many found unknown objects no better.
COUNT = 512
# Each new site adds `COUNT`. Past either limit, all are clustered anew.
MOST, MOST_BYTES = 4096, 16 * 2**20
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Prototypes:
    """Unit `vectors` (K, D), float16, on the CPU."""

    vectors: Tensor
    _uploaded: dict[torch.device, Tensor] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[type, tuple[Tensor]]:
        """A copy leaves behind what has been uploaded to a device."""
        return Prototypes, (self.vectors,)

    @classmethod
    def fit(cls, embeddings: Tensor, count: int = COUNT) -> "Prototypes":
        """Spherical k-means of unit vectors (N, D) on the CPU. The same ones always give the same."""
        embeddings = embeddings.float()
        order = torch.randperm(len(embeddings), generator=torch.Generator().manual_seed(0))
        centres = embeddings[order[:count]]
        for _ in range(_ROUNDS):
            nearest = torch.cat([(part @ centres.T).max(dim=1).indices for part in embeddings.split(2048)])
            # A centre that loses all its members stays where it was.
            centres = F.normalize((1e-3 * centres).index_add_(0, nearest, embeddings), dim=1)
        return cls(centres.half())

    def __add__(self, other: "Prototypes") -> "Prototypes":
        both = torch.cat([self.vectors, other.vectors])
        most = min(MOST, MOST_BYTES // both[0].nbytes)
        return Prototypes(both) if len(both) <= most else Prototypes.fit(both, most)

    def distances(self, embeddings: Tensor) -> Tensor:
        """One minus the cosine (..., K), from float32 unit vectors (..., D) to each prototype, on their device."""
        known = self._uploaded.get(embeddings.device)
        if known is None:
            known = F.normalize(to_device(self.vectors, embeddings.device).float(), dim=1)
            if not torch.compiler.is_exporting():
                self._uploaded[embeddings.device] = known
        return (1 - embeddings @ known.T).clamp_min(0)

    def distance(self, embeddings: Tensor, bandwidth: float) -> Tensor:
        """The mean distance (...) to those that are about `bandwidth` or less farther than the nearest."""
        distances = self.distances(embeddings)
        return (torch.softmax(distances / -bandwidth, dim=-1) * distances).sum(dim=-1)
