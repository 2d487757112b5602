"""Kill a training run with SIGKILL at random moments, resume it each time, and compare it with an undisturbed run.

Every step writes a checkpoint, so that some kills land in the middle of a write.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from safetensors.torch import load_file

from benchmarks.measuring import print_header, print_row
from vision_uq.data.street.writing import write_street
from vision_uq.training.checkpoint import TrainingState

RUN = ["experiment=street", "input.short_side=72", "train.checkpoint_minutes=0", "calibration.samples=8", "resume=true"]


def steps_in(checkpoint: Path) -> int:
    return TrainingState.load(checkpoint).step if checkpoint.exists() else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_street(folder, size=(72, 96), frames_a_drive=12)
        words = [*RUN, f"data.root={folder / 'segmentation'}", f"train.steps={options.steps}"]
        command, checkpoint = [sys.executable, "train.py", *words], folder / "killed/checkpoint.safetensors"
        print_header("kill", "steps in the checkpoint", "during a write")
        for kill, step in enumerate(sorted(rng.sample(range(options.steps * 9 // 10), options.kills)), start=1):
            step = max(step, steps_in(checkpoint) + 1)
            with subprocess.Popen([*command, f"out={checkpoint.parent}"], stdout=subprocess.DEVNULL) as run:
                while steps_in(checkpoint) < step and run.poll() is None:
                    time.sleep(0.2)
                time.sleep(rng.uniform(0, 0.2))
                if run.poll() is not None:
                    sys.exit(f"Training ended by itself, with code {run.returncode}.")
                run.kill()
            print_row([kill, steps_in(checkpoint), any(checkpoint.parent.glob(".*"))])
        for out in ("killed", "whole"):
            subprocess.run([*command, f"out={folder / out}"], stdout=subprocess.DEVNULL, check=True)
        killed, whole = (load_file(folder / out / "model.safetensors") for out in ("killed", "whole"))
    print(f"\nLargest difference in any weight: {max(float((killed[key] - whole[key]).abs().max()) for key in whole)}")


if __name__ == "__main__":
    main()
