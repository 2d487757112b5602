"""A hook for MkDocs: the settings' tables, from the dataclasses and the comments above their fields."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from typing import Any

from vision_uq.config import schemas

MARK = "<!-- settings -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace(MARK, "\n".join(tables())) if MARK in markdown else markdown


def tables() -> Iterator[str]:
    for name, schema in schemas().items():
        group = "model" if hasattr(schema, "architecture") else name.rpartition("_")[2]
        prefix = f"{group}." if group in ("model", "loss", "calibration") else ""
        yield f"\n## `{name}`\n\n| Key | Default | |\n|---|---|---|"
        yield from rows(schema(), prefix)


def rows(settings: Any, prefix: str) -> Iterator[str]:
    sources = "\n".join(inspect.getsource(x) for x in type(settings).__mro__ if dataclasses.is_dataclass(x))
    for field in dataclasses.fields(settings):
        if dataclasses.is_dataclass(value := getattr(settings, field.name)):
            yield from rows(value, f"{prefix}{field.name}.")
            continue
        above = re.search(rf"((?:^    # .*\n)*)^    {field.name}:", sources, re.MULTILINE)
        comment = " ".join(line.strip("# ") for line in above[1].splitlines()) if above else ""
        yield f"| `{prefix}{field.name}` | `{json.dumps(value)}` | {comment.replace('|', '/')} |"
