"""What protects every command's outputs.

- One run at a time writes to a folder.
- Each command keeps a ledger there, with the path and checksum of every file that it wrote. It replaces and removes no
  other file.
- A file takes its name only when it is whole. A `staged` set of files does so together, and only then do earlier
  results go.
"""

import json
import os
import shutil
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


class Outputs:
    """The files that a command has written into a folder, named by their paths below it with forward slashes."""

    def __init__(self, folder: Path, command: str, overwrite: bool) -> None:
        self.folder = folder
        self._command = command
        self._overwrite = overwrite
        self._ledger = folder / _LEDGER.format(command)
        self._checksums = _read_ledger(self._ledger)
        self._written: set[str] = set()
        # The staging folder is renamed as publishing advances, so that the next run can finish it after a kill.
        self._staging, self._whole, self._moving = (
            folder / f".vision-uq.{command}.{phase}" for phase in ("staging", "whole", "moving")
        )

    @property
    def names(self) -> list[str]:
        return list(self._checksums)

    def check(self, *names: str) -> None:
        """It is an error if one of these files is there and may not be replaced."""
        for name in (name for name in names if os.path.lexists(self.folder / name)):
            if name not in self._checksums:
                cause = f"was not written by {self._command}"
            elif not (self._overwrite or self._is_unchanged(name)):
                cause = f"was changed since {self._command} wrote it"
            else:
                continue
            raise ConfigError(
                f"{self.folder / name} {cause}, and would be replaced. Move it, or choose another out=DIR."
            )

    def own(self, name: str, content: Path) -> None:
        """List `name` as the command's file, with the checksum of `content`."""
        checksum = checksum_of(content)
        self._checksums[name].add(checksum)
        self._written.add(name)
        with self._ledger.open("ab") as file:
            file.write(_line(name, checksum))

    @contextmanager
    def staged(self, resume: bool = False) -> Iterator[Path]:
        """Yield a hidden folder. If the block succeeds, its files replace all earlier results of the command.

        If the block fails, nothing changes. With `resume` the hidden folder is then kept, and the next run gets it as
        it was. Every process must call this.
        """
        if processes.is_first():
            if not resume:
                shutil.rmtree(self._staging, ignore_errors=True)
            self._staging.mkdir(exist_ok=True)
            remove_leftovers(self._staging, "**/")
        processes.wait()
        try:
            # A file that is in the way is found as soon as its replacement is, and not after all the work.
            with guarding(self._staging, lambda path, content: self._may_own(_name(path, self._staging), content)):
                yield self._staging
            processes.wait()
            if processes.is_first():
                for name in _files_in(self._staging):
                    self.admit(self.folder / name, self._staging / name)
                self._staging.rename(self._whole)
                self._publish()
        finally:
            if processes.is_first() and not resume:
                shutil.rmtree(self._staging, ignore_errors=True)

    def remove_stale(self, keep: Callable[[str], bool] = lambda _: False) -> None:
        """Delete what earlier runs wrote and this one has not, apart from those to `keep`. For the first process."""
        self._checksums = _read_ledger(self._ledger)  # with the other processes' files
        self._remove(name for name in self._checksums if name not in self._written and not keep(name))

    def admit(self, path: Path, content: Path) -> None:
        """Before `content` takes the name `path`. The line comes first, so that a kill leaves no file unlisted."""
        if self._may_own(name := _name(path, self.folder), content):
            self.own(name, content)

    def recover(self) -> None:
        """Clear up after a killed run."""
        for inner in {self.folder, *((self.folder / name).parent for name in self._checksums)}:
            remove_leftovers(inner)
        self._publish()

    def _may_own(self, name: str, content: Path) -> bool:
        """A user's file that has this very content loses nothing, and stays the user's. Any other is an error."""
        path = self.folder / name
        if name not in self._checksums and path.is_file() and checksum_of(path) == checksum_of(content):
            return False
        self.check(name)
        if blocking := next((inner for inner in path.parents if inner.is_file()), None):
            raise ConfigError(f"{blocking} is a file, where a folder is needed. Move it, or choose another out=DIR.")
        return True

    def _publish(self) -> None:
        if self._whole.exists():
            self._remove(self._checksums.keys() - set(_files_in(self._whole)))
            self._whole.rename(self._moving)
        if self._moving.exists():
            for name in _files_in(self._moving):
                self._may_own(name, self._moving / name)
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self._moving / name).replace(self.folder / name)
            shutil.rmtree(self._moving)

    def _remove(self, names: Iterable[str]) -> None:
        """Delete these files unless they were changed by hand, and the folders that this leaves empty."""
        changed = []
        for name in sorted(names):
            if (self.folder / name).exists() and not self._is_unchanged(name):
                changed.append(self.folder / name)
                continue
            (self.folder / name).unlink(missing_ok=True)
            del self._checksums[name]
            for parent in Path(name).parents[:-1]:
                _remove_if_empty(self.folder / parent)
        if changed:
            warn(
                f"{len(changed)} earlier result(s) were changed by hand, and so are not removed, such as {changed[0]}."
            )
        with replacing(self._ledger, guarded=False) as temporary:
            temporary.write_bytes(b"".join(_line(name, x) for name, own in self._checksums.items() for x in own))

    def _is_unchanged(self, name: str) -> bool:
        return (self.folder / name).is_file() and checksum_of(self.folder / name) in self._checksums[name]


