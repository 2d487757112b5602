"""One reading of a folder: what the user said about it, and what was found amiss."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from vision_uq.runtime.errors import DataError, warn

Item = TypeVar("Item")
Parsed = TypeVar("Parsed")
SHOWN = 5
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class Problems:
    """Reading goes on past a fault, so that all can be listed. `left_out` says where frames stand, by reason."""

    errors: list[str] = field(default_factory=list)
    left_out: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @contextmanager
    def noted(self) -> Iterator[None]:
        """A DataError ends the block, and is kept."""
        try:
            yield
        except DataError as error:
            self.errors.append(str(error))

    def each(self, parse: Callable[[Item], Parsed], items: Iterable[Item]) -> list[Parsed]:
        """`parse` of every item that it does not refuse."""
        parsed = []
        for item in items:
            with self.noted():
                parsed.append(parse(item))
        return parsed

    def raise_first(self) -> None:
        """Raise the first error, or else give one warning for each reason that frames were left out for."""
        if self.errors:
            others = len(set(self.errors)) - 1
            raise DataError(self.errors[0] + (f" (And {others} more: vision-uq inspect lists them.)" if others else ""))
        for reason, places in self.left_out.items():
            shown = "; ".join(places[:SHOWN]) + ("; ..." if len(places) > SHOWN else "")
            warn(f"Left out {len(places)} frame(s) {reason}: {shown}")


@dataclass(frozen=True)
class Reading:
    """The folder, and what the user's `data.*` settings of the same names say about it."""

    root: Path
    classes: tuple[str, ...] | None = None
    ignore_index: int | None = None
    problems: Problems = field(default_factory=Problems)
    masks: str | None = None
    binary: bool | None = None
    groups: str | None = None
    find_copies: bool = True


def split_called(name: str) -> str | None:
    """The split that a folder or a cell is named after, such as `val` for `Validation`."""
    return _SPLIT_WORDS.get(name.lower())


def split_within(name: str) -> str | None:
    """The split that a word of a name stands for, such as `val` in `instances_val2017`."""
    return next(filter(None, map(split_called, reversed(re.findall("[A-Za-z]+", name)))), None)
