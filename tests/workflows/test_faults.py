"""Each command is killed at each of its writes, and fails at each of them. Nothing is lost, and a rerun mends all.

A kill leaves the folder as it is at that moment, so one run that copies the folder at each write gives every kill.
"""

import errno
import io
import os
import shutil
import threading
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

import vision_uq
from tests.conftest import TINY
from tests.data import making
from tests.data.making import save, write
from tests.data.test_downloads import members, zipped
from tests.relocalisation import tiny_map
from vision_uq.cli import sweep
from vision_uq.config import compose
from vision_uq.data import downloads
from vision_uq.demo import running as demo
from vision_uq.relocalisation.mapping import stages
from vision_uq.runtime.files import write_text
from vision_uq.runtime.outputs import LOCK_NAME
from vision_uq.workflows import (
    calibrate,
    compare,
    evaluate,
    export,
    extend,
    fit_novelty,
    inspect,
    predict,
    rank,
    train,
)
from vision_uq.workflows import map as mapping

pytestmark = pytest.mark.filterwarnings("ignore")
PHOTOS = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
USER_S = {"notes.txt": b"mine", "labels/mine.png": b"mine too", "overlays/.mine": b"hidden"}


def content_of(folder):
    """TensorBoard's files are named by the time, and are never replaced."""
    paths = (path for path in folder.rglob("*") if path.is_file() and "tensorboard" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.name != LOCK_NAME}


def restore(folder, content):
    shutil.rmtree(folder, ignore_errors=True)
    for name, data in content.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def without_ledgers(content):
    return {name: data for name, data in content.items() if not name.endswith(".jsonl")}


@contextmanager
def at_each_write(folder, action):
    """Call `action` before a file in `folder` is renamed or removed, and before one that was opened is filled."""
    turn = threading.RLock()

    def is_watched(path):
        return isinstance(path, Path) and path.is_relative_to(folder) and path.name != LOCK_NAME and path.exists()

    def before(operation):
        def watched(path, *arguments, **named):
            with turn:
                if is_watched(path):
                    action()
                return operation(path, *arguments, **named)

        return watched

    def opening(path, mode="r", *arguments, real=io.open, **named):
        with turn:
            file = real(path, mode, *arguments, **named)
            try:
                if mode[0] != "r" and is_watched(path):
                    action()
            except OSError:
                file.close()
                raise
        return file

    changes = {name: before(getattr(os, name)) for name in ("replace", "rename", "unlink")}
    with patch.multiple(os, **changes), patch.object(io, "open", opening):
        yield


def failing_at(number):
    left = iter(range(number, -(10**6), -1))

    def action():
        if next(left) == 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    return action


def assert_survives_every_fault(out, earlier_run, run):
    restore(out, USER_S)
    earlier_run()
    before, states = content_of(out), []
    with at_each_write(out, lambda: states.append(content_of(out))):
        run()
    after = content_of(out)
    assert states and without_ledgers(before) != without_ledgers(after)
    for number in range(len(states)):
        restore(out, before)
        with at_each_write(out, failing_at(number)), suppress(OSError):
            run()
        states.append(content_of(out))
    for state in {tuple(sorted(state.items())): state for state in states}.values():
        assert USER_S.items() <= state.items()
        for name in (name for name in before if not any(part[0] == "." for part in name.split("/"))):
            assert state.get(name) in (before[name], after.get(name)), name
            # An earlier result goes only when all of its replacements are on the disk.
            is_removed = name not in state
            assert not is_removed or set(without_ledgers(after).values()) <= set(state.values()), name
        restore(out, state)
        run()
        assert without_ledgers(content_of(out)) == without_ledgers(after)


def command(function, name, *overrides, **values):
    return partial(function, compose(name, overrides, values))


def once(monkeypatch, target, name):
    """Work that writes nothing is done a single time."""
    real, results = getattr(target, name), []

    def remembered(*arguments, **named):
        results[:] = results or [real(*arguments, **named)]
        return results[0]

    monkeypatch.setattr(target, name, remembered)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("faults")
    for number, photo in enumerate(PHOTOS):
        split = {6: "val", 7: "test"}.get(number, "train")
        save(root / f"data/{split}/images/{number}.png", photo)
        save(root / f"data/{split}/masks/{number}.png", (photo[..., 0] > 127).astype(np.uint8))
    model = vision_uq.train("street", root / "data", root / "run", TINY)
    return SimpleNamespace(root=root, data=root / "data", photos=root / "data/train/images", model=model)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("replaces", [False, True])
def test_train(replaces, files, out, monkeypatch):
    monkeypatch.setattr("vision_uq.segmentation.task.finish", lambda *_: None)
    run = partial(command, train.train, "train", *TINY, "train.steps=1", out=out, **{"data.root": files.data})
    if replaces:
        assert_survives_every_fault(out, run(), run("seed=1", "overwrite=true"))
    else:
        assert_survives_every_fault(out, lambda: None, run("resume=true"))


