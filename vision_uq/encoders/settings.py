"""Which encoder, and where it is tuned, dropped and read."""

from dataclasses import dataclass, field


@dataclass
class EncoderSettings:
    # The backbone: small, a DINOv2 such as dinov2-small or dinov2-with-registers-base, or any model of timm.
    name: str = "dinov2-small"
    # The blocks whose outputs are read. Blocks past the deepest of them are left out.
    outputs: list[str] = field(default_factory=lambda: ["block12"])
    # The first block that is trained; earlier ones are frozen. None freezes all.
    tune_from: str | None = None
    # The blocks that are followed by dropout.
    dropout_after: list[str] = field(default_factory=list)
    # The rate of that dropout.
    dropout: float = 0.2
    # What that dropout leaves out: elements, channels or positions.
    dropout_kind: str = "channels"
    # DINOv2 only: the input's pixels to a patch. Under 14, the photo is enlarged, which finds smaller things.
    patch_stride: int = 14

    @property
    def bare_name(self) -> str:
        """Without the publisher, which the model hub puts in front."""
        return self.name.removeprefix("facebook/").removeprefix("timm/")
