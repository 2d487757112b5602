"""Whether some frames span the data, or show one moment of it."""

import cv2
from scipy.spatial.distance import pdist

from vision_uq.data.dataset import Dataset
from vision_uq.data.spacing import evenly_spaced

# Frames are narrow if they differ among themselves by less than this share of what the training frames do. CamVid's val
# split has 0.48. Random samples of twenty frames had at least 0.76, on each of seven data sets.
NARROW = 0.6
# Fewer frames can be that alike by chance.
FEWEST_TO_JUDGE = 10
_MOST_READ = 48
_SIDE = 8


def is_narrow(frames: Dataset, training: Dataset) -> bool:
    if min(len(frames), len(training)) < FEWEST_TO_JUDGE:
        return False
    return _variety(frames) < NARROW * _variety(training)


def _variety(data: Dataset) -> float:
    """The mean distance between the thumbnails of two frames."""
    places = evenly_spaced(len(data), _MOST_READ)
    photos = (data.photo(data.frames[place]) for place in places)
    thumbnails = [cv2.resize(photo, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).ravel() for photo in photos]
    return float(pdist(thumbnails).mean())
