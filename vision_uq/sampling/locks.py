"""Letting threads sample side by side, but not while one of them traces.

`torch.export` swaps the model's weights for fake tensors, and patches `nn.Module` and torch's backend flags for the
whole process. So a trace waits for the passes in progress, of any model, and holds up new ones.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """Many threads hold it `shared`, or one `exclusive`, which goes first. A thread may nest either in the other."""

    def __init__(self) -> None:
        self._changed, self._turn = threading.Condition(), threading.RLock()
        self._sharing = Counter[int]()
        self._owner: int | None = None

    @contextmanager
    def shared(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: self._owner in (None, thread) or self._sharing[thread])
            self._sharing[thread] += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharing -= Counter([thread])
                self._changed.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:  # two threads that wait here must not wait for each other's shares
            shares = self._sharing.pop(thread, 0)
            self._changed.notify_all()
        with self._turn:
            outer = self._owner
            try:
                with self._changed:
                    self._owner = thread
                    self._changed.wait_for(lambda: not self._sharing)
                yield
            finally:
                with self._changed:
                    self._owner = outer
                    self._sharing += Counter({thread: shares})
                    self._changed.notify_all()


PASSES = SharedLock()
