"""Until its last user is renamed."""

from vision_uq.data.intensity import IntensityMapping as Tones

__all__ = ["Tones"]