@contextmanager
def claimed(folder: Path, command: str, overwrite: bool = False) -> Iterator[Outputs]:
    """Lock the folder. Within the block, `replacing` notes each file that it puts there, and refuses another's.

    With `overwrite`, the command's own files are replaced even if they were changed since.
    """
    with locked(folder):
        if processes.is_first():
            Outputs(folder, command, overwrite).recover()
        processes.wait()
        outputs = Outputs(folder, command, overwrite)
        processes.wait()  # until all have read the ledger
        with guarding(folder, outputs.admit):
            yield outputs
        processes.wait()


def new_file(out: str | None, overwrite: bool) -> Path:
    """Where a command whose result is one file may write it. Call this before the work."""
    if not out:
        raise ConfigError("Say where to write the result, with out=FILE.")
    path = Path(out).expanduser()
    if path.is_dir() or (os.path.lexists(path) and not overwrite):
        raise ConfigError(f"{path} exists. Name a new file, or replace a file with overwrite=true.")
    folder = next(outer for outer in path.absolute().parents if outer.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ConfigError(f"{folder} is no folder that may be written to. Choose another out=FILE.")
    remove_leftovers(path.parent, of=path.name)
    return path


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


def results_in(folder: Path) -> set[Path]:
    """The files that any command has written into this folder, with their ledgers."""
    ledgers = list(folder.glob(_LEDGER.format("*")))
    return {*ledgers, *(folder / name for ledger in ledgers for name in _read_ledger(ledger))}


def checksum_of(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            crc = zlib.crc32(chunk, crc)
    return crc


def _line(name: str, checksum: int) -> bytes:
    """It begins with the line end, so that it stands alone even after a line that a kill has cut."""
    return f"\n{json.dumps([name, checksum])}".encode()


def _read_ledger(path: Path) -> defaultdict[str, set[int]]:
    checksums = defaultdict[str, set[int]](set)
    for line in path.read_bytes().split(b"\n") if path.exists() else ():
        with suppress(ValueError, TypeError):
            name, checksum = json.loads(line)
            if not (Path(name).anchor or ".." in Path(name).parts):
                checksums[name].add(checksum)
    return checksums


def _name(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix()


def _files_in(folder: Path) -> list[str]:
    return sorted(_name(path, folder) for path in folder.rglob("*") if path.is_file())


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _remove_lock(path: Path) -> None:
    with suppress(OSError):  # Windows keeps an open file
        path.unlink()
