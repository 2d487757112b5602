"""The report's parts, and their rendering. All text is escaped."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from vision_uq.report.verdict import Verdict

Cell = str | float | Sequence[float]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Picture:
    """`source` is a data URL. A `small` picture shares its row with others."""

    source: str
    caption: str
    small: bool = False

    @classmethod
    def of_photo(cls, image: np.ndarray, caption: str, small: bool = False) -> "Picture":
        """From RGB uint8 (H, W, 3)."""
        content = io.BytesIO()
        photo = Image.fromarray(image)
        photo.thumbnail((480, 480) if small else (2000, 2000))
        photo.save(content, "jpeg", quality=88)
        return cls(_data_url(content, "jpeg"), caption, small)

    @classmethod
    def of_plot(cls, figure: Figure, caption: str) -> "Picture":
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=110)
        return cls(_data_url(content, "png"), caption)


@dataclass(frozen=True)
class Slider:
    """Pictures of one size on top of each other, with a slider that fades from each to the next."""

    caption: str
    layers: Sequence[Picture]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()
    sliders: Sequence[Slider] = ()
    # RGB colours by name.
    legend: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)


def new_plot(columns: int = 1, height: float = 3.8) -> Figure:
    """A page-wide figure with one row of axes. It needs no display, and leaves pyplot alone."""
    figure = Figure(figsize=(10, height), layout="constrained")
    for axes in figure.subplots(1, columns, squeeze=False)[0]:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def render_page(
    title: str, facts: Mapping[str, str], sections: Sequence[Section], verdict: Verdict | None = None
) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("vision_uq.report", "."), autoescape=True)
    environment.filters["cell"] = format_cell
    return environment.get_template("page.html").render(title=title, facts=facts, sections=sections, verdict=verdict)


def format_cell(value: Cell) -> str:
    """Text and counts as they are, a number to three or four places, a pair as an interval, else a dash."""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(value)
    numbers = np.atleast_1d(value)
    return (
        "\N{EN DASH}" if np.isnan(numbers).any() else " to ".join(f"{x:.{4 if 0 < x < 0.01 else 3}f}" for x in numbers)
    )


def _data_url(content: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
