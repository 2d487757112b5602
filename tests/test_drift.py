from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import vision_uq
from tests.data.test_copies import scene
from vision_uq import ConfigError
from vision_uq.core.novelty import NoveltyLimit
from vision_uq.core.predictor import Predictor
from vision_uq.prediction.drift_column import DriftColumn, glimpse_cell


class Calibrated(Predictor):
    """A model whose usual photos have these novelties."""

    def __init__(self, novelty):
        self._novelty_limit = lambda: NoveltyLimit.fit(novelty)


def first_alarm(monitor, novelty):
    return next((i for i, x in enumerate(novelty) if monitor.update(SimpleNamespace(novelty=float(x)))), None)


@pytest.mark.parametrize("frames", [3, 200])
def test_false_alarms_stay_under_their_rate(frames):
    rng = np.random.default_rng(0)
    monitors = (vision_uq.DriftMonitor(Calibrated(rng.random(frames)), 0.1) for _ in range(200))
    assert np.mean([first_alarm(monitor, rng.random(500)) is not None for monitor in monitors]) <= 0.1


def test_they_do_so_at_the_tolerated_share_itself():
    rng, model = np.random.default_rng(0), Calibrated(np.zeros(200))
    alarms = [first_alarm(vision_uq.DriftMonitor(model, 0.2), rng.random(500) < 0.25) for _ in range(300)]
    assert 0 < np.mean([x is not None for x in alarms]) <= 0.1


@pytest.mark.parametrize(("quiet", "delay"), [(0, 6), (200, 13), (50_000, 20)])
def test_a_long_quiet_time_hardly_delays_the_alarm(quiet, delay):
    monitor = vision_uq.DriftMonitor(Calibrated(np.zeros(200)))
    assert quiet < first_alarm(monitor, [0] * quiet + [1] * 30) <= quiet + delay
    assert first_alarm(monitor, [0]) == 0
    monitor.reset()
    assert first_alarm(monitor, [0]) is None


def test_every_passes_over_a_short_event_in_a_video():
    model, lorry = Calibrated(np.zeros(200)), [0] * 100 + [1] * 30 + [0] * 100
    assert first_alarm(vision_uq.DriftMonitor(model), lorry)
    assert first_alarm(vision_uq.DriftMonitor(model, every=30), lorry) is None


def test_a_camera_that_rests_or_trembles_adds_no_evidence():
    model, rng = Calibrated(np.zeros(200)), np.random.default_rng(0)

    def alarms(photos, **options):
        monitor = vision_uq.DriftMonitor(model, **options)
        return [monitor.update(SimpleNamespace(novelty=1.0, image=photo)) for photo in photos]

    def filmed(view):
        shifted = np.roll(view, rng.integers(-1, 2, size=2), axis=(0, 1))
        return (rng.uniform(0.8, 1) * shifted + rng.normal(0, 8, view.shape)).clip(0, 255).astype(np.uint8)

    views = [scene(seed) for seed in range(7)]
    held = [filmed(view) for view in views for _ in range(10)]
    assert alarms(held).index(True) == 10 * alarms(views).index(True)
    assert alarms(held, count_repeats=True).index(True) == alarms(views).index(True)
    rows = [{"name": "a", "frame": None, "time_s": None, "novelty": 1.0, **glimpse_cell(photo)} for photo in held]
    assert [row["drifted"] for row in DriftColumn(model).follow(rows)] == alarms(held)
    parts = DriftColumn(model).follow(row | {"decision": "pass"} for row in rows)
    assert [row["drifted"] for row in parts] == alarms(held, count_repeats=True)


def test_photos_that_are_each_familiar_can_add_up_to_drift():
    model = Calibrated(np.arange(1, 100))
    assert first_alarm(vision_uq.DriftMonitor(model), [93] * 30)
    assert first_alarm(vision_uq.DriftMonitor(model), [90] * 300) is None


def test_the_bound_on_unusual_photos_is_that_of_an_order_statistic():
    limit = NoveltyLimit.fit(np.arange(1, 100))
    assert (limit.threshold, limit.usual) == (95, 90)
    assert stats.binom.cdf(99 - 90, 99, limit.most_unusual(0.01)) == pytest.approx(0.01)


def test_a_limit_that_was_stored_alone_holds_for_streams_too():
    assert NoveltyLimit(95.0, 99, 95.0).widened(NoveltyLimit.fit(np.arange(1, 100))).usual == 95


@pytest.mark.parametrize("file", ["segmenter_file", "relocaliser_file"])
def test_both_tasks_notice_another_place(file, street, request):
    model = vision_uq.load(request.getfixturevalue(file))
    photos = [x.image for x in vision_uq.open_dataset(street / "segmentation", "test") if (x.mask != 255).all()]
    monitor = vision_uq.DriftMonitor(model)
    assert not any(monitor.update(model.predict(x, 20)) for x in photos)
    assert any(monitor.update(model.predict(255 - x[::-1], 20)) for x in photos)
    with pytest.raises(ConfigError, match="one photo"):
        monitor.update(photos[0])
