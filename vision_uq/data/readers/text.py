"""Lines and numbers as data sets keep them in text files."""

import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pydantic

from vision_uq.runtime.errors import DataError

Schema = TypeVar("Schema")
# Spreadsheets and word processors write a minus sign or a dash where programs write a hyphen.
_MINUS_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{FULLWIDTH HYPHEN-MINUS}", "---")


@dataclass(frozen=True)
class Line:
    path: Path
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}, {'record' if self.path.suffix == '.bin' else 'line'} {self.number}"

    @property
    def fields(self) -> list[str]:
        return self.text.split()

    def numbers(self, fields: list[str], columns: Sequence[str] = ()) -> list[float]:
        """`columns` names the fields, for the message. Otherwise they are counted."""
        numbers = []
        for index, field in enumerate(fields):
            try:
                numbers.append(float(field.translate(_MINUS_SIGNS)))
            except ValueError:
                column = columns[index] if index < len(columns) else self.fields.index(field) + 1
                raise DataError(
                    f"{self}, column {column}: expected a number, not '{field[:40]}'. Correct it, or remove the row."
                    + " Numbers need decimal points, and spaces between them." * bool(re.search(r"\d[,;]", field))
                ) from None
        return numbers


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error


def read_lines(path: Path, comments: bool = False) -> list[Line]:
    """The lines of a UTF-8 file, stripped, without empty rows and, unless asked for, without `#` comments."""
    lines = (Line(path, number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), start=1))
    return [line for line in lines if line.text.strip(',;" \t') and (comments or not line.text.startswith("#"))]


def from_first(pattern: str, lines: list[Line]) -> list[Line]:
    """The lines from the first that holds `pattern`: whatever precedes it is the header."""
    return next((lines[index:] for index, line in enumerate(lines) if re.search(pattern, line.text)), [])


def mentions(path: Path, pattern: str) -> bool:
    """Whether a file's start holds `pattern`. For recognising a format, so nothing in the file is an error."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(re.search(pattern, file.read(8192), re.MULTILINE))


def holds_keys(path: Path, *keys: str) -> bool:
    """Whether a JSON file of any size has all of these keys somewhere. For recognising a format, too."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(f'"{key}"'.encode()) >= 0 for key in keys)


def read_json(path: Path, schema: type[Schema]) -> Schema:
    try:
        return pydantic.TypeAdapter(schema).validate_json(read_text(path))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise DataError(
            f"{', at '.join(filter(None, [str(path), '.'.join(map(str, first['loc']))]))}: {first['msg']}."
        ) from None
