"""A user's own network as a Segmenter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from vision_uq.core.wrapped import Adapter, Modules, WrappedSettings, wrapped_source
from vision_uq.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from vision_uq.drawing.colours import class_colours
from vision_uq.runtime.errors import ConfigError, SamplingError
from vision_uq.runtime.limits import MOST_CLASSES
from vision_uq.sampling.foreign import OutputChoice
from vision_uq.sampling.statistics import ACTIVATIONS
from vision_uq.segmentation.segmenter import Segmenter, SegmenterDescription
from vision_uq.segmentation.unknown.embedding import WidestMap
from vision_uq.splits.provenance import Provenance

# A prime, so that no two channels of a map repeat each other.
_MASK_PERIOD = 1_048_573


def wrap_segmenter(
    net: Modules,
    classes: Sequence[str],
    size: Sequence[int] | None = None,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
    activation: str = "softmax",
    output: OutputChoice = None,
    *,
    ignore_index: int | None = None,
    bgr: bool = False,
) -> Segmenter:
    """Make a full model of your own trained network, with or without dropout.

    The network is not copied. It stays on its device, and keeps its weights and modes.

    Args:
        net: A module, or a list of them as an ensemble. It takes normalised photos (B, 3, H, W), and returns
            (B, C, h, w) of any size, with a channel for each class.
        classes: The names of its classes, in order.
        size: The (height, width) that photos are scaled to. Without it, each photo keeps its own size.
        mean: What is subtracted from RGB in [0, 1]. With one number, the network gets grey photos (B, 1, H, W).
        std: What that is then divided by.
        activation: `softmax` if the network gives logits, `none` if it gives probabilities, and `sigmoid` if it gives
            one logit, which is of the second of two classes.
        output: An index, a key or a function that picks from a tuple or dict. `out` and `logits` are found without it.
        ignore_index: The masks' value for void, where that is not 255.
        bgr: Whether the network takes blue first, as OpenCV reads photos. `mean` and `std` are still those of RGB.

    Returns:
        A model that has no calibration yet.

    Raises:
        ConfigError: If an argument makes no sense. A network that does not suit them is refused at its first pass.

    Example:
        ```python
        model = vision_uq.wrap_segmenter(net, classes=["background", "crack"], size=(256, 256))
        model.calibrate(validation_pairs)
        ```
    """
    names = () if isinstance(classes, str) or not hasattr(classes, "__iter__") else tuple(map(str, classes))
    if not 2 <= len(names) == len(set(names)) <= MOST_CLASSES:
        raise ConfigError(f"classes lists 2 to {MOST_CLASSES} different names, such as ['background', 'crack'].")
    if activation not in ACTIVATIONS:
        raise ConfigError(f"Unknown activation '{activation}'. Choose from: {', '.join(ACTIVATIONS)}.")
    if activation == "sigmoid" and len(names) != 2:
        raise ConfigError(
            "activation='sigmoid' is for one channel and two classes. A pixel has one class, not several."
        )
    description = SegmenterDescription(
        replace(WrappedSettings.of(net, output, activation), mask_period=_MASK_PERIOD if size is None else None),
        replace(Preprocessing.checked(size, mean, std), bgr=bool(bgr)),
        Provenance(ignore_index=ignore_index, classes=names),
        names,
        class_colours(names),
    )
    return wrapped_segmenter(description, net, output)


def wrapped_segmenter(description: SegmenterDescription, net: Modules | None, output: OutputChoice) -> Segmenter:
    model = description.model
    assert isinstance(model, WrappedSettings)
    convert = partial(_as_logits, len(description.classes), model.activation)
    adapter = Adapter(convert, commutes=model.activation != "none", activation=model.activation, embedder=WidestMap)
    return Segmenter(description, source=wrapped_source(net, model, output, adapter))


def _as_logits(classes: int, activation: str | None, output: Tensor) -> Tensor:
    """(B, C, h, w), for a softmax."""
    output = output[:, None] if output.ndim == 3 and activation != "softmax" else output
    binary = classes == 2 and activation != "softmax" and output.shape[1:2] == (1,)
    if output.ndim != 4 or not (binary or (output.shape[1] == classes and activation != "sigmoid")):
        raise SamplingError(
            f"The network gives {tuple(output.shape[1:])} for a photo, and {classes} classes need "
            f"({classes}, H, W) with activation='softmax'. One channel, with activation='sigmoid', is two classes."
        )
    if activation == "none":
        output = output.float()
        return (torch.cat([1 - output, output], dim=1) if binary else output).clamp_min(1e-30).log()
    return torch.cat([torch.zeros_like(output), output], dim=1) if binary else output
