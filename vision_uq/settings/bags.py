"""The settings of the commands that read ROS 2 bags."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class BagSettings:
    # The topic of a bag's images, where it has several.
    topic: str | None = None


@dataclass(kw_only=True)
class RigSettings:
    # The topic of a bag's odometry, where it has several, or none to leave it out.
    odometry: str | None = None
    # The camera's optical frame in the body's, as [x,y,z,qx,qy,qz,qw]. By default a bag's /tf_static gives it.
    mount: list[float] | None = None
