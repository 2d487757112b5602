"""The largest inputs that are taken. Past them comes a refusal, before the memory is asked for."""

import numbers

from vision_uq.runtime.errors import SamplingError

# Of one photo or mask.
MOST_PIXELS = 150_000_000
# So that a label fits in a byte beside void.
MOST_CLASSES = 255
MOST_SAMPLES = 100_000
# Classes times pixels in one segmentation. Each takes four bytes, raw and again calibrated.
MOST_PROBABILITIES = 4_000_000_000


def check_samples(samples: int) -> None:
    if not isinstance(samples, numbers.Integral) or samples < 1:
        raise SamplingError(f"samples must be a whole number of at least 1, not {samples!r}.")
    if samples > MOST_SAMPLES:
        raise SamplingError(
            f"samples can be at most {MOST_SAMPLES:,}, not {samples:,}. A few dozen are usually enough."
        )