def test_eval(files, out, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    run = partial(command, evaluate.evaluate, "eval", "samples=2", checkpoint=files.model, out=out)
    run()()
    earlier = content_of(out)
    once(monkeypatch, evaluate.TASKS["segmentation"], "evaluate")
    assert_survives_every_fault(out, partial(restore, out, earlier | USER_S), run("seed=1", "overlays=false"))


@pytest.mark.parametrize("overrides", [[], ["overwrite=true", "seed=1"]])
def test_predict(overrides, files, out, tmp_path, monkeypatch):
    monkeypatch.setattr("vision_uq.segmentation.task.conclude_prediction", lambda *_: None)
    once(monkeypatch, predict, "load_for_command")
    photos = tmp_path / "in"
    run = partial(command, predict.predict, "predict", "samples=2", checkpoint=files.model, input=photos, out=out)

    def earlier_run():
        save(photos / "changed.png", PHOTOS[0]), save(photos / "removed.png", PHOTOS[1])
        run("overlays=false")()
        save(photos / "changed.png", PHOTOS[2]), (photos / "removed.png").unlink()

    assert_survives_every_fault(out, earlier_run, run("overlays=false", *overrides))


def test_rank(files, out):
    run = partial(command, rank.rank, "rank", "samples=2", checkpoint=files.model, input=files.photos, out=out)
    assert_survives_every_fault(out, run(), run("count=1"))


def test_compare(files, out, tmp_path, monkeypatch):
    vision_uq.evaluate(files.model, tmp_path / "a", samples=2)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    once(monkeypatch, compare.TASKS["segmentation"], "comparison_sections")
    run = partial(vision_uq.compare, [tmp_path / "a", tmp_path / "b"], out, overwrite=True)
    assert_survives_every_fault(out, run, partial(run, names=["one", "two"]))


def test_inspect(files, out, monkeypatch):
    run = command(inspect.inspect, "inspect", out=out, **{"data.root": files.data})
    monkeypatch.setattr(inspect, "picture_of_data", lambda *_: b"an earlier picture")

    def earlier_run():
        run()
        monkeypatch.setattr(inspect, "picture_of_data", lambda *_: b"a picture")

    assert_survives_every_fault(out, earlier_run, run)


@pytest.mark.parametrize("name", ["calibrate", "fit_novelty", "export"])
def test_commands_that_write_one_file(name, files, out, monkeypatch):
    monkeypatch.setattr(export, "checked_onnx", lambda *_: b"a graph")
    function = {"calibrate": calibrate.calibrate, "fit_novelty": fit_novelty.fit_novelty, "export": export.export}[name]
    path = out / ("new.onnx" if name == "export" else "new.safetensors")
    run = command(function, name, "overwrite=true", checkpoint=files.model, out=path)
    assert_survives_every_fault(out, partial(write, path, "an earlier file"), run)


def test_map_and_extend(out, tmp_path, monkeypatch):
    photos = tiny_map.write_photos(tmp_path / "photos")
    once(monkeypatch, stages, "reconstruct")
    once(monkeypatch, mapping, "_build_model")
    run = partial(command, mapping.map, "map", *tiny_map.OVERRIDES, input=photos, out=out)
    assert_survives_every_fault(out, run(), run("distance=[0,4,2.0]", "overwrite=true"))

    monkeypatch.setattr(extend, "_placed_frames", lambda *_: ())
    monkeypatch.setattr(extend, "_add", lambda *_: None)
    model, path = shutil.copy(out / "model.safetensors", tmp_path), out / "new.safetensors"
    run = command(extend.extend, "extend", "overwrite=true", checkpoint=model, input=photos, out=path)
    assert_survives_every_fault(out, partial(write, path, "an earlier file"), run)


def test_the_files_that_a_sweep_and_the_demo_add_to_their_runs(out, monkeypatch):
    monkeypatch.setattr(sweep, "_run_all", lambda *_: [{"folder": 0}])
    arguments = ["seed=0,1", f"out={out}"]
    assert_survives_every_fault(out, lambda: None, partial(sweep.sweep, arguments, sweep.planned_runs(arguments)))

    monkeypatch.setattr(demo, "_render", lambda folder: write_text(folder / "data" / "classes.txt", "road"))
    once(monkeypatch, demo, "_training")
    monkeypatch.setattr(demo, "_train_and_use", lambda *_: None)
    monkeypatch.setattr(demo, "write_picture", lambda path, _: write_text(path, "a picture"))
    assert_survives_every_fault(out, lambda: None, partial(demo.demo, out))


def test_download(out, tmp_path):
    making.seven_scenes(tmp_path / "made")
    (tmp_path / "chess.zip").write_bytes(zipped(members(tmp_path / "made", "chess")))

    def run():
        with suppress(vision_uq.VisionUQError):  # a full disk, or a folder that is there already
            downloads.download("seven_scenes", "chess", out, (tmp_path / "chess.zip").as_uri())

    assert_survives_every_fault(out, lambda: None, run)
