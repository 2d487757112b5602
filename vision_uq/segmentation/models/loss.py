"""Class-weighted cross-entropy, and the Lovasz and Dice losses, which aim at IoU and Dice themselves."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vision_uq.data.dataset import Sample
from vision_uq.runtime.devices import to_device, with_float64
from vision_uq.runtime.errors import ConfigError, DataError
from vision_uq.sampling.sampler import Features
from vision_uq.sampling.scaling import scale_maps
from vision_uq.segmentation.evaluation.metrics import Confusion, Truth
from vision_uq.segmentation.settings import SegmentationLossSettings
from vision_uq.training.objective import Objective, Validation


def class_weights(counts: np.ndarray, settings: SegmentationLossSettings) -> np.ndarray:
    """Weights (C,) from each image's pixel counts (N, C). A class that never occurs gets 0."""
    totals = counts.sum(axis=0)
    present = totals > 0
    if not present.any():
        raise DataError("Every pixel of the training masks is void. Check data.ignore_index.")
    weights = np.zeros(len(totals))
    if settings.class_weights == "median_frequency":
        # A class's frequency counts only the images that hold it.
        frequency = totals[present] / ((counts[:, present] > 0).T @ counts.sum(axis=1))
        weights[present] = np.median(frequency) / frequency
    elif settings.class_weights == "power":
        frequency = totals[present] / totals.sum()
        weights[present] = frequency**-settings.weight_power / (frequency ** (1 - settings.weight_power)).sum()
    else:
        raise ConfigError(f"loss.class_weights is median_frequency or power, not '{settings.class_weights}'.")
    return weights


def lovasz_loss(probabilities: Tensor, truth: Tensor, negligible: float = 0.02) -> Tensor:
    """The convex extension of 1 - IoU (Berman et al., 2018), averaged over the classes that `truth` holds.

    Takes probabilities (C, N) and class indices (N,). Errors under `negligible` count as none, which spares sorting
    nearly all of them.
    """
    losses = []
    rows = probabilities.unbind()
    for index in truth.bincount().nonzero()[:, 0].tolist():
        member = (truth == index).to(probabilities.dtype)
        errors = (member - rows[index]).abs()
        large = (errors >= negligible).nonzero()[:, 0]
        errors, order = errors[large].sort(descending=True)
        missed, size = member[large[order]], member.sum()
        jaccard_loss = 1 - (size - missed.cumsum(0)) / (size + (1 - missed).cumsum(0))
        losses.append(errors @ jaccard_loss.diff(prepend=jaccard_loss.new_zeros(1)))
    return torch.stack(losses).mean() if losses else probabilities.sum()


def dice_loss(probabilities: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """1 - soft Dice, averaged over each image and each class that it holds.

    Takes probabilities (B, C, N), class indices (B, N), and which of those are `known` (B, N).
    """
    classes = torch.arange(probabilities.shape[1], device=truth.device)
    members = (truth[:, None] == classes[:, None]) & known[:, None]
    sizes, predicted = members.sum(dim=2), (probabilities * known[:, None]).sum(dim=2)
    dice = 2 * (probabilities * members).sum(dim=2) / (sizes + predicted).clamp_min(1)
    return ((1 - dice) * (sizes > 0)).sum() / (sizes > 0).sum().clamp_min(1)


def _logits_at(logits: Tensor, pixels: Tensor, height: int, width: int) -> Tensor:
    """(B, C, 1, N): the logits (B, C, h, w), scaled to `height` and `width`, at the pixels with these indices (N,)."""
    if logits.is_mps:  # its grid_sample has no gradient
        return scale_maps(logits, (height, width)).flatten(2)[:, :, None, pixels]
    grid = torch.stack([(pixels % width + 0.5) / width, (pixels // width + 0.5) / height], dim=-1) * 2 - 1
    grid = grid.expand(len(logits), 1, -1, -1)
    return F.grid_sample(logits.contiguous(), grid, padding_mode="border", align_corners=False)


class SegmentationObjective(Objective):
    """The loss over the labelled pixels, validated by mIoU."""

    weights: Tensor

    def __init__(
        self, weights: np.ndarray, ignore_index: int, pixels: int | None, lovasz: float = 0.0, dice: float = 0.0
    ) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        self._ignore_index = ignore_index
        self._pixels = pixels
        self._lovasz = lovasz
        self._dice = dice
        self.observed = Confusion(len(weights), ignore_index)

    @staticmethod
    def target(view: Sample) -> np.ndarray:
        assert view.mask is not None
        return view.mask

    def forward(self, outputs: Features, masks: np.ndarray) -> Tensor:
        logits, (height, width) = outputs["logits"].float(), masks.shape[1:]
        targets = to_device(torch.from_numpy(masks), logits.device)
        if self._pixels and self._pixels < height * width:
            # In order, so that neighbours in the list are neighbours in memory.
            chosen = torch.randint(height * width, (self._pixels,), device=targets.device).sort().values
            logits, targets = _logits_at(logits, chosen, height, width), targets.flatten(1)[:, None, chosen]
        elif logits.shape[2:] != (height, width):
            logits = F.interpolate(logits, (height, width), mode="bilinear")
        return self._loss(logits, targets.long(), targets != self._ignore_index)

    def _loss(self, logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
        """From logits (B, C, h, w), and the class of each of those pixels and whether it is `known`, (B, h, w)."""
        total = F.cross_entropy(logits, targets, self.weights, ignore_index=self._ignore_index, reduction="sum")
        loss = total / known.sum().clamp_min(1)
        if self._lovasz:
            labelled = known.flatten().nonzero()[:, 0]
            probabilities = logits.softmax(1).transpose(0, 1).flatten(1).index_select(1, labelled)
            loss = loss + self._lovasz * lovasz_loss(probabilities, targets.flatten()[labelled])
        if self._dice:
            loss = loss + self._dice * dice_loss(logits.softmax(1).flatten(2), targets.flatten(1), known.flatten(1))
        return loss

    def observe(self, outputs: Tensor, masks: np.ndarray) -> None:
        labels = with_float64(scale_maps(outputs.float(), masks.shape[1:]).max(dim=1).indices)
        self.observed.add(labels, Truth.of(to_device(torch.from_numpy(masks), labels.device), self._ignore_index))

    def validation(self, observed: Sequence[Confusion]) -> Validation:
        total, self.observed = (Confusion(len(self.weights), self._ignore_index) for _ in range(2))
        for part in observed:
            total.merge(part)
        figures = total.figures()
        return Validation(-figures["miou"], {key: figures[key] for key in ("miou", "pixel_accuracy")})
