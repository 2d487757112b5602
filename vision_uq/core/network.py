"""What every network of the project offers to the sampler and to training."""

import copy
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from vision_uq.encoders.encoder import Encoder
from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.learned import make_rates_learned
from vision_uq.sampling.sampler import Features


class Network(nn.Module):
    """A network in three parts, each of which maps named tensors (batch first) to the next part's input.

    `frozen` has no trainable weight and no dropout, so training can cache its output. `shared` has no dropout, and
    with `frozen` makes the trunk, which sampling runs once. `head` is all the rest.
    """

    @property
    def has_frozen_part(self) -> bool:
        return False

    @property
    def has_dropout(self) -> bool:
        return any(isinstance(layer, Dropout) and layer.p > 0 for layer in self.modules())

    @property
    def members(self) -> list["Network"]:
        """The networks that are trained and sampled, all on the output of this one's `frozen`."""
        return [self]

    def frozen(self, images: Tensor) -> Features:
        """Take normalised images (B, 3, H, W)."""
        return {"images": images}

    def shared(self, features: Features) -> Features:
        raise NotImplementedError

    def head(self, features: Features) -> Tensor:
        raise NotImplementedError

    def views(self, images: Tensor) -> list[Tensor]:
        """What `frozen` is run on in prediction, such as the images and their mirror images."""
        return [images]

    def finish_trunk(self, frozen: Sequence[Features], embed: bool = False) -> Features:
        """The head's input, from the output of `frozen` for each of the `views`. A segmenter can add `EMBEDDING`."""
        return self.shared(frozen[0])

    def trunk(self, images: Tensor) -> Features:
        return self.finish_trunk([self.frozen(view) for view in self.views(images)])

    def describe(self, features: Features) -> Tensor:
        """A unit vector (B, D) for finding similar views, from the trunk's features, with dropout off."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.trunk(images))

    def training_outputs(self, frozen: Features) -> Features:
        """What the loss reads, from the output of `frozen`."""
        raise NotImplementedError

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """The weights that may take a gentler learning rate than the rest."""
        return []


class HeadEnsemble(Network):
    """Networks of one architecture that share the first one's frozen part. Called as a module, it is that first one."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self._members, self.heads = list(members), nn.ModuleList(members)
        _release_frozen(self.heads[1:])

    @property
    def has_frozen_part(self) -> bool:
        return self._members[0].has_frozen_part

    @property
    def members(self) -> list[Network]:
        return self._members

    def frozen(self, images: Tensor) -> Features:
        return self._members[0].frozen(images)

    def forward(self, images: Tensor) -> Tensor:
        return self._members[0](images)

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return [weight for member in self._members for weight in member.pretrained_parameters()]


class BorrowedTrunk(Network):
    """A `spare_head` on the frozen part of the network that it was copied from."""

    def __init__(self, owner: Network, head: Network) -> None:
        super().__init__()
        self.owner, self.borrower = owner, head

    @property
    def members(self) -> list[Network]:
        return [self.borrower]

    def frozen(self, images: Tensor) -> Features:
        return self.owner.frozen(images)


def spare_head(network: Network) -> Network:
    """A copy of the network's first member, without the frozen part."""
    head = copy.deepcopy(network.members[0])
    _release_frozen(head)
    return head


def _release_frozen(module: nn.Module) -> None:
    for encoder in (layer for layer in module.modules() if isinstance(layer, Encoder)):
        encoder.release_frozen()


def build_network(build: Callable[[], Network], members: int, learn_dropout: bool = False) -> Network:
    """One network or an ensemble, as `NetworkSettings` describes."""
    network = build() if members == 1 else HeadEnsemble([build() for _ in range(members)])
    if learn_dropout:
        if not network.members[0].has_dropout:
            raise ConfigError(
                "model.learn_dropout learns the rates of a network's dropout layers, and this model has none with a "
                "rate above 0. Give a rate to start from, or leave model.learn_dropout off."
            )
        make_rates_learned(network)
    return network
