"""The tasks, by name."""

from typing import get_args

from vision_uq.data.dataset import RELOCALISATION, SEGMENTATION
from vision_uq.relocalisation import models as pose_models
from vision_uq.segmentation import models as segmentation_models
from vision_uq.workflows import relocalisation, segmentation
from vision_uq.workflows.task import Task

TASKS: dict[str, Task] = {SEGMENTATION: segmentation, RELOCALISATION: relocalisation}

# The task that each kind of model settings is for.
MODEL_TASKS: dict[type, str] = {
    **dict.fromkeys(get_args(segmentation_models.ModelSettings), SEGMENTATION),
    **dict.fromkeys(get_args(pose_models.ModelSettings), RELOCALISATION),
}
