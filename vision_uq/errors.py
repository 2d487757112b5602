"""Errors that a user can cure. The command line prints their message alone, without a traceback."""

import warnings


class VisionUQError(Exception):
    """A mistake in what was asked for. The message names the cause and, where there is one, the cure."""


class ConfigError(VisionUQError, ValueError):
    """A setting or an argument is unknown or out of range."""


class DataError(VisionUQError, ValueError):
    """A data set, image, mask or pose cannot be used."""


class ModelFileError(VisionUQError, ValueError):
    """A model file is missing, damaged or from a newer release."""


class SamplingError(VisionUQError, ValueError):
    """A model cannot be sampled as asked."""


class TrainingError(VisionUQError, RuntimeError):
    """Training cannot start or go on."""


class VisionUQWarning(UserWarning):
    """Work goes on, but the result may not be what was meant."""


def warn(message: str) -> None:
    warnings.warn(message, VisionUQWarning, stacklevel=2)
