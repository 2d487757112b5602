"""What a folder holds, and everything that is wrong with it."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from vision_uq.data.checks import check_frames, read_data, report_duplicates
from vision_uq.data.readers.reading import Problems
from vision_uq.report.inspection import describe_data, picture_of_data
from vision_uq.runtime.errors import VisionUQWarning
from vision_uq.runtime.files import write_bytes
from vision_uq.settings.commands import InspectSettings


@dataclass(frozen=True)
class Inspection:
    """`errors` would stop training, and `warnings` would not. There is no picture if no frame can be read."""

    summary: str
    warnings: list[str]
    errors: list[str]
    picture: Path | None


def inspect(settings: InspectSettings) -> Inspection:
    problems = Problems()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", VisionUQWarning)
        data = read_data(settings.data, problems)
        findings = check_frames(data, problems)
        report_duplicates(findings.digests)
        data, picture = data.with_frames(findings.frames), None
        if data:
            picture = Path(settings.out).expanduser() / "inspection.png"
            write_bytes(picture, picture_of_data(data))
    notes = [str(warning.message) for warning in caught if warning.category is VisionUQWarning]
    notes += [f"Left out, one of the frames {why}: {at}" for why, places in problems.left_out.items() for at in places]
    summary = describe_data(data, findings.sizes, findings.pixels)
    return Inspection(summary, list(dict.fromkeys(notes)), list(dict.fromkeys(problems.errors)), picture)
