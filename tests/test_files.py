import csv
import math

import pytest

from vision_uq.runtime.files import replacing, write_csv


def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path):
    path = tmp_path / "model"
    path.write_text("earlier")
    with pytest.raises(OSError, match="full"), replacing(path) as temporary:
        temporary.write_text("ha")
        raise OSError("full")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "earlier")]


def test_text_in_a_csv_cannot_become_a_formula(tmp_path):
    write_csv(tmp_path / "a.csv", [{"name": "=1+1", "x": -2.5, "y": math.nan, "z": 'a,"b"'}])
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1] == ["'=1+1", "-2.5", "", 'a,"b"']
