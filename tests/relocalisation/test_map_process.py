"""COLMAP's process, and what `map` does after that has failed."""

import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest

import vision_uq
from tests.relocalisation import tiny_map
from vision_uq import DataError
from vision_uq.geometry.similarity import Similarity
from vision_uq.relocalisation.mapping import reconstruction, stages

# Runs COLMAP's process after a line of the test's own.
LAUNCHER = "import runpy, sys, os; {}; runpy.run_module('{}', run_name='__main__')"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return tiny_map.write_photos(tmp_path_factory.mktemp("tiny") / "photos")


def colmap_after(line):
    command = (sys.executable, "-c", LAUNCHER.format(line, reconstruction.COMMAND[-1]))
    return patch.object(reconstruction, "COMMAND", command)


def assert_mapped(out):
    poses, truth = vision_uq.open_dataset(out).poses, np.array(tiny_map.POSES)
    assert np.abs(Similarity.between_poses(poses, truth).poses(poses) - truth).max() < 0.05


def test_colmap_runs_without_torch_and_shows_its_progress(photos, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("vision_uq.runtime.progress.SECONDS_BETWEEN_LINES", -1)
    monkeypatch.setitem(sys.modules, "pycolmap", None)  # so importing it here would fail
    monkeypatch.setattr(reconstruction, "find_spec", lambda name: name)
    with colmap_after("sys.modules['torch'] = None"):
        vision_uq.make_map(photos, tmp_path, overrides=tiny_map.OVERRIDES)
    assert_mapped(tmp_path)
    assert "Placing photos: 3/?" in capsys.readouterr().err


def test_a_script_without_a_main_guard_runs_once(photos, tmp_path):
    lines = ["import sys, torch, vision_uq", f"vision_uq.make_map({str(photos)!r}, 'map', None, {tiny_map.OVERRIDES})"]
    (tmp_path / "script.py").write_text("\n".join(["print('started')", *lines, "print('pycolmap' in sys.modules)"]))
    finished = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert finished.stdout.split() == ["started", "False"]
    assert_mapped(tmp_path / "map")


def test_a_crash_is_one_message_and_the_matches_are_kept(photos, tmp_path):
    with colmap_after("os._exit(134)"), pytest.raises(DataError, match="exit code 134"):
        vision_uq.make_map(photos, tmp_path, overrides=tiny_map.OVERRIDES)
    assert not (tmp_path / "model.safetensors").exists()
    with patch.object(stages, "link_photos", side_effect=AssertionError):
        vision_uq.make_map(photos, tmp_path, overrides=tiny_map.OVERRIDES)
    assert_mapped(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on the size of files")
def test_nothing_that_a_full_disk_has_cut_is_taken_as_finished(photos, tmp_path):
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))"
    with colmap_after(full_disk), pytest.raises(DataError, match="room in"):
        vision_uq.make_map(photos, tmp_path, overrides=tiny_map.OVERRIDES)
    (matches,) = tmp_path.rglob("matches.*")
    matches.write_bytes(matches.read_bytes()[:2000])
    vision_uq.make_map(photos, tmp_path, overrides=tiny_map.OVERRIDES)
    assert_mapped(tmp_path)
