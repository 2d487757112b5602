"""What every network of the project offers to the sampler and to training."""

from torch import Tensor, nn

from vision_uq.sampling.sampler import Features


class Network(nn.Module):
    """A network in three parts, each of which maps named tensors (batch first) to the next part's input.

    `frozen` has no trainable weight and no dropout, so training can cache its output. `shared` has no dropout, and
    with `frozen` makes the trunk, which sampling runs once. `head` is all the rest.
    """

    @property
    def has_frozen_part(self) -> bool:
        return False

    def frozen(self, images: Tensor) -> Features:
        """Take normalised images (B, 3, H, W)."""
        return {"images": images}

    def shared(self, features: Features) -> Features:
        raise NotImplementedError

    def head(self, features: Features) -> Tensor:
        raise NotImplementedError

    def trunk(self, images: Tensor) -> Features:
        return self.shared(self.frozen(images))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.trunk(images))

    def training_outputs(self, frozen: Features) -> Features:
        """What the loss reads, from the output of `frozen`."""
        raise NotImplementedError

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """The weights that may take a gentler learning rate than the rest."""
        return []
