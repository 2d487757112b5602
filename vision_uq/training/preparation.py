"""What is fixed before a model is built: the random state, and how photos become its input."""

import torch

from vision_uq.data.dataset import SEGMENTATION, Dataset
from vision_uq.data.preprocessing import Preprocessing
from vision_uq.data.shapes import input_size
from vision_uq.encoders.encoder import normalisation
from vision_uq.encoders.settings import EncoderSettings
from vision_uq.settings.training import TrainSettings


def seed_generators(seed: int, device: torch.device) -> None:
    """Those of the CPU and of this device alone, since the caller may be using other GPUs."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def preprocessing_for(settings: TrainSettings, frames: Dataset) -> Preprocessing:
    """Reviewed photos have no say in the size, so that a later round finds the earlier one's features in the cache."""
    frames = frames.where(not frame.reviewed for frame in frames.frames) or frames
    central = settings.input.crop if frames.task != SEGMENTATION else None
    size = input_size(frames.typical().image.shape, settings.input.short_side, central)
    mean, std = normalisation(getattr(settings.model, "encoder", None) or EncoderSettings())
    return Preprocessing(size, (central, central) if central else None, mean, std)
