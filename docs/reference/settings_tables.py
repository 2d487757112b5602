"""A hook for MkDocs: the settings' tables, with the explanations that `--help` prints too."""

import json
from collections.abc import Iterator
from typing import Any

from vision_uq.config import schemas
from vision_uq.settings.explanations import explained

MARK = "<!-- settings -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace(MARK, "\n".join(tables())) if MARK in markdown else markdown


def tables() -> Iterator[str]:
    for name, schema in schemas().items():
        group = "model" if hasattr(schema, "architecture") else name.rpartition("_")[2]
        prefix = f"{group}." if group in ("model", "loss", "calibration") else ""
        yield f"\n## `{name}`\n\n| Key | Default | Meaning |\n|---|---|---|"
        for setting in explained(schema(), prefix):
            yield f"| `{setting.key}` | `{json.dumps(setting.value)}` | {setting.meaning.replace('|', '/')} |"
