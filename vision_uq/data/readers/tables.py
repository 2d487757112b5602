"""Tables with named columns, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from vision_uq.data.readers.text import Line
from vision_uq.runtime.errors import DataError

_SEPARATORS = (",", ";", "\t", " ")


@dataclass(frozen=True)
class Header:
    """`columns` gives the place of each column that was looked for, by its first name."""

    line: Line
    separator: str
    width: int
    columns: Mapping[str, int]

    @classmethod
    def find(
        cls, lines: Sequence[Line], names: Sequence[Sequence[str]], enough: Callable[[set[str]], bool]
    ) -> "Header | None":
        """The first line whose columns are `enough`. Each entry of `names` lists what one column may be called."""
        meaning = {alias: aliases[0] for aliases in names for alias in aliases}
        for line in lines[:20]:
            for separator in _SEPARATORS:
                cells = [_plain(cell) for cell in _cells(line, separator)]
                # Where two columns could be meant, the name that is listed first wins.
                columns = {meaning[alias]: cells.index(alias) for alias in reversed(meaning) if alias in cells}
                if enough(set(columns)):
                    if twice := [cells[place] for place in columns.values() if cells.count(cells[place]) > 1]:
                        raise DataError(f"{line}: two columns are called {twice[0]}.")
                    return cls(line, separator, len(cells), columns)
        return None

    def rows(self, lines: Sequence[Line]) -> list[Line]:
        """The lines below the header, without comments."""
        below = (line for line in lines if line.number > self.line.number)
        return [line for line in below if not line.text.startswith("#") or self._fits(_cells(line, self.separator))]

    def cells(self, line: Line) -> dict[str, str]:
        cells = _cells(line, self.separator)
        if not self._fits(cells):
            raise DataError(
                f"{line}: expected {self.width} cells, as in the header, and found {len(cells)}. With decimal commas, "
                "separate cells by semicolons."
            )
        return {name: cells[place].strip() for name, place in self.columns.items()}

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) > max(self.columns.values()) and not any(cells[self.width :])


def _cells(line: Line, separator: str) -> list[str]:
    try:
        return next(csv.reader([line.text], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise DataError(f"{line}: {error}.") from None


def _plain(name: str) -> str:
    """Letters and digits alone, in lower case, and without a note that the unit is the metre."""
    return re.sub(r"[(\[]m[)\]]|[\W_]", "", name.lower())
