"""`vision-uq COMMAND key=value ...`"""

import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from vision_uq import __version__
from vision_uq.runtime.errors import VisionUQError

USAGE = """\
usage: vision-uq demo [out=DIR] [overwrite=true]
       vision-uq train experiment=NAME data.root=DIR out=DIR [model=NAME] [train.steps=N] [seed=0]
                       [resume=true] [init=FILE] [--config-dir DIR] [--multirun]
       vision-uq eval checkpoint=FILE [out=DIR] [data.root=DIR] [split=test] [samples=40] [fast=true]
                      [unknowns=DIR]
       vision-uq predict checkpoint=FILE input=IMAGE|FOLDER|VIDEO|BAG out=DIR [samples=40] [raw=true] [tiled=true]
                         [track=true] [bag=body|optical] [view=true] [topic=NAME] [annotations=labelme|coco]
       vision-uq map input=VIDEO|FOLDER|BAG out=DIR [positions=FILE.csv|exif] [distance=[A,B,METRES]]
                     [features=sift|aliked] [model=geometric_light]
       vision-uq extend checkpoint=FILE input=VIDEO|FOLDER|BAG out=FILE
       vision-uq export checkpoint=FILE out=FILE.onnx|FILE.ply [samples=40]
       vision-uq rank checkpoint=FILE input=FOLDER out=DIR [count=50] [by=mutual_information|unknown|novelty]
       vision-uq calibrate checkpoint=FILE out=FILE [data.root=DIR] [split=val] [samples=40]
       vision-uq fit_novelty checkpoint=FILE out=FILE [input=FOLDER] [forget=true]
       vision-uq compare runs=[DIR,DIR] out=DIR
       vision-uq inspect data.root=DIR [out=DIR]
       vision-uq download name=camvid|seven_scenes|cambridge [scene=NAME] [out=data]

A wrapped network's checkpoint also needs module=package.file:function.
Add --help to a command to see all of its settings, and what each means."""
COMMANDS = (
    "demo",
    "train",
    "eval",
    "predict",
    "map",
    "extend",
    "export",
    "rank",
    "calibrate",
    "fit_novelty",
    "compare",
    "inspect",
    "download",
)
SHARED = ("train", "eval", "predict", "rank")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code. A user's mistake is one message, without a traceback."""
    command, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("--help", "-h"):
        print(USAGE)
        return 0
    if command == "--version":
        print(f"vision-uq {__version__}")
        return 0
    if command not in COMMANDS:
        print(f"error: unknown command '{command}'.\n{USAGE}", file=sys.stderr)
        return 2
    if "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1 and command not in SHARED:
        print(
            f"error: only {', '.join(SHARED)} share their work between processes. Run {command} alone.", file=sys.stderr
        )
        return 2
    # The usage above need not wait for Hydra.
    from vision_uq.cli import commands
    from vision_uq.cli.help import show_settings

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a file's name need not be valid Unicode
    logger = logging.getLogger("vision_uq")
    handler = logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if {"--help", "-h"} & {*overrides}:
                print(f"usage: {_usage_of(command)}\n")
                show_settings(command, [x for x in overrides if x not in ("--help", "-h", "--multirun", "-m")])
            else:
                getattr(commands, "evaluate" if command == "eval" else command)(overrides)
    except (VisionUQError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        logger.removeHandler(handler)
    return 0


def _usage_of(command: str) -> str:
    """Its own lines of the usage."""
    entries = re.split(r"\s+(?=vision-uq )", USAGE.rpartition("\n\n")[0])
    return next(entry for entry in entries if entry.startswith(f"vision-uq {command} "))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
