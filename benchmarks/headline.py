"""Rerun the README's figures, and gather them in OUT/headline.md. Without a GPU, this takes hours.

python -m benchmarks.headline DATA_FOLDER [--out runs/headline] [--only STEP ...]

The data folder holds any of these. A step whose data is missing is skipped, and so is one that has finished before.

  camvid/               CamVid in the SegNet split
  kitti-streets/        KITTI's photos, with masks in CamVid's classes
  road-unknowns/test/   RoadAnomaly, as images/ and masks/
  tiles/                the magnetic tiles, in which partNNN names each photo's part
  kitchen/, church/     posed scenes with a test split
"""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib.util import find_spec
from pathlib import Path

from vision_uq.runtime.files import write_text

CHECKOUT = Path(__file__).parents[1]
SUMMARY = "headline.md"


@dataclass(frozen=True)
class Step:
    """`commands` are Python's arguments. The result is what the last one prints, and these `keys` of its `metrics`."""

    name: str
    needs: Sequence[Path]
    commands: Sequence[Sequence[str]]
    metrics: Path | None = None
    keys: Sequence[str] = ()


def planned_steps(data: Path, out: Path) -> Iterator[Step]:
    """A step that needs a model trains it first, which returns at once if an earlier step has done so."""

    def train(name: str, experiment: str, *overrides: str) -> list[str]:
        folders = [f"data.root={data / name}", f"out={out / name}"]
        return ["train.py", f"experiment={experiment}", *folders, *overrides, "resume=true"]

    def model(name: str) -> Path:
        return out / name / "model.safetensors"

    def evaluate(name: str, *overrides: str) -> list[str]:
        return ["eval.py", f"checkpoint={model(name)}", "overlays=false", *overrides]

    camvid, kitti, hazards = data / "camvid", data / "kitti-streets", data / "road-unknowns" / "test"
    on_camvid = train("camvid", "camvid")
    promises = ["-m", "benchmarks.promises", str(model("camvid"))]
    yield Step("camvid", [camvid], [on_camvid, evaluate("camvid")])
    yield Step("sets", [camvid], [on_camvid, [*promises, f"--data={camvid}"]])
    yield Step("kitti", [camvid, kitti], [on_camvid, [*promises, f"--other={kitti}"]])
    yield Step("hazards", [camvid, hazards], [on_camvid, evaluate("camvid", f"unknowns={hazards}")])

    commands = [train("tiles", "inspection", "data.groups='(part[0-9]+)'"), evaluate("tiles", "samples=20")]
    yield Step("tiles", [data / "tiles"], commands, out / "tiles" / "test" / "metrics.json", ["inspection.auroc"])

    baseline = ["baselines.nearest_image.median_position_m", "baselines.nearest_image.median_rotation_deg"]
    for scene in ("kitchen", "church"):
        commands = [train(scene, "geometric"), evaluate(scene)]
        yield Step(scene, [data / scene], commands, out / scene / "test" / "metrics.json", baseline)

    # `make benchmark` times the peers too, in an environment of their own.
    peers = [] if find_spec("baal") else ["--no-peers"]
    yield Step("speed", [], [["-m", "benchmarks.speed", "--cases=segmenter", *peers]])


def result_of(step: Step) -> str:
    """Run it, and return its section of the summary. Progress goes to standard error as it comes."""
    for command in step.commands:
        print(f"{step.name}: python {shlex.join(command)}", flush=True)
        finished = subprocess.run([sys.executable, *command], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True)
    lines = finished.stdout.decode(errors="replace").strip().splitlines()
    if step.metrics:
        metrics = json.loads(step.metrics.read_text("utf-8"))
        lines += [f"{key}: {reduce(dict.__getitem__, key.split('.'), metrics)}" for key in step.keys]
    return "\n".join([f"## {step.name}", "", "```", *lines, "```", ""])


def run(steps: Sequence[Step], out: Path) -> list[str]:
    """Run those that are due, and return the names of those that failed. Each leaves its result in `out/NAME.md`."""
    failed = []
    for step in steps:
        result = out / f"{step.name}.md"
        if result.exists():
            print(f"{step.name}: skipped, since it has finished. To run it again, choose another --out.")
        elif missing := [folder for folder in step.needs if not folder.is_dir()]:
            print(f"{step.name}: skipped, since there is no {missing[0]}.")
        else:
            try:
                write_text(result, result_of(step))
            except subprocess.CalledProcessError:
                failed.append(step.name)
    return failed


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--out", type=Path, default=Path("runs/headline"))
    parser.add_argument("--only", nargs="+", choices=[step.name for step in planned_steps(Path(), Path())])
    options = parser.parse_args(arguments)
    if not options.data.is_dir():
        parser.error(f"there is no data folder at {options.data}")
    out = options.out.resolve()
    steps = list(planned_steps(options.data.resolve(), out))
    failed = run([step for step in steps if not options.only or step.name in options.only], out)

    results = [path.read_text("utf-8") for step in steps if (path := out / f"{step.name}.md").exists()]
    if results:
        write_text(out / SUMMARY, "\n".join(["# Headline figures\n", *results]))
        print("", *results, f"Figures: {out / SUMMARY}", sep="\n")
    if failed:
        sys.exit(f"error: these steps failed, for the causes given above: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
