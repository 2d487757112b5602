"""From a segmenter and a folder of unlabelled photos to a list of those to label next."""

from vision_uq.data.images import IMAGE_SUFFIXES
from vision_uq.data.unlabelled import find_inputs, paths_of
from vision_uq.runtime.errors import DataError, warn
from vision_uq.runtime.files import write_csv
from vision_uq.runtime.progress import track
from vision_uq.segmentation.segmenter import Segmenter
from vision_uq.segmentation.selection import Candidate, check_choice, choose
from vision_uq.settings import RankSettings
from vision_uq.tasks.loading import load
from vision_uq.workflows.predict import Outcome


def rank(settings: RankSettings) -> Outcome:
    """Write `to_label.csv`, with the most informative photo first."""
    checkpoint, source, out = paths_of(settings)
    inputs = find_inputs(source, out, IMAGE_SUFFIXES)
    model = load(checkpoint, settings.device, precision=settings.precision)
    check_choice(model, settings.count, settings.samples)
    assert isinstance(model, Segmenter)
    paths, candidates, failures = [], [], []
    for path in track(inputs.values(), "Ranking"):
        try:
            candidates.append(Candidate.of(model.predict(path, settings.samples, settings.seed)))
            paths.append(path)
        except DataError as error:
            failures.append(str(error))
            warn(failures[-1])
    chosen = choose(candidates, settings.count, settings.duplicate)
    rows = (
        {"rank": place, "path": str(paths[index]), "mean_mutual_information": candidates[index].information}
        for place, index in enumerate(chosen, start=1)
    )
    write_csv(out / "to_label.csv", rows)
    return Outcome(out / "to_label.csv", len(candidates), 0, failures)
