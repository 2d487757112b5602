"""The uncertainty maps of a segmentation. To add one, write its file here and list it below."""

from vision_uq.runtime.errors import ConfigError
from vision_uq.segmentation.maps import anomaly, entropy, mutual_information, unknown, variance
from vision_uq.segmentation.maps.kinds import UncertaintyMap

MAPS: list[UncertaintyMap] = [
    entropy.MAP,
    mutual_information.MAP,
    variance.MAP,
    unknown.MAP,
    anomaly.MAP,
]


def map_named(name: str) -> UncertaintyMap:
    for entry in MAPS:
        if entry.name == name:
            return entry
    raise ConfigError(f"Unknown uncertainty measure '{name}'. Choose from: {', '.join(x.name for x in MAPS)}.")
