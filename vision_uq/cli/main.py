"""`vision-uq COMMAND key=value ...`"""

import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from vision_uq.runtime.errors import VisionUQError

USAGE = """\
usage: vision-uq demo [out=DIR]
       vision-uq train experiment=NAME data.root=DIR out=DIR [model=NAME] [train.steps=N] [seed=0]
                       [resume=true] [init=FILE] [--multirun]
       vision-uq eval checkpoint=FILE [out=DIR] [data.root=DIR] [split=test] [samples=40] [seed=0]
       vision-uq predict checkpoint=FILE input=IMAGE|FOLDER|VIDEO out=DIR [samples=40] [raw=true] [tiled=true]
       vision-uq export checkpoint=FILE out=FILE.onnx [samples=40]
       vision-uq rank checkpoint=FILE input=FOLDER out=DIR [count=50]
       vision-uq calibrate checkpoint=FILE out=FILE [data.root=DIR] [split=val] [samples=40]
       vision-uq inspect data.root=DIR [out=DIR]
       vision-uq download name=camvid|seven_scenes|cambridge [scene=NAME] [out=data]

Add --help to a command to see all of its settings."""
COMMANDS = ("demo", "train", "eval", "predict", "export", "rank", "calibrate", "inspect", "download")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code. A user's mistake is one message, without a traceback."""
    command, *words = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("--help", "-h"):
        print(USAGE)
        return 0
    if command not in COMMANDS:
        print(f"error: unknown command '{command}'.\n{USAGE}", file=sys.stderr)
        return 2
    # These take seconds, which the usage above need not wait for.
    from vision_uq.cli import commands
    from vision_uq.runtime import processes

    if processes.launched() > 1 and command not in ("train", "eval"):
        print(f"error: only train and eval share their work between processes. Run {command} alone.", file=sys.stderr)
        return 2

    logger, handler = logging.getLogger("vision_uq"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if {"--help", "-h"} & {*words}:
                print(USAGE.rpartition("\n\n")[0], end="\n\n")
                commands.show_settings(command, [word for word in words if not word.startswith("-")])
            else:
                getattr(commands, "evaluate" if command == "eval" else command)(words)
    except (VisionUQError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        logger.removeHandler(handler)
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
