"""A user's own network as a Relocaliser."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vision_uq.core.wrapped import Adapter, Modules, WrappedSettings, wrapped_source
from vision_uq.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from vision_uq.data.readers.poses import UNSCALED
from vision_uq.relocalisation.description import RelocaliserDescription
from vision_uq.relocalisation.learned.estimator import WrappedEstimator
from vision_uq.relocalisation.relocaliser import Relocaliser
from vision_uq.relocalisation.scene import SceneFrame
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
    """Make a full model of your own pose network, with or without dropout.

    The module is not copied. It stays on its device, and keeps its weights and modes.

    Args:
        net: A trained module, or a list of them as an ensemble. It takes normalised RGB (B, 3, *size), and returns
            (B, 7): the camera's centre x y z, then its rotation from camera to world as qw qx qy qz, for OpenCV's
            camera axes. The quaternion may have any length.
        size: The (height, width) that photos are scaled to.
        output: Picks the pose from a tuple or a dict of outputs: an index, a key or a function.
        mean: Of each channel, for normalising photos in [0, 1].
        std: Likewise.
        units: Those of the centre: `metres`, or `scene units`.

    Returns:
        A model without error bars. Its `calibrate` adds them.

    Raises:
        ConfigError: `net` is not a module, or `size` or `units` is not one of the above.

    Example:
        ```python
        model = vision_uq.wrap_relocaliser(net, size=(224, 224))
        model.calibrate(held_out_pairs)
        ```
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
    source = wrapped_source(net, description.model, output, Adapter(_scalar_last))
    return Relocaliser(description, source, WrappedEstimator(description.scene, description.camera))


def _scalar_last(output: Tensor) -> Tensor:
    if output.shape[1:] != (7,):
        raise SamplingError(
            f"The network gives {tuple(output.shape[1:])} for a photo, and a pose is 7 numbers: x y z qw qx qy qz. "
            "Join two outputs with output=lambda parts: torch.cat(parts, dim=1)."
        )
    return torch.cat([output[:, :3], output[:, 4:], output[:, 3:4]], dim=1)
