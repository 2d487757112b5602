"""Files that name a data set's classes, and may give their colours or their values in the masks."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pydantic

from vision_uq.data.images import opened
from vision_uq.data.readers.paths import child
from vision_uq.data.readers.tables import Header
from vision_uq.data.readers.text import Line, holds_keys, mentions, read_json, read_lines
from vision_uq.drawing.colours import Colour
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.limits import MOST_CLASSES

BACKGROUND = "background"
# The label of LabelMe and its converters for what is void.
IGNORE = "__ignore__"
# The text chunk in which the PNG files of `predict` name their classes, as a JSON list.
CLASSES_CHUNK = "vision-uq classes"
_STEMS = (
    "classes", "class_names", "label_colors", "label_colours", "labelmap", "class_dict", "colors", "colours", "labels",
    "_classes",
)  # fmt: skip
_COLUMNS = [
    ("name", "classname", "labelname", "class", "label"),
    ("r", "red"),
    ("g", "green"),
    ("b", "blue"),
    ("value", "pixelvalue", "id", "classid", "labelid", "index"),
]
_GAP = r"[\s,;:]+"
# pandas saves whole numbers as 20.0 in a column that has a gap.
_WHOLE = r"(?:\.0+)?"
_RGB = _GAP.join(rf"(?P<{channel}>\d{{1,3}}){_WHOLE}" for channel in "rgb")
_CVAT = "NAME:R,G,B:PARTS:ACTIONS"
# What a line without a header can be.
_FORMS = {
    _CVAT: rf"(?P<name>.+?):(?:\s*{_RGB}\s*)?:[^:]*:[^:]*",
    "R G B NAME": rf"{_RGB}{_GAP}(?P<name>.+)",
    "NAME R G B": rf"(?P<name>.+?){_GAP}{_RGB}(:.*)?",
    "VALUE NAME": rf"(?P<value>\d{{1,5}}){_WHOLE}{_GAP}(?P<name>.+)",
    "NAME,VALUE": rf"(?P<name>.+?)\s*[,;:\t]\s*(?P<value>\d{{1,5}}){_WHOLE}",
}
_TITLE = r"(?i)(class|label)?[ _]?(names?|list)|class(es)?|labels?|categories|__ignore__|[^:]*:|label:color_rgb:.*"
# A cell of a spreadsheet's last row, such as `Total` or `Sum: 3 classes`.
_TOTAL = r"(?i)[\W\d]*(grand )?(totals?|sum)([\W\d]+(classes|labels|pixels))?[\W\d]*"


@dataclass
class _NnUNetFile:
    """nnU-Net's `dataset.json`. Its first version gives names by value, and its second values by name."""

    labels: dict[str, pydantic.NonNegativeInt] | dict[pydantic.NonNegativeInt, str]


@dataclass(frozen=True)
class ListedClass:
    name: str
    colour: Colour | None = None
    value: int | None = None


def class_list(root: Path, with_colours: bool = False) -> Path | None:
    """The file that lists a folder's classes. `with_colours` prefers a colour table to any other."""
    found = [path for stem in _STEMS for suffix in (".txt", ".csv") if (path := child(root, stem + suffix))]
    found += [path for path in [child(root, "dataset.json")] if path and holds_keys(path, "labels")]
    tables = [path for path in found if with_colours and mentions(path, _RGB)]
    return next(iter(tables or found), None)


def classes_in_mask(path: Path) -> list[ListedClass]:
    """Those that a mask of `predict` names. Any other file names none."""
    with suppress(DataError, pydantic.ValidationError), opened(path) as file:
        names = pydantic.TypeAdapter(list[str]).validate_json(file.info.get(CLASSES_CHUNK, "[]"))
        return [ListedClass(name, value=value) for value, name in enumerate(names)]
    return []


def class_name(label: str) -> str:
    """A label as a class's name. Tools write the background as `_background_`, `Background` and so on."""
    return BACKGROUND if label.strip(" _").lower() == BACKGROUND else label.strip()


def check_classes(names: Sequence[str], where: object) -> None:
    if not 2 <= len(names) <= MOST_CLASSES:
        raise DataError(f"{where} must give 2 to {MOST_CLASSES} classes, background included, not {len(names)}.")
    if "" in names:
        raise DataError(f"{where} gives a class no name.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise DataError(f"{where} gives the class '{twice[0]}' twice.")


def read_class_list(path: Path) -> list[ListedClass]:
    """Either every class has a colour or none has, and so with values."""
    if path.suffix.lower() == ".json":
        entries = [
            entry if isinstance(entry[0], str) else entry[::-1] for entry in read_json(path, _NnUNetFile).labels.items()
        ]
        return [ListedClass(str(name), value=int(value)) for name, value in sorted(entries, key=lambda entry: entry[1])]
    lines = read_lines(path)
    if lines and any(re.fullmatch(_TOTAL, cell) for cell in re.split("[,;\t]", lines[-1].text)):
        lines.pop()
    if header := Header.find(lines, _COLUMNS, lambda columns: "name" in columns and len(columns) > 1):
        return [_listed(header.cells(line), line) for line in header.rows(lines)]
    if len(lines) > 1 and re.fullmatch(_TITLE, lines[0].text):
        lines = lines[1:]
    for form, pattern in _FORMS.items():
        matches = [re.fullmatch(pattern, line.text) for line in lines]
        if sum(map(bool, matches)) > len(lines) / 2:
            first = next(index for index, match in enumerate(matches) if match)
            # Above the first class, only a line without numbers can be a title.
            odd = (i for i, match in enumerate(matches) if not match and (i > first or re.search(r"\d", lines[i].text)))
            if (index := next(odd, None)) is not None:
                raise DataError(
                    f"{lines[index]}: expected '{form}' as in the other lines, not '{lines[index].text[:80]}'."
                )
            rows = [(match.groupdict(), line) for match, line in zip(matches, lines, strict=True) if match]
            if form == _CVAT and not any(cells["r"] for cells, _ in rows):
                return [ListedClass(cells["name"]) for cells, _ in rows]
            return [_listed(cells, line) for cells, line in rows]
    if odd_line := next((line for line in lines if line.text.rstrip('"').endswith("::")), None):
        raise DataError(f"{odd_line}: expected CVAT's '{_CVAT}', not '{odd_line.text[:80]}'.")
    if len(lines) > 2 and lines[1].number > lines[0].number + 1 and lines[2].number == lines[1].number + 1:
        raise DataError(f"{lines[0]} stands apart like a title. Start it with # if it is one, or close the gap.")
    return [ListedClass(line.text) for line in lines]


def _listed(cells: dict[str, str], line: Line) -> ListedClass:
    numbers = {}
    for key, text in ((key, text or "") for key, text in cells.items() if key != "name"):
        is_number = re.fullmatch(r"[0-9]{1,5}(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?", plain := re.sub(",0$|,00$", "", text))
        if not is_number or float(plain) % 1 or float(plain) > (99_999 if key == "value" else 255):
            raise DataError(
                f"{line}, column {key}: values are whole numbers, and so are colours, from 0 to 255, not '{text[:40]}'."
            )
        numbers[key] = int(float(plain))
    colour = (numbers["r"], numbers["g"], numbers["b"]) if {*"rgb"} <= numbers.keys() else None
    return ListedClass(cells["name"].strip('"'), colour, numbers.get("value"))
