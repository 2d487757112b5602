"""The tasks, by name."""

from vision_uq.data.dataset import RELOCALISATION, SEGMENTATION
from vision_uq.relocalisation import task as relocalisation
from vision_uq.relocalisation.settings import PoseModelSettings
from vision_uq.segmentation import task as segmentation
from vision_uq.task import Task

TASKS: dict[str, Task] = {SEGMENTATION: segmentation, RELOCALISATION: relocalisation}


def task_of(model_settings: object) -> str:
    """The task that a kind of model is for."""
    return RELOCALISATION if isinstance(model_settings, PoseModelSettings) else SEGMENTATION
