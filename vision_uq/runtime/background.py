"""Reading and writing in threads, so that neither holds up the model. Only a few frames are in flight at once."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

from vision_uq.runtime.progress import track

Item = TypeVar("Item")
Result = TypeVar("Result", covariant=True)
THREADS = min(8, 2 * (os.cpu_count() or 1))
PIXELS_IN_FLIGHT = 2**24


class Indexed(Protocol[Result]):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Result: ...


def in_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int = THREADS,
    pixels: Callable[[Item, Result], int] | None = None,
) -> Iterator[Result]:
    """`map`, with threads that work ahead of the caller. `items` are drawn in the caller's thread.

    `pixels` says how large a finished item was, so that huge photos go one or two at a time.
    """
    if not threads:
        yield from map(function, items)
        return
    pending: deque[tuple[Item, Future[Result]]] = deque()
    pool = ThreadPoolExecutor(threads)
    ahead = 1 if pixels else 2 * threads
    try:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            while len(pending) > ahead:
                oldest, future = pending.popleft()
                if pixels:
                    ahead = min(2 * threads, max(1, PIXELS_IN_FLIGHT // max(1, pixels(oldest, future.result()))))
                yield future.result()
        while pending:
            yield pending.popleft()[1].result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetched(items: Iterable[Item], ahead: int = 8) -> Iterator[Item]:
    """The items of what can only be read in order, such as a video, drawn by one thread ahead of the caller."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as pool:
        pending = deque(pool.submit(next, remaining, None) for _ in range(ahead))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, remaining, None))
            yield item


def read_ahead(items: Indexed[Result], title: str) -> Iterator[Result]:
    """Iterate in order, showing progress, while the next items are being read."""
    return track(in_threads(items.__getitem__, range(len(items)), pixels=_photo_pixels), title, len(items))


def _photo_pixels(_: int, sample: object) -> int:
    image = getattr(sample, "image", None)
    return 0 if image is None else image.shape[0] * image.shape[1]
