"""Errors that a user can cure. The command line prints their message alone, without a traceback."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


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


class NoDropout(SamplingError):
    """No dropout feeds a model's output."""


class TrainingError(VisionUQError, RuntimeError):
    """Training cannot start or go on."""


class VisionUQWarning(UserWarning):
    """Work goes on, but the result may not be what was meant."""


def warn(message: str) -> None:
    warnings.warn(message, VisionUQWarning, stacklevel=2)


@contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    """Around the import of an optional dependency."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(f"{what} needs {error.name}. Install it with: pip install 'vision-uq[{extra}]'") from error
