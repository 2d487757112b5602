"""The errors and the warning that the library raises."""

from vision_uq.runtime.errors import (
    ConfigError,
    DataError,
    ModelFileError,
    SamplingError,
    TrainingError,
    VisionUQError,
    VisionUQWarning,
)

__all__ = [
    "ConfigError",
    "DataError",
    "ModelFileError",
    "SamplingError",
    "TrainingError",
    "VisionUQError",
    "VisionUQWarning",
]
