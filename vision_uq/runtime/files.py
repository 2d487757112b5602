"""Writing files so that a reader never sees half of one."""

import csv
import hashlib
import json
import math
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# By folder, what is asked before a file in it takes its name: given that name and the finished file, it may refuse.
_guards: dict[Path, Callable[[Path, Path], object]] = {}


@contextmanager
def guarding(folder: Path, admit: Callable[[Path, Path], object]) -> Iterator[None]:
    """Within the block, and in any thread, `replacing` calls `admit` for each file below `folder`."""
    _guards[folder] = admit
    try:
        yield
    finally:
        del _guards[folder]


@contextmanager
def replacing(path: Path, guarded: bool = True) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which becomes `path` only if the block succeeds.

    A file that is not `guarded`, such as a cache's, is no result, and stays out of the folder's ledger.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    admit = next(filter(None, map(_guards.get, path.parents)), None) if guarded else None
    # A guarded folder has one writer, so a rerun can take the very name that a killed run left behind.
    unique = "0" * 16 if admit else uuid.uuid4().hex[16:]
    temporary = path.with_name(f".{_tag(path.name)}{unique}.tmp{path.suffix[:8]}")  # some writers go by the suffix
    temporary.unlink(missing_ok=True)
    try:
        yield temporary
        if admit:
            admit(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_leftovers(folder: Path, below: str = "", of: str | None = None) -> None:
    """Delete the temporary files that a killed process left in `folder`: all, or those `of` one name.

    `below` is a pattern for subfolders, such as `**/`.
    """
    digit = "[0-9a-f]"
    for path in folder.glob(f"{below}.{_tag(of) if of else digit * 16}{digit * 16}.tmp*"):
        path.unlink()


def _tag(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def write_bytes(path: Path, content: bytes, durable: bool = False) -> None:
    """With `durable`, the content is on the disk before it takes the name, so that a power cut leaves one version."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))  # a file's name need not be valid Unicode


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(undefined_as_none(value), indent=2, default=str, ensure_ascii=False) + "\n")


def undefined_as_none(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, throughout nested dicts and lists."""
    if isinstance(value, Mapping):
        return {key: undefined_as_none(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [undefined_as_none(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows that share their keys. Undefined numbers become empty cells."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        for index, row in enumerate(rows):
            writer.writerows(map(_as_cell, cells) for cells in ([row.values()] if index else [row, row.values()]))


def _as_cell(value: Any) -> Any:
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value
    return undefined_as_none(value)
