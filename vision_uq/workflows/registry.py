"""The tasks, by name."""

from typing import get_args

from vision_uq.data.dataset import RELOCALISATION, SEGMENTATION
from vision_uq.relocalisation import settings as pose_settings
from vision_uq.relocalisation import task as relocalisation
from vision_uq.segmentation import settings as segmentation_settings
from vision_uq.segmentation import task as segmentation
from vision_uq.task import Task

TASKS: dict[str, Task] = {SEGMENTATION: segmentation, RELOCALISATION: relocalisation}

# The task that each kind of model settings is for.
MODEL_TASKS: dict[type, str] = {
    **dict.fromkeys(get_args(segmentation_settings.ModelSettings), SEGMENTATION),
    **dict.fromkeys(get_args(pose_settings.ModelSettings), RELOCALISATION),
}
