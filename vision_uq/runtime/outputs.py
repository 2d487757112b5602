"""Output folders: one run at a time, and no file replaced or removed that the same command did not write.

Each command keeps a ledger in the folder, with a line for every file that it has put there: its path and checksum.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vision_uq.runtime import processes
from vision_uq.runtime.errors import ConfigError, warn
from vision_uq.runtime.files import guarding, remove_leftovers, replacing

LOCK_NAME = ".vision-uq.lock"
_LEDGER = ".vision-uq.{}.jsonl"
# In place of a checksum: the file may be replaced, but is never removed.
_UNKNOWN = -1


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """It is an error if another run holds the folder. The system frees the lock of a killed one.

    A folder that is made for this, and stays empty, is removed again.
    """
    with ExitStack() as stack:
        is_free = True
        if processes.is_first():
            for made in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
                stack.callback(_remove_if_empty, made)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / LOCK_NAME, timeout=0))
                stack.callback(_remove_lock, folder / LOCK_NAME)
            except Timeout:
                is_free = False
        if not all(processes.gather(is_free)):
            raise ConfigError(f"Another run is writing to {folder}. Wait for it to end, or choose another out=DIR.")
        yield


class Outputs:
    """The files that a command has written into a folder, by their paths below it with forward slashes."""

    def __init__(self, folder: Path, command: str, overwrite: bool) -> None:
        self.folder, self._command, self._overwrite = folder, command, overwrite
        self._ledger = folder / _LEDGER.format(command)
        self._checksums = _read_ledger(self._ledger)
        self._start = self._ledger.stat().st_size if self._ledger.exists() else 0

    @property
    def is_new(self) -> bool:
        """Whether the command has no ledger here."""
        return not self._start

    @property
    def names(self) -> list[str]:
        return list(self._checksums)

    def adopt(self, paths: Iterable[Path], removable: Callable[[str], bool] = lambda _: True) -> None:
        """Take over the files of a release that kept no ledger."""
        for path in filter(Path.is_file, paths):
            name = path.relative_to(self.folder).as_posix()
            self._checksums[name].add(_checksum(path) if removable(name) else _UNKNOWN)
        self._rewrite()

    def check(self, *names: str) -> None:
        """It is an error if one of these files is there and may not be replaced."""
        for name in (name for name in names if (self.folder / name).exists()):
            if name not in self._checksums:
                raise ConfigError(
                    f"{self.folder / name} was not written by {self._command}, and would be replaced. Move it, or "
                    "choose another out=DIR."
                )
            if not (self._overwrite or _UNKNOWN in self._checksums[name] or self._is_unchanged(name)):
                raise ConfigError(
                    f"{self.folder / name} was changed since {self._command} wrote it, and would be replaced. Move it, "
                    "or choose another out=DIR."
                )

    def remove(self, names: Iterable[str]) -> None:
        """Delete these of its files, and the folders that that empties. Every process must call this."""
        processes.wait()  # until none reads them any more
        changed = []
        for name in list(names):
            if not (path := self.folder / name).exists():
                del self._checksums[name]
            elif not processes.is_first():
                continue
            elif self._is_unchanged(name):
                path.unlink()
                del self._checksums[name]
                for parent in Path(name).parents[:-1]:
                    _remove_if_empty(self.folder / parent)
            elif _UNKNOWN not in self._checksums[name]:
                changed.append(path)
        if changed:
            warn(
                f"{len(changed)} earlier result(s) were changed by hand, and so are not removed, such as {changed[0]}."
            )
        self._rewrite()

    def remove_stale(self, keep: Callable[[str], bool] = lambda _: False) -> None:
        """Delete what earlier runs wrote and this one has not, apart from those to `keep`. All processes call this."""
        processes.wait()
        fresh = _read_ledger(self._ledger, self._start)
        stale = [name for name in self._checksums if name not in fresh and not keep(name)]
        self._checksums.update(fresh)
        self.remove(stale)

    def admit(self, path: Path, temporary: Path) -> None:
        """Before `temporary` takes the name `path`. The line comes first, so that a kill leaves no file unlisted."""
        name = path.relative_to(self.folder).as_posix()
        self.check(name)
        self._checksums[name].add(checksum := _checksum(temporary))
        with self._ledger.open("ab") as file:
            file.write(f"\n{json.dumps([name, checksum])}".encode())

    def _is_unchanged(self, name: str) -> bool:
        return (self.folder / name).is_file() and _checksum(self.folder / name) in self._checksums[name]

    def _rewrite(self) -> None:
        text = "".join(f"\n{json.dumps([name, x])}" for name, own in self._checksums.items() for x in own)
        processes.wait()
        if processes.is_first() and (text or self._ledger.exists()):
            with replacing(self._ledger, guarded=False) as temporary:
                temporary.write_bytes(text.encode())
        self._start = processes.gather(len(text))[0]


@contextmanager
def claimed(folder: Path, command: str, overwrite: bool = False) -> Iterator[Outputs]:
    """Lock the folder. Within the block, `replacing` notes each file that it puts there, and refuses another's.

    With `overwrite`, the command's own files are replaced even if they were changed since.
    """
    with locked(folder):
        outputs = Outputs(folder, command, overwrite)
        if processes.is_first():
            for inner in {folder, *((folder / name).parent for name in outputs.names)}:
                remove_leftovers(inner)
        processes.wait()  # until all have read the ledger
        with guarding(folder, outputs.admit):
            yield outputs
        processes.wait()


def results_in(folder: Path) -> set[Path]:
    """The files that any command has written into this folder, with their ledgers."""
    ledgers = list(folder.glob(_LEDGER.format("*")))
    return {*ledgers, *(folder / name for ledger in ledgers for name in _read_ledger(ledger))}


def _read_ledger(path: Path, start: int = 0) -> defaultdict[str, set[int]]:
    checksums = defaultdict[str, set[int]](set)
    for line in path.read_bytes()[start:].split(b"\n") if path.exists() else ():
        with suppress(ValueError, TypeError):  # a kill may have cut a line
            name, checksum = json.loads(line)
            if not (Path(name).anchor or ".." in Path(name).parts):
                checksums[name].add(checksum)
    return checksums


def _checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            crc = zlib.crc32(chunk, crc)
    return crc


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _remove_lock(path: Path) -> None:
    with suppress(OSError):  # Windows keeps an open file
        path.unlink()
