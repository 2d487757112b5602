"""What a folder holds, and everything that is wrong with it."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from vision_uq.data.checks import check_frames, read_data, report_duplicates, report_shared_groups
from vision_uq.data.readers.reading import Problems
from vision_uq.report.inspection import describe_data, picture_of_data
from vision_uq.runtime.errors import VisionUQWarning
from vision_uq.runtime.files import write_bytes
from vision_uq.runtime.outputs import claimed
from vision_uq.settings.commands import InspectSettings

_PICTURE = "inspection.png"


@dataclass(frozen=True)
class Inspection:
    """`errors` would stop training, and `warnings` would not. There is no picture if no frame can be read."""

    summary: str
    warnings: list[str]
    errors: list[str]
    picture: Path | None


def inspect(settings: InspectSettings) -> Inspection:
    problems = Problems()
    out = Path(settings.out).expanduser()
    with claimed(out, "inspect") as outputs, warnings.catch_warnings(record=True) as caught:
        outputs.check(_PICTURE)
        warnings.simplefilter("always", VisionUQWarning)
        data = read_data(settings.data, problems)
        findings = check_frames(data, problems)
        data = data.with_frames(findings.frames)
        report_duplicates(data)
        report_shared_groups(data)
        picture = out / _PICTURE if data else None
        if picture:
            write_bytes(picture, picture_of_data(data))
    notes = [str(warning.message) for warning in caught if warning.category is VisionUQWarning]
    notes += [f"Left out, one of the frames {why}: {at}" for why, places in problems.left_out.items() for at in places]
    summary = describe_data(data, findings.sizes, findings.pixels)
    return Inspection(summary, list(dict.fromkeys(notes)), list(dict.fromkeys(problems.errors)), picture)
