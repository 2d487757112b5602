"""A user's own network as a Relocaliser."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.wrapped import Adapter, Modules, WrappedSettings, wrapped_source
from vision_uq.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from vision_uq.data.readers.poses import UNSCALED
from vision_uq.relocalisation.learned.scene import SceneFrame
from vision_uq.relocalisation.relocaliser import Relocaliser, RelocaliserDescription
from vision_uq.runtime.errors import ConfigError, SamplingError
from vision_uq.sampling.foreign import OutputChoice
from vision_uq.splits.provenance import Provenance


def wrap_relocaliser(
    net: Modules,
    size: Sequence[int] = (224, 224),
    output: OutputChoice = None,
    *,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
    units: str = "metres",
) -> Relocaliser:
    """A full model from a trained module, or from a list of them as an ensemble, with or without dropout.

    The module takes RGB (B, 3, *size), normalised by `mean` and `std`. It returns (B, 7): the camera's centre x y z
    in `units` (`metres` or `scene units`), and its rotation from camera to world as qw qx qy qz, of any length, for
    OpenCV's camera axes. `output` picks from a tuple or dict, by index, key or function.

    The module is not copied. It stays on its device, and keeps its weights and modes.
    """
    if size is None or units not in ("metres", UNSCALED):
        raise ConfigError(f"A relocaliser needs size=(height, width), and its units are 'metres' or '{UNSCALED}'.")
    world = SceneFrame(tuple(map(tuple, np.eye(4).tolist())), 1.0)
    description = RelocaliserDescription(
        WrappedSettings.of(net, output), Preprocessing.checked(size, mean, std), Provenance(), world, units
    )
    return wrapped_relocaliser(description, net, output)


def wrapped_relocaliser(description: RelocaliserDescription, net: Modules | None, output: OutputChoice) -> Relocaliser:
    assert isinstance(description.model, WrappedSettings)
    return Relocaliser(description, source=wrapped_source(net, description.model, output, Adapter(_scalar_last)))


def _scalar_last(output: Tensor) -> Tensor:
    if output.shape[1:] != (7,):
        raise SamplingError(
            f"The network gives {tuple(output.shape[1:])} for a photo, and a pose is 7 numbers: x y z qw qx qy qz. "
            "Join two outputs with output=lambda parts: torch.cat(parts, dim=1)."
        )
    return torch.cat([output[:, :3], output[:, 4:], output[:, 3:4]], dim=1)
