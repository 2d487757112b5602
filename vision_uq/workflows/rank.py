"""From a segmenter and a folder of unlabelled photos to a list of those to label next."""

from itertools import chain
from pathlib import Path
from typing import Any

from vision_uq.core.pipeline import Job, run
from vision_uq.data.images import IMAGE_SUFFIXES
from vision_uq.data.unlabelled import find_inputs, paths_of
from vision_uq.model_file.loading import load_for_command
from vision_uq.runtime import processes
from vision_uq.runtime.files import write_csv
from vision_uq.runtime.outputs import claimed
from vision_uq.runtime.progress import track
from vision_uq.segmentation.selection import choose, ranking_job
from vision_uq.settings.commands import RankSettings
from vision_uq.tasks.unlabelled import Failures, Outcome, read_photos

_COLUMNS = {"mutual_information": "mean_mutual_information", "unknown": "most_unknown", "novelty": "novelty"}
# By these, the table of a release without a ledger is known.
_HEADERS = [f"rank,path,{column}".encode() for column in _COLUMNS.values()]


def rank(settings: RankSettings) -> Outcome:
    """Write `to_label.csv`, with the most informative photo first. Processes share the files."""
    _, source, out = paths_of(settings)
    inputs, table = find_inputs(source, out, IMAGE_SUFFIXES), out / "to_label.csv"
    model = load_for_command(settings, settings.device)
    with claimed(out, "rank") as outputs:
        if outputs.is_new and table.is_file() and table.read_bytes().partition(b"\r\n")[0] in _HEADERS:
            outputs.adopt([table])
        outputs.check(table.name)
        done, failures = _rank(model, inputs.files, table, settings)
    return Outcome(table, done, 0, [*inputs.unreadable, *failures], passed_over=len(inputs.passed_over))


def _rank(model: Any, inputs: dict[str, Path], table: Path, settings: RankSettings) -> tuple[int, list[str]]:
    """How many photos were ranked, and why the others were not."""
    job, failures = ranking_job(model, settings.count, settings.samples, settings.seed, settings.by), Failures()
    named = Job(job.compute, lambda sample, found: (sample.name, job.finish(sample, found)))
    own = dict(list(inputs.items())[processes.share()])
    results = run(named, read_photos(model, own, failures), model.device, settings.batch_size)
    found = dict(chain.from_iterable(processes.gather(list(track(results, "Ranking", len(own))))))
    names = [name for name in inputs if name in found]
    chosen = [names[x] for x in choose([found[name] for name in names], settings.count, settings.duplicate)]
    rows = (
        {"rank": place, "path": str(inputs[name]), _COLUMNS[settings.by]: found[name].value}
        for place, name in enumerate(chosen, start=1)
    )
    if processes.is_first():
        write_csv(table, rows)
    return len(names), [*failures.of_all_processes(inputs).values()]
