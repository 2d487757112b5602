"""Counts that add up, so that several processes can each evaluate a part of the frames."""

from typing import Any, ClassVar, Self


class Tally:
    """`SUMS` names the attributes that add up: numbers, arrays, other tallies, and lists or dicts of those."""

    SUMS: ClassVar[tuple[str, ...]]

    def merge(self, other: Self) -> None:
        """Count the other's frames too."""
        for name in self.SUMS:
            setattr(self, name, _sum(getattr(self, name), getattr(other, name)))


def _sum(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, Tally):
        ours.merge(theirs)
        return ours
    if isinstance(ours, dict):
        return ours | {key: _sum(ours[key], value) if key in ours else value for key, value in theirs.items()}
    if isinstance(ours, list):
        return [_sum(*pair) for pair in zip(ours, theirs, strict=True)]
    return ours + theirs
