"""A stored model's error bars on the stored photo, as a few numbers each."""

import numpy as np

import vision_uq
from tests import own_networks

# The stored segmenters were calibrated on four frames or more, which is enough for this level.
LEVEL = 0.75


def error_bars(path, photo):
    """By name. A part that the file lacks is left out."""
    module = own_networks.ensemble() if path.stem == "wrapped" else None
    model = vision_uq.load(path, "cpu", module=module)
    result = model.predict(photo)
    readings = _SEGMENTATION if model.task == "segmentation" else _RELOCALISATION
    found = {}
    for name, read in readings.items():
        try:
            found[name] = np.asarray(read(result), dtype=float).ravel().tolist()
        except vision_uq.ConfigError:
            continue
    return found


def _by_quarter(picture):
    """The means of a map's four horizontal bands."""
    return [band.mean() for band in np.array_split(picture, 4)]


_SEGMENTATION = {
    "entropy": lambda result: _by_quarter(result.entropy),
    "mutual_information": lambda result: _by_quarter(result.mutual_information),
    "variance": lambda result: _by_quarter(result.variance),
    "sets": lambda result: result.prediction_set(LEVEL).mean(axis=(1, 2)),
    "abstention": lambda result: [result.abstain(rate).mean() for rate in (0.02, 0.1)],
    "abstention_by_class": lambda result: result.abstain(0.1, by_class=True).mean(),
    "unknown": lambda result: _by_quarter(result.unknown),
    "unknown_mask": lambda result: result.unknown_mask(0.05).mean(),
    "novelty": lambda result: result.novelty,
    "familiar": lambda result: result.familiar,
    "expected_quality": lambda result: result.expected_quality,
    "areas": lambda result: [result.area_interval(name, LEVEL) for name in result.classes[:3]],
}
_RELOCALISATION = {
    "variances": lambda result: result.covariance.diagonal(),
    "raw_variances": lambda result: result.raw_covariance.diagonal(),
    "position_radii": lambda result: [result.position_radius(level) for level in (0.5, LEVEL)],
    "rotation_radii": lambda result: [result.rotation_radius(level) for level in (0.5, LEVEL)],
    "probability": lambda result: [result.probability_within(*limits) for limits in ((0.25, 5.0), (5.0, 45.0))],
    "score": lambda result: result.score,
    "novelty": lambda result: result.novelty,
    "trust": lambda result: [result.localised, result.trusted],
}
