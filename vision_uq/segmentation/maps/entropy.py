"""The entropy of the mean probabilities: the total uncertainty."""

import math
from functools import partial

from vision_uq.sampling.statistics import entropy
from vision_uq.segmentation.maps.kinds import ProbabilityMap

MAP = ProbabilityMap(name="entropy", title="entropy", unit="nats", maximum=math.log, compute=partial(entropy, dim=1))
