"""The settings of the commands that read ROS 2 bags."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class BagSettings:
    # The topic of a bag's images, where it has several.
    topic: str | None = None
