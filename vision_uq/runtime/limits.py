"""The largest inputs that are taken. Past them comes a refusal, before the memory is asked for."""

import numbers

from vision_uq.runtime.errors import DataError, SamplingError

# Of one photo or mask.
MOST_PIXELS = 150_000_000
# Of what a network is given, and of either of its sides.
MOST_INPUT_PIXELS, LONGEST_INPUT_SIDE = 2**25, 2**16
# So that a label fits in a byte beside void.
MOST_CLASSES = 255
MOST_SAMPLES = 100_000
# Classes times pixels in one segmentation. Each takes four bytes, raw and again calibrated.
MOST_PROBABILITIES = 4_000_000_000


def check_size(width: int, height: int, what: str) -> None:
    if width * height > MOST_PIXELS:
        raise DataError(f"{what} is {width}x{height}, over the limit of {MOST_PIXELS:,} pixels. Scale or cut it.")


def input_size_fault(height: int, width: int) -> str:
    """Why no network can be given an input of this size, or nothing."""
    if height * width <= MOST_INPUT_PIXELS and max(height, width) <= LONGEST_INPUT_SIDE:
        return ""
    limit = f"{MOST_INPUT_PIXELS:,} pixels and {LONGEST_INPUT_SIDE:,} a side"
    return f"an input size of {width}x{height}, over the limit of {limit}"


def check_samples(samples: int) -> None:
    if not isinstance(samples, numbers.Integral) or samples < 1:
        raise SamplingError(f"samples must be a whole number of at least 1, not {samples!r}.")
    if samples > MOST_SAMPLES:
        raise SamplingError(
            f"samples can be at most {MOST_SAMPLES:,}, not {samples:,}. A few dozen are usually enough."
        )
