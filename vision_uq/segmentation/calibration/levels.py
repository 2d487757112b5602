"""How many calibration frames a conformal promise takes."""

import math

from vision_uq.runtime.errors import ConfigError

# Of area intervals and recall masks, unless another is asked for.
USUAL_LEVEL = 0.9
# An estimate for one class takes this many frames that hold it, as a promise at the usual level does.
FEWEST_EXAMPLES = 9


def frames_needed(level: float) -> int:
    """The fewest calibration frames that can support a promise at this level."""
    if not 0 < level < 1:
        raise ConfigError(f"A level is a probability between 0 and 1, such as 0.95, not {level}.")
    return math.ceil(level / (1 - level) - 1e-9)
