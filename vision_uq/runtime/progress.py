"""Progress of long work, on standard error: a bar on a terminal, a line now and then in a log file."""

import time
from collections.abc import Iterable, Iterator, Sized
from typing import Self, TypeVar

from rich import progress
from rich.console import Console

from vision_uq.runtime.processes import is_first

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 20


class Progress:
    """Counts `total` steps, or an unknown number, inside a `with` block."""

    def __init__(self, title: str, total: int | None, done: int = 0) -> None:
        self._title = title
        self._total = total
        self._done = done
        self._note = ""
        self._console = Console(stderr=True, quiet=not is_first())
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=self._console,
        )
        self._task = self._bar.add_task(title, total=total, completed=done, note="")
        self._started = self._printed = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def advance(self, note: str = "") -> None:
        self._done += 1
        self._bar.update(self._task, completed=self._done, note=note)
        now = time.monotonic()
        if not self._console.is_terminal and now - self._printed > SECONDS_BETWEEN_LINES:
            self._printed = now
            line = f"{self._title}: {self._done}/{self._total or '?'} after {now - self._started:.0f} s  {note}"
            self._console.out(line.rstrip(), highlight=False)


def track(items: Iterable[Item], title: str, total: int | None = None) -> Iterator[Item]:
    """Iterate over `items`, showing progress. `total` is for those that have no length."""
    with Progress(title, len(items) if isinstance(items, Sized) else total) as shown:
        for item in items:
            yield item
            shown.advance()
