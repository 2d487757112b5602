"""From a segmenter and a folder of unlabelled photos to a list of those to label next."""

from itertools import chain
from pathlib import Path
from typing import Any

from vision_uq.core.pipeline import Job, run
from vision_uq.data.images import IMAGE_SUFFIXES
from vision_uq.data.unlabelled import find_inputs, paths_of
from vision_uq.model_file.loading import load_for_command
from vision_uq.prediction.reading import Failures, Outcome, read_photos
from vision_uq.runtime import processes
from vision_uq.runtime.errors import DataError
from vision_uq.runtime.files import write_csv
from vision_uq.runtime.outputs import claimed
from vision_uq.runtime.progress import track
from vision_uq.segmentation.selection import choose, ranking_job
from vision_uq.settings.commands import RankSettings

_COLUMNS = {"mutual_information": "mean_mutual_information", "unknown": "most_unknown", "novelty": "novelty"}


def rank(settings: RankSettings) -> Outcome:
    """Write `to_label.csv`, with the most informative photo first. Processes share the files."""
    _, source, out = paths_of(settings)
    inputs = find_inputs(source, out, IMAGE_SUFFIXES)
    table = out / "to_label.csv"
    model = load_for_command(settings, settings.device)
    with claimed(out, "rank") as outputs:
        outputs.check(table.name)
        done, failures = _rank(model, inputs.files, source if source.is_dir() else source.parent, table, settings)
    return Outcome(table, done, 0, [*inputs.unreadable, *failures], passed_over=len(inputs.passed_over))


def _rank(
    model: Any, inputs: dict[str, Path], folder: Path, table: Path, settings: RankSettings
) -> tuple[int, list[str]]:
    """How many photos were ranked, and why the others were not."""
    job = ranking_job(model, settings.count, settings.samples, settings.seed, settings.by)
    failures = Failures()
    named = Job(job.compute, lambda sample, found: (sample.name, job.finish(sample, found)))
    own = dict(list(inputs.items())[processes.share()])
    results = run(named, read_photos(model, own, failures), model.device, settings.batch_size)
    found = dict(chain.from_iterable(processes.gather(list(track(results, "Ranking", len(own))))))
    names = [name for name in inputs if name in found]
    failed = [*failures.of_all_processes(inputs).values()]
    if not names:
        raise DataError(f"No input could be read. The first: {failed[0]}")
    chosen = [names[x] for x in choose([found[name] for name in names], settings.count, settings.duplicate)]
    rows = (
        {"rank": place, "path": inputs[name].relative_to(folder).as_posix(), _COLUMNS[settings.by]: found[name].value}
        for place, name in enumerate(chosen, start=1)
    )
    if processes.is_first():
        write_csv(table, rows)
    return len(names), failed
