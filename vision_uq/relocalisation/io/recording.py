"""What `predict` knows of its input beyond the pictures: the bag, if it is one, and the robot that filmed it."""

from dataclasses import dataclass
from pathlib import Path

from vision_uq.data.bags.messages import is_bag
from vision_uq.data.bags.reading import Bag
from vision_uq.data.bags.rig import Rig, read_rig
from vision_uq.settings.commands import PredictSettings


@dataclass(frozen=True)
class Recording:
    """`axes` are those of the poses in the bag that is to be written, or None if there is to be none."""

    bag: Bag | None
    rig: Rig
    axes: str | None

    @classmethod
    def of(cls, settings: PredictSettings) -> "Recording":
        source = Path(settings.input or "").expanduser()
        bag = Bag(source, topic=settings.topic) if is_bag(source) else None
        return cls(bag, read_rig(bag, settings), settings.bag or ("body" if bag else None))
