"""Training for defects, which are rare among the photos and rarer still among the pixels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vision_uq.sampling.sampler import Features
from vision_uq.segmentation.models.loss import SegmentationObjective
from vision_uq.segmentation.settings import SegmentationLossSettings
from vision_uq.settings.training import AugmentationSettings

# The share of the draws that goes to good photos. The classes of defect have equal shares of the rest.
GOOD_SHARE = 0.35
# A step learns from a window with this share of a view's sides. This share of a defective view's windows lie on one.
WINDOW, ON_A_DEFECT = 0.5, 0.7
# Beside 1 - Dice: the weight of the cross-entropy on a defect's own pixels, and that of a class marked in vain.
_OWN_PIXELS, _INVENTED = 0.1, 0.2
# How much higher the background's logit starts.
_BACKGROUND_LEAD = 4.0


class DefectObjective(SegmentationObjective):
    """Draws defective photos often, looks at windows around their defects, and adds `defect_loss`."""

    def __init__(
        self,
        weights: np.ndarray,
        ignore_index: int,
        settings: SegmentationLossSettings,
        augment: AugmentationSettings,
        pixel_counts: np.ndarray,
        background: int,
    ) -> None:
        """`pixel_counts` (N, C) are those of the training frames."""
        super().__init__(weights, ignore_index, settings.pixels, settings.lovasz, settings.dice)
        self._background = background
        self._mirrored_axes = [axis for axis, is_on in ((-2, augment.flip_vertical), (-1, augment.flip)) if is_on]
        self.repeats = balanced_repeats(np.delete(pixel_counts, background, axis=1) > 0)

    @torch.no_grad()
    def favour_background(self, network: nn.Module) -> None:
        """Start an untrained network off at the background, so that no steps go into learning how common that is."""
        for name, bias in network.named_parameters():
            if name.endswith("classifier.bias"):
                bias[self._background] += _BACKGROUND_LEAD

    def excerpt(self, inputs: Features, target: np.ndarray, rng: np.random.Generator) -> tuple[Features, np.ndarray]:
        """A window of cached maps costs a quarter of the whole, and differs each time that the view is drawn."""
        if "pixels" in inputs:  # the encoders take only whole views
            return inputs, target
        centre = rng.random(2)
        defects = np.flatnonzero((target != self._background) & (target != self._ignore_index))
        if len(defects) and rng.random() < ON_A_DEFECT:
            centre = np.divide(np.unravel_index(rng.choice(defects), target.shape), target.shape)
            centre += rng.uniform(-0.25, 0.25, 2) * WINDOW
        shapes = [target.shape, *(x.shape[1:] for x in inputs.values())]
        of_target, *of_maps = aligned_windows(shapes, centre, WINDOW)
        axes = tuple(axis for axis in self._mirrored_axes if rng.random() < 0.5)
        maps = {name: x[:, *window].flip(axes) for (name, x), window in zip(inputs.items(), of_maps, strict=True)}
        return maps, np.flip(target[of_target], axes)

    def _loss(self, logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
        own = defect_loss(logits.flatten(2), targets.flatten(1), known.flatten(1), self._background)
        return super()._loss(logits, targets, known) + own


def balanced_repeats(held: np.ndarray) -> np.ndarray:
    """How often to draw each frame (N,), so that the shares come near those above. `held` (N, K) are its defects."""
    is_good = ~held.any(axis=1)
    frames_of_class = held.sum(axis=0)
    class_share = (1 - GOOD_SHARE) / max(1, int(np.count_nonzero(frames_of_class)))
    shares = held @ (class_share / frames_of_class.clip(min=1)) + is_good * GOOD_SHARE / max(1, is_good.sum())
    return (shares / shares.min()).round().astype(int)


def aligned_windows(shapes: Sequence[Sequence[int]], centre: np.ndarray, share: float) -> list[tuple[slice, slice]]:
    """The rows and columns of one part of a view in maps of these shapes (h, w).

    `centre` (2,) and `share` are shares of the view's sides. The part's edges are those of cells in every map, so
    it is the whole view where the maps' grids have no line in common.
    """
    spans = []
    for sides, middle in zip(zip(*shapes, strict=True), centre, strict=True):
        cells = math.gcd(*sides)
        length = math.ceil(share * cells)
        start = min(max(round(middle * cells - length / 2), 0), cells - length)
        spans.append([slice(start * side // cells, (start + length) * side // cells) for side in sides])
    return list(zip(*spans, strict=True))


def defect_loss(logits: Tensor, truth: Tensor, known: Tensor, background: int) -> Tensor:
    """A loss in which a small defect counts as much as a large one, and one invented pixel as much as many.

    Takes logits (B, C, N), class indices (B, N), and which of those are `known` (B, N). A class that an image holds
    costs 1 - soft Dice. Any other costs the cross-entropy of its likeliest pixel.
    """
    classes = torch.arange(logits.shape[1], device=truth.device)
    is_defect = classes != background
    log_probabilities = logits.log_softmax(dim=1)
    probabilities = log_probabilities.exp() * known[:, None]
    members = (truth[:, None] == classes[:, None]) & known[:, None]
    sizes = members.sum(dim=2)
    held = (sizes > 0) & is_defect

    dice = 2 * (probabilities * members).sum(dim=2) / (sizes + probabilities.sum(dim=2)).clamp_min(1)
    # Dice has no gradient once a class's probability is near 0, so a thin class would die out without this.
    own_pixels = -(log_probabilities * members).sum(dim=2) / sizes.clamp_min(1)
    missed = ((1 - dice + _OWN_PIXELS * own_pixels) * held).sum() / held.sum().clamp_min(1)

    likeliest = probabilities.max(dim=2).values.clamp(max=0.999)
    invented = (-(1 - likeliest).log() * (~held & is_defect)).sum(dim=1).mean()
    return missed + _INVENTED * invented
