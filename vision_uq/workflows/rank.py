"""From a segmenter and a folder of unlabelled photos to a list of those to label next."""

from itertools import chain

from vision_uq.core.pipeline import Job, run
from vision_uq.data.images import IMAGE_SUFFIXES
from vision_uq.data.unlabelled import find_inputs, paths_of
from vision_uq.runtime import processes
from vision_uq.runtime.files import write_csv
from vision_uq.runtime.progress import track
from vision_uq.segmentation.selection import choose, ranking_job
from vision_uq.settings import RankSettings
from vision_uq.tasks.loading import load_for_command
from vision_uq.tasks.unlabelled import Failures, Outcome, read_photos

_COLUMNS = {"mutual_information": "mean_mutual_information", "unknown": "most_unknown", "novelty": "novelty"}


def rank(settings: RankSettings) -> Outcome:
    """Write `to_label.csv`, with the most informative photo first. Processes share the files."""
    _, source, out = paths_of(settings)
    inputs, failures = find_inputs(source, out, IMAGE_SUFFIXES), Failures()
    model = load_for_command(settings, settings.device)
    job = ranking_job(model, settings.count, settings.samples, settings.seed, settings.by)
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
        write_csv(out / "to_label.csv", rows)
    return Outcome(out / "to_label.csv", len(names), 0, [*failures.of_all_processes(inputs).values()])
