"""What a task tells the exporter."""

from typing import Any, Protocol

from torch import Tensor

from vision_uq.core.predictor import Predictor
from vision_uq.core.sources import SampleSource


class ExportPlan(Protocol):
    """Images are RGB (B, 3, H, W), and outputs are named tensors with the batch first.

    `metadata` go into the file as JSON. With `embed`, the outputs need the trunk's embedding.
    """

    @property
    def model(self) -> Predictor: ...

    @property
    def metadata(self) -> dict[str, Any]: ...

    @property
    def embed(self) -> bool: ...

    def cut(self, images: Tensor) -> Tensor | None:
        """The tiles (N, 3, h, w) that the network is given, if the model works in tiles."""

    def traced_outputs(self, source: SampleSource, images: Tensor, tiles: Tensor | None) -> dict[str, Tensor]:
        """The outputs, by the library's own steps but from the samples of `source`. Any size may be a symbol."""

    def expected_outputs(self, images: Tensor, seed: int) -> dict[str, Tensor]:
        """What `predict_batch` gives, for checking the file."""
