import csv
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from scipy import ndimage
from sklearn.metrics import average_precision_score, roc_auc_score

import vision_uq
from tests.data.making import save
from tests.own_networks import tiny
from vision_uq import ConfigError, DataError
from vision_uq.cli.main import main
from vision_uq.segmentation.unknown.embedding import WidestMap
from vision_uq.segmentation.unknown.prototypes import COUNT, Prototypes
from vision_uq.segmentation.unknown.smoothing import Affinity, sharpen

SIZE, BOX = (48, 64), np.s_[12:36, 20:44]
OLD = Path(__file__).parents[1] / "released/version1/segmenter.safetensors"


def photos(count, seed, colour=(40, 150, 50)):
    """Blotches of about one colour, such as a lawn."""
    blotches = np.random.default_rng(seed).normal(colour, 20, (count, 6, 8, 3)).clip(0, 255).astype(np.uint8)
    return [cv2.resize(x, SIZE[::-1]) for x in blotches]


def with_box(photo):
    photo = photo.copy()
    photo[BOX] = (230, 30, 200)
    return photo


def wrapped():
    torch.manual_seed(0)
    return vision_uq.wrap_segmenter(tiny(), ["a", "b"], size=SIZE)


def table(path):
    return [*csv.DictReader(path.read_text().splitlines())]


@pytest.fixture(scope="module")
def model():
    model = wrapped()
    model.fit_novelty(photos(60, seed=0))
    return model


