"""Positions on the Earth."""

import numpy as np

from vision_uq.runtime.errors import needing_extra

# Over one site, latitude and longitude spread by less than this many degrees (11 km), and by less than this share of
# their own size. As metres, such numbers would put all cameras within 10 cm of each other, far from the origin.
MOST_DEGREES = 0.1
MOST_SHARE = 0.01


def look_like_degrees(positions: np.ndarray) -> bool:
    """Whether x and y of positions (N, 3) are a longitude and a latitude, in either order, and not lengths."""
    smaller, larger = np.sort(np.abs(positions[:, :2]).max(axis=0))
    spread = np.ptp(positions[:, :2], axis=0).max()
    return bool(smaller <= 90 and larger <= 360 and 0 < spread < min(MOST_DEGREES, MOST_SHARE * larger))


def east_north_up(places: np.ndarray) -> np.ndarray:
    """Metres (N, 3) from the first of these places (N, 3): WGS 84 latitude and longitude in degrees, and altitude."""
    with needing_extra("colmap", "A table of latitudes and longitudes"):
        import pymap3d
    return np.stack(pymap3d.geodetic2enu(*places.T, *places[0]), axis=1)
