"""CPU time and peak memory for strips and for inputs past each limit, in a process that may use 4 GB."""

import argparse
import contextlib
import io
import json
import resource
import struct
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import tifffile

from benchmarks.measuring import hardware, in_new_process, peak_megabytes, print_header, print_row
from vision_uq.cli.main import main as run_command
from vision_uq.data.images import write_image

CAP = 4 * 10**9


def make_inputs(folder: Path, checkpoint: Path) -> None:
    rng = np.random.default_rng(0)
    for index in range(8):
        photo = rng.integers(256, size=(10, 4000, 3), dtype=np.uint8)
        write_image(folder / f"strips/images/{index}.png", photo)
        write_image(folder / f"strips/masks/{index}.png", photo[..., 0] // 128)
    content = (folder / "strips/images/0.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 13_000, 13_000) + content[24:29]
    (folder / "huge.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    # Without data, these are written as holes.
    tifffile.imwrite(folder / "huge.tif", shape=(20_000, 20_000), dtype="u2")
    tifffile.imwrite(folder / "stack.tif", shape=(500, 2000, 2000), dtype="u1")
    tifffile.imwrite(folder / "bands.tif", shape=(2000, 2000, 200), dtype="u2", planarconfig="contig")
    with safetensors.safe_open(checkpoint, "pt") as file:
        description = json.loads(file.metadata()["vision_uq"])
    description["preprocessing"]["size"] = [10**6, 10**6]
    tensors = safetensors.torch.load_file(checkpoint)
    safetensors.torch.save_file(tensors, folder / "absurd.safetensors", {"vision_uq": json.dumps(description)})


def measure(words: list[str]) -> tuple[str, float, float]:
    """The command's last line, its CPU seconds and its peak memory."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    start, shown = time.process_time(), io.StringIO()
    with contextlib.redirect_stdout(shown), contextlib.redirect_stderr(shown):
        code = run_command(words)
    return "done" if code == 0 else shown.getvalue().splitlines()[-1], time.process_time() - start, peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a segmenter")
    parser.add_argument("--experiment", default="segmentation", help="to train on the strips, for two steps")
    options = parser.parse_args()
    print(hardware(), end="\n\n")
    print_header("input", "outcome", "CPU seconds", "peak MB")
    with tempfile.TemporaryDirectory() as name:
        make_inputs(folder := Path(name), options.checkpoint)
        train = ["train", f"experiment={options.experiment}", f"data.root={folder}/strips", "train.steps=2"]
        predict, strip = ["predict", f"checkpoint={options.checkpoint}"], f"input={folder}/strips/images/0.png"
        cases = {
            "predict 4000x10": [*predict, strip],
            "predict 4000x10 in tiles": [*predict, strip, "tiled=true"],
            **{x: [*predict, f"input={folder / x}"] for x in ("huge.png", "huge.tif", "stack.tif", "bands.tif")},
            "a billion samples": [*predict, strip, "samples=1000000000"],
            "a model of a million pixels a side": ["predict", f"checkpoint={folder}/absurd.safetensors", strip],
            "train on 8 of 4000x10": train,
        }
        for index, (case, words) in enumerate(cases.items()):
            outcome, *cost = in_new_process(measure, [*words, f"out={folder}/{index}"])
            print_row([case, outcome.replace(name, ""), *cost])


if __name__ == "__main__":
    main()
