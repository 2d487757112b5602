"""A descriptor of a photo that keeps nothing of where things are in it, so that no picture can be made from it."""

import torch
import torch.nn.functional as F
from torch import Tensor

BINS = 16
# The bins span this many standard deviations to each side: of a colour, and of a difference between two values.
COLOUR_RANGE = 2.5
DIFFERENCE_RANGE = 1.5


def histogram_descriptor(thumbnails: Tensor) -> Tensor:
    """Unit vectors (B, 7 BINS) for small RGB images (B, 3, h, w), whatever their brightness and contrast.

    They hold the square roots of seven histograms over the whole image: of the three colours, of two differences
    between colours, and of the horizontal and the vertical gradient.
    """
    pixels = thumbnails.flatten(1)
    standardised = F.normalize(pixels - pixels.mean(dim=1, keepdim=True), dim=1) * pixels.shape[1] ** 0.5
    red, green, blue = standardised.reshape(thumbnails.shape).unbind(dim=1)
    grey = (red + green + blue) / 3
    differences = (red - green, green - blue, grey[:, :, 1:] - grey[:, :, :-1], grey[:, 1:] - grey[:, :-1])
    histograms = [_histogram(colour, COLOUR_RANGE) for colour in (red, green, blue)]
    histograms += [_histogram(difference, DIFFERENCE_RANGE) for difference in differences]
    return F.normalize(torch.cat(histograms, dim=1).sqrt(), dim=1)


def _histogram(values: Tensor, limit: float) -> Tensor:
    """(B, BINS). Each value is shared between its nearest bins, so that a small change moves the result little."""
    positions = (values.flatten(1).clamp(-limit, limit) / limit + 1) * (BINS - 1) / 2
    bins = torch.arange(BINS, device=values.device)
    return (-(positions[..., None] - bins).square()).exp().mean(dim=1)