@pytest.fixture
def command(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    given = [
        f"checkpoint={tmp_path / 'model.safetensors'}",
        "module=tests.own_networks:tiny",
        f"out={tmp_path / 'out'}",
    ]
    return lambda name, *overrides: main([name, *given, *overrides])


def test_an_object_that_was_never_taught_is_found_and_marked(model):
    result = model.predict(with_box(photos(1, seed=1)[0]))
    first = result.unknown_objects()[0]
    regions = ndimage.label(result.unknown_mask(), np.ones((3, 3)))[0]
    region = regions == regions[24, 32]
    rows, columns = ndimage.find_objects(region.astype(int))[0]
    assert (first.box, first.area) == ((columns.start, rows.start, columns.stop, rows.stop), region.sum())
    assert first.score == pytest.approx(result.unknown[region].mean())
    assert region[BOX].all() and region.mean() < 0.6
    assert (result.unknown.dtype, result.unknown.shape) == (np.float32, SIZE)
    changed = (result.overlay() != result.overlay(None)).any(axis=2)
    assert changed[BOX].all() and not changed[~result.unknown_mask()].any()


def test_new_photos_of_the_site_are_flagged_as_often_as_asked(model):
    results = model.predict(photos(80, seed=2), samples=8)
    for rate in (0.01, 0.2):
        assert rate / 3 < np.mean([x.unknown_mask(rate) for x in results]) < rate * 2
    assert np.mean([x.familiar for x in results]) >= 0.85
    with pytest.raises(ConfigError, match="false_alarms"):
        results[0].unknown_mask(5)


def test_calibration_frames_widen_the_thresholds():
    model, other = wrapped(), photos(20, seed=3, colour=(90, 150, 50))
    model.fit_novelty(photos(20, seed=0))
    assert np.mean([x.unknown_mask(0.05) for x in model.predict(other)]) > 0.3
    model.calibrate([(x, x[..., 0] > 90) for x in other])
    assert np.mean([x.unknown_mask(0.05) for x in model.predict(other)]) == pytest.approx(0.05, abs=0.005)


def test_an_object_stands_out_from_a_place_that_is_somewhat_new(model, monkeypatch):
    photo, fitted = with_box(photos(1, seed=1, colour=(90, 150, 50))[0]), model.description.unknown
    found = model.predict(photo).unknown
    plain = replace(fitted, weights=replace(fitted.weights, scene=0))
    monkeypatch.setattr(model, "description", replace(model.description, unknown=plain))
    before = model.predict(photo).unknown
    assert found[BOX].mean() / np.median(found) > 1.2 * before[BOX].mean() / np.median(before)


def test_fitting_changes_nothing_else(model):
    before, after = (x.predict(with_box(photos(1, seed=1)[0])) for x in (wrapped(), model))
    for name in ("labels", "probabilities", "entropy", "mutual_information", "variance", "score"):
        np.testing.assert_array_equal(getattr(before, name), getattr(after, name))


def test_void_pixels_stay_unknown():
    boxed, mask = [with_box(x) for x in photos(20, seed=0)], np.zeros(SIZE, np.uint8)
    mask[:4], mask[BOX] = 1, 255
    shares = []
    for given in ([(x, mask) for x in boxed], boxed):
        (model := wrapped()).fit_novelty(given)
        shares.append(model.predict(boxed[0]).unknown_mask(0.1)[18:30, 26:38].mean())
    assert shares[0] > 0.9 and shares[1] < 0.5


def test_a_new_site_is_learnt_beside_the_old_one_or_instead(tmp_path):
    model, sand = wrapped(), photos(30, seed=4, colour=(210, 170, 110))
    for index, photo in enumerate(sand[:20]):
        save(tmp_path / f"{index}.png", photo)

    def familiar():
        return [np.mean([x.familiar for x in model.predict(site, 2)]) > 0.6 for site in (photos(10, 5), sand[20:])]

    model.fit_novelty(photos(20, seed=0))
    assert familiar() == [True, False]
    model.fit_novelty(tmp_path)
    assert familiar() == [True, True]
    model.fit_novelty(tmp_path.glob("*.png"), forget=True)
    assert familiar() == [False, True]


def test_the_prototypes_do_not_grow_with_the_data(model, monkeypatch):
    assert len(model._prototypes.vectors) == COUNT
    monkeypatch.setattr("vision_uq.segmentation.unknown.prototypes.MOST", 600)
    assert len((model._prototypes + model._prototypes).vectors) == 600


def test_prototypes_are_the_means_of_clusters():
    points = torch.nn.functional.normalize(torch.eye(3)[:2].repeat(50, 1) + 0.05 * torch.randn(100, 3), dim=1)
    found = Prototypes.fit(points, 2).vectors.float()
    expected = torch.nn.functional.normalize(points.view(50, 2, 3).mean(0), dim=1)
    torch.testing.assert_close(found[found[:, 1].argsort()], expected, atol=1e-3, rtol=0)


def test_blank_saturated_and_noise_frames_are_never_familiar():
    rng, model = np.random.default_rng(0), wrapped()
    model.fit_novelty(photos(10, 0, (128, 128, 128)) + photos(10, 0, (225, 225, 225)))
    glare = np.full((*SIZE, 3), 255)
    glare[:2] = 200
    frames = [np.full((*SIZE, 3), level) for level in (0, 128, 255)] + [glare, rng.normal(128, 5, (*SIZE, 3))]
    frames.append(rng.integers(256, size=(300, 400, 3)))
    results = model.predict([x.astype(np.uint8) for x in frames], 2)
    assert [(x.familiar, x.novelty) for x in results] == [(False, 2)] * 6


def test_scans_that_are_nearly_white_can_be_familiar():
    pages, model = np.full((20, *SIZE, 3), 255, np.uint8), wrapped()
    for index, page in enumerate(pages):
        page[10 + index % 4 * 8 : 12 + index % 4 * 8, 8:40] = 90
    model.fit_novelty(pages)
    assert model.predict(pages[0]).familiar and not model.predict(np.full_like(pages[0], 255)).familiar


@pytest.mark.parametrize(
    ("given", "cause"),
    [([], "at least 2"), (photos(1, 0), "at least 2"), (photos(1, 0)[0], "list of photos"), ("nowhere", "no folder")],
)
def test_bad_photos_are_refused(given, cause):
    with pytest.raises(DataError, match=cause):
        wrapped().fit_novelty(given)


def test_an_older_file_names_the_cure_and_takes_it(street, tmp_path, capsys):
    model, photo = vision_uq.load(OLD), OLD.with_name("photo.png")
    result = model.predict(photo)
    asks = [lambda: result.unknown, lambda: result.familiar, result.unknown_objects, lambda: result.heat_map("unknown")]
    for ask in [*asks, lambda: vision_uq.DriftMonitor(model)]:
        with pytest.raises(ConfigError, match="fit_novelty"):
            ask()
    assert main(["rank", f"checkpoint={OLD}", f"input={photo}", f"out={tmp_path}", "by=unknown"]) == 1
    assert "fit_novelty" in capsys.readouterr().err
    new = tmp_path / "new.safetensors"
    assert main(["fit_novelty", f"checkpoint={OLD}", f"out={new}", f"input={street / 'segmentation/test'}"]) == 0
    again = vision_uq.load(new).predict(photo)
    np.testing.assert_array_equal(again.probabilities, result.probabilities)
    assert again.novelty < vision_uq.load(new).predict(photos(1, 0)[0]).novelty


def test_training_fits_it_and_eval_scores_it_as_scikit_learn_does(segmenter_file, street, tmp_path):
    assert (
        main(
            ["eval", f"checkpoint={segmenter_file}", f"unknowns={street / 'unknowns'}", f"out={tmp_path}", "samples=4"]
        )
        == 0
    )
    found = json.loads((tmp_path / "metrics.json").read_text())["unknowns"]
    paths = sorted((street / "unknowns/images").iterdir())
    results = vision_uq.load(segmenter_file).predict(paths, 4)
    truth = np.ravel([cv2.imread(str(street / "unknowns/masks" / path.name), 0) for path in paths])
    for name in ("unknown", "entropy", "mutual_information"):
        values = np.ravel([getattr(x, name) for x in results])
        assert found[name]["auroc"] == pytest.approx(roc_auc_score(truth, values), abs=2e-3)
        assert found[name]["average_precision"] == pytest.approx(average_precision_score(truth, values), abs=3e-3)
    assert found["unknown"]["auroc"] > max(0.85, found["entropy"]["auroc"])
    assert "Does it find unknown objects?" in (tmp_path / "report.html").read_text()
    assert len([*(tmp_path / "overlays/unknowns").rglob("*.png")]) == len(paths) == len(table(tmp_path / "frames.csv"))


def test_ignored_pixels_do_not_count_and_labelled_frames_are_scored_beside(model, tmp_path):
    photo, mask = with_box(photos(1, seed=1)[0]), np.full(SIZE, 255, np.uint8)
    mask[:4], mask[16:32, 24:40] = 0, 1
    save(tmp_path / "data/images/a.png", photo), save(tmp_path / "data/masks/a.png", mask)
    frames = [(x, x[..., 0] > 40) for x in photos(4, seed=6)]
    metrics = vision_uq.evaluate(model, tmp_path / "out", frames, unknowns=tmp_path / "data")
    assert metrics["unknowns"]["unknown_share"] == 0.5
    assert metrics["unknowns"]["unknown"] == {"auroc": 1, "average_precision": 1, "fpr95": 0}
    results = model.predict([x for x, _ in frames])
    assert metrics["novelty"]["familiar"] == np.mean([x.familiar for x in results])
    flagged = np.mean([x.unknown_mask(0.05) for x in results])
    assert metrics["novelty"]["false_alarms"][-1]["flagged"] == pytest.approx(flagged)


def test_predict_writes_it_and_says_when_a_folder_drifts(model, command, tmp_path, capsys):
    stream = [with_box(photos(1, 1)[0]), *photos(5, 7), *photos(20, 8, (210, 170, 110))]
    for index, photo in enumerate(stream):
        save(tmp_path / f"in/{index}.png", photo)
    assert command("predict", f"input={tmp_path / 'in'}", "raw=true", "false_alarms=0.02", "measure=unknown") == 0
    rows, results, monitor = table(tmp_path / "out/frames.csv"), model.predict(stream), vision_uq.DriftMonitor(model)
    drifted = [monitor.update(x) for x in results]
    assert [row["drifted"] for row in rows] == [str(x) for x in drifted]
    assert f"The alarm came at {drifted.index(True)}.png" in capsys.readouterr().out
    for row, result in zip(rows, results, strict=True):
        assert (float(row["novelty"]), row["familiar"]) == (pytest.approx(result.novelty), str(result.familiar))
        assert int(row["unknown_objects"]) == len(result.unknown_objects(0.02))
    np.testing.assert_array_equal(np.load(tmp_path / "out/raw/0.png.npz")["unknown"], results[0].unknown)


@pytest.mark.parametrize("by", ["unknown", "novelty"])
def test_rank_picks_by_it(by, command, tmp_path):
    for index, photo in enumerate(photos(5, seed=9)):
        save(tmp_path / f"in/{index}.png", with_box(photo) if index == 3 else photo)
    assert command("rank", f"input={tmp_path / 'in'}", f"by={by}") == 0
    assert table(tmp_path / "out/to_label.csv")[0]["path"].endswith("3.png")


def test_tiles_and_onnx_carry_it(model, tmp_path):
    parts = [with_box(photos(1, 1)[0]), *photos(2, 2)]
    tiled, apart = model.predict_tiled(np.hstack(parts), 4, overlap=0), model.predict(parts, 4)
    np.testing.assert_allclose(tiled.unknown, np.hstack([x.unknown for x in apart]), rtol=1e-4)
    assert tiled.novelty == np.median([x.novelty for x in apart]) and tiled.unknown_objects()
    session = onnxruntime.InferenceSession(vision_uq.export(model, tmp_path / "model.onnx", 4, size=(70, 90)))
    batch = np.stack([cv2.resize(x, (90, 70)) for x in (*parts, np.zeros_like(parts[0]))])
    outputs = [session.run(["unknown", "novelty", "familiar"], {"image": photo[None]}) for photo in batch]
    unknown, novelty, familiar = map(np.concatenate, zip(*outputs, strict=True))
    expected = model.predict(list(batch), 4)
    np.testing.assert_allclose(unknown[:3], [x.unknown for x in expected[:3]], rtol=0.02, atol=0.01)
    np.testing.assert_allclose(novelty, [x.novelty for x in expected], rtol=0.01)
    assert familiar.tolist() == [x.familiar for x in expected]
    assert json.loads(session.get_modelmeta().custom_metadata_map["unknown_thresholds"])["0.01"] == pytest.approx(1)


def test_the_widest_map_is_not_a_pooled_one():
    x, convolve = torch.randn(1, 3, 96, 96), torch.nn.functional.conv2d
    with WidestMap(x) as widest:
        deep = convolve(x, torch.randn(16, 3, 4, 4), stride=4)
        convolve(convolve(deep.mean((2, 3), True), torch.randn(64, 16, 1, 1)), torch.randn(2, 64, 1, 1))
        convolve(convolve(deep, torch.randn(8, 16, 1, 1)), torch.randn(2, 8, 1, 1))
    assert widest.map is deep


def test_values_spread_among_like_patches_only():
    kinds = torch.arange(40 * 40).view(1, 40, 40) % 40 < 10
    values = kinds[..., None] + 0.3 * torch.randn(1, 40, 40, 1)
    spread = Affinity(torch.eye(2)[kinds.long()], bandwidth=0.05).spread(values)
    torch.testing.assert_close(spread[..., 0], kinds.float(), atol=0.1, rtol=0)


def test_sharpening_follows_an_edge_within_a_patch():
    truth = (torch.arange(32)[:, None] + torch.arange(24) > 25).float()[None]
    coarse = torch.nn.functional.avg_pool2d(truth, 4)
    plain = torch.nn.functional.interpolate(coarse[None], scale_factor=4, mode="bilinear")[0]
    assert (sharpen(coarse, truth[None]) - truth).abs().mean() < (plain - truth).abs().mean() / 3
