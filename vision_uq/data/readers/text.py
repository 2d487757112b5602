"""Lines, numbers and paths as data sets keep them in text files."""

from dataclasses import dataclass
from pathlib import Path

from vision_uq.errors import DataError


@dataclass(frozen=True)
class Line:
    path: Path
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}"

    @property
    def fields(self) -> list[str]:
        return self.text.split()

    def numbers(self, fields: list[str]) -> list[float]:
        try:
            return [float(field) for field in fields]
        except ValueError:
            raise DataError(
                f"{self}: expected numbers with decimal points, separated by spaces, not '{self.text[:80]}'."
            ) from None


def read_lines(path: Path) -> list[Line]:
    """The lines of a UTF-8 file, stripped, without the empty ones and `#` comments."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    lines = (Line(path, number, line.strip()) for number, line in enumerate(text.splitlines(), start=1))
    return [line for line in lines if line.text and not line.text.startswith("#")]


def child(folder: Path, name: str) -> Path | None:
    """The entry of `folder` with this name, in any letter case."""
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() == name.lower()), None)
