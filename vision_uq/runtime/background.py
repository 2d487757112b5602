"""Reading and writing in threads, so that neither holds up sampling. Both keep only a few frames in flight."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol, TypeVar

from vision_uq.runtime.progress import track

Item = TypeVar("Item", covariant=True)
THREADS, IN_FLIGHT = 4, 8


class Indexed(Protocol[Item]):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Item: ...


def read_ahead(items: Indexed[Item], title: str) -> Iterator[Item]:
    """Iterate in order, showing progress, while the next items are being read."""
    with ThreadPoolExecutor(THREADS) as pool:
        pending = deque(pool.submit(items.__getitem__, index) for index in range(min(IN_FLIGHT, len(items))))
        for index in track(range(len(items)), title):
            if index + IN_FLIGHT < len(items):
                pending.append(pool.submit(items.__getitem__, index + IN_FLIGHT))
            yield pending.popleft().result()


@contextmanager
def write_behind() -> Iterator[Callable[..., None]]:
    """Yield `later(function, *arguments)`. The block ends once all calls are done, and raises what they raised."""
    pending: deque[Future[object]] = deque()
    with ThreadPoolExecutor(THREADS) as pool:

        def later(function: Callable[..., object], *arguments: object) -> None:
            if len(pending) >= IN_FLIGHT:
                pending.popleft().result()
            pending.append(pool.submit(function, *arguments))

        yield later
        for call in pending:
            call.result()
