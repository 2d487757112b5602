"""`vision-uq COMMAND --help`: each setting with the value that the command would use, and what it means."""

import shutil
import sys
import textwrap
from collections.abc import Sequence

from vision_uq.cli.commands import DEMO_FOLDER
from vision_uq.config import compose, options
from vision_uq.settings.explanations import Explained, explained
from vision_uq.settings.values import as_override

_MEANING_COLUMN = 36
_FIRST = ("checkpoint", "input", "out")
_DEMO = "Other settings of `train`, such as train.steps, apply to the street's model and to the washers' model."


def show_settings(command: str, overrides: Sequence[str]) -> None:
    if command == "demo":
        of_training = explained(compose("train", [f"out={DEMO_FOLDER}", *overrides]))
        print(*(_line(x) for x in of_training if x.key in ("out", "seed", "device", "overwrite")), "", _DEMO, sep="\n")
        return
    if command == "train":
        for group in ("experiment", "model", "logger"):
            print(f"{group}s: {', '.join(options(group, overrides))}")
        print()
    settings = sorted(explained(compose(command, overrides)), key=lambda setting: setting.key not in _FIRST)
    print(*map(_line, settings), sep="\n")


def _line(setting: Explained) -> str:
    """It is wrapped for a terminal, and stays whole for a program such as grep."""
    line = f"  {as_override(setting.key, setting.value)}  ".ljust(_MEANING_COLUMN) + setting.meaning
    if not sys.stdout.isatty():
        return line
    width = max(shutil.get_terminal_size().columns, 2 * _MEANING_COLUMN)
    return textwrap.fill(line, width, subsequent_indent=" " * _MEANING_COLUMN)
