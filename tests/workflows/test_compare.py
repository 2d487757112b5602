import csv

import pytest

import vision_uq
from vision_uq.cli.main import main


@pytest.fixture(scope="module")
def runs(segmenter_file, relocaliser_file, street, tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("runs"), vision_uq.open_dataset(street / "segmentation", "test")
    for name, count, samples in (("<é>", 3, 2), ("many", 3, 8), ("other", 2, 2)):
        vision_uq.evaluate(segmenter_file, folder / name / "test", frames[:count], samples=samples)
    return folder


def test_runs_stand_side_by_side_under_names_that_stay_text(runs, tmp_path):
    assert main(["compare", f"runs=[{runs / '<é>'}, {runs / 'many/test'}]", f"out={tmp_path}"]) == 0
    page = (tmp_path / "report.html").read_text()
    rows = list(csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines()))
    assert [(row["run"], row["samples"]) for row in rows] == [("<é>", "2"), ("many", "8")]
    assert "<th>&lt;é&gt;, single pass</th><th>&lt;é&gt;</th><th>many, single pass</th><th>many</th>" in page
    assert all(f"<td>{float(row['nll']):.3f}</td>" in page for row in rows)
    assert "not comparable" not in page


def test_pose_runs_are_compared_and_other_frames_or_tasks_are_not(runs, relocaliser_file, street, tmp_path):
    frames = vision_uq.open_dataset(street / "relocalisation", "test")
    found = [vision_uq.evaluate(relocaliser_file, tmp_path / f"{count}", frames[:count]) for count in (3, 4)]
    with pytest.warns(UserWarning, match="different frames"):
        page = vision_uq.compare([tmp_path / "3", tmp_path / "4"], tmp_path / "both", ["a", "b"]).read_text()
    assert all(f"<td>{metrics['median_position_m']:.3f}</td>" in page for metrics in found)
    with pytest.raises(vision_uq.VisionUQError, match="different tasks"):
        vision_uq.compare([tmp_path / "3", runs / "many"], tmp_path / "mixed")


@pytest.mark.parametrize(
    ("second", "out", "cause"),
    [
        ("nowhere", "new", "no metrics.json"),
        ("other", "many/test", "one of the runs"),
        ("many", "new", "another folder"),
        ("other", "<é>/test", "overwrite=true"),
    ],
)
def test_a_refusal_says_why(second, out, cause, runs):
    with pytest.raises(vision_uq.VisionUQError, match=cause):
        vision_uq.compare([runs / "many", runs / second], runs / out)
