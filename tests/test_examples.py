"""Each example, for a few seconds, on made-up data whose answer is known."""

import ast
import json
import math
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import transformers
from PIL import Image
from scipy import stats

import cifar_classifier
import cleaning_robot
import co2_forecast
import language_ambiguity
import learned_rates
import methylation
import planted_fault
import uci_regression
import vision_uq
from robot_learning import EpsilonGreedy, Thompson, lives
from robot_room import CleaningRobots


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run(tmp_path):
    def results(example, *words):
        example.main([*map(str, words), f"--out={tmp_path / 'out'}"])
        assert np.asarray(Image.open(tmp_path / "out/figure.png")).std() > 0
        return json.loads((tmp_path / "out/results.json").read_text())

    return results


def test_examples_use_the_public_names_alone():
    for path in Path(methylation.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "vision_uq":
                assert node.attr in vision_uq.__all__
            assert not (isinstance(node, ast.Import | ast.ImportFrom) and "vision_uq." in ast.unparse(node))


@pytest.fixture
def linear_law(rng, tmp_path):
    """A set in the folder of the test, whose noise has a standard deviation of 3. Returns its targets and inputs."""
    x = np.c_[rng.normal(size=(600, 2)), np.full(600, 0.1)]
    y = 50 + 10 * x[:, 0] + 3 * rng.normal(size=600)
    files = {"data": np.c_[x, y], "index_features": range(3), "index_target": [3], "n_splits": [2], "n_hidden": [16]}
    for split in range(2):
        files[f"index_test_{split}"], files[f"index_train_{split}"] = np.split(rng.permutation(600), [200])
    for name, values in files.items():
        np.savetxt(tmp_path / f"{name}.txt", values, newline="\r\n\r\n", encoding="utf-8-sig")
    return np.c_[y, x]


def test_learned_rates_find_the_noise_of_a_linear_law_and_fall_with_the_rows(run, linear_law, tmp_path):
    results = run(learned_rates, tmp_path, "--steps=120", "--samples=20", "--sizes=2")
    assert results["sets"][0]["log-likelihood"] == pytest.approx(-math.log(3 * math.sqrt(math.tau * math.e)), abs=0.15)
    few, many = results["rates_by_rows"]
    assert few["rate of hidden units"] > many["rate of hidden units"]


def test_uci_finds_the_noise_of_a_linear_law_and_refuses_to_overwrite(run, linear_law, tmp_path):
    np.savetxt(tmp_path / "year.txt", np.tile(linear_law, (3, 1)), delimiter=",")
    rows = run(uci_regression, tmp_path, tmp_path / "year.txt", "--steps=150", "--samples=40")["sets"]
    assert [row["splits"] for row in rows] == [2, 1]
    for row in rows:
        assert row["RMSE"] == pytest.approx(3, rel=0.15)
        assert row["log-likelihood"] == pytest.approx(-math.log(3 * math.sqrt(math.tau * math.e)), abs=0.15)
    with pytest.raises(SystemExit):
        run(uci_regression, tmp_path)


def test_co2_band_widens_with_relu_more_than_with_tanh(run, rng, tmp_path):
    years = np.arange(1960, 2000, 1 / 8)
    ppm = 300 + (years - 1960) + np.sin(math.tau * years) + rng.normal(0, 0.2, len(years))
    np.savetxt(tmp_path / "co2.csv", np.c_[years, ppm][::-1], delimiter=",", header="year,ppm", comments="")
    results = run(co2_forecast, tmp_path / "co2.csv", "--width=96", "--steps=400", "--samples=50")
    relu, tanh = results["forecasts"]
    assert relu["ratio"] > 1.5 > tanh["ratio"]
    assert relu["later readings"] == 160
    assert results["baseline"][0]["RMSE"] == pytest.approx(0.5**0.5, abs=0.2)


def test_cifar_nets_tell_colours_apart(run, rng, tmp_path):
    for split in ("train", "test"):
        for name, colour in zip(("ant", "cat", "dog"), np.eye(3) * 150, strict=True):
            (tmp_path / split / name).mkdir(parents=True)
            for index in range(8):
                photo = (colour + rng.integers(100, size=(32, 32, 3))).astype(np.uint8)
                Image.fromarray(photo).save(tmp_path / split / name / f"{index}.png")
    results = run(cifar_classifier, tmp_path, "--width=0.06", "--epochs=40", "--samples=4", "--seeds=2", "--device=cpu")
    assert [(row["ordinary error %"], row["MC error %"]) for row in results["errors"]] == [(0, 0)] * 3
    assert max(row["AUROC"] for row in results["unknown"]) > 0.8
    one_net = ["--nets=plain", "--unknown=none", "--width=0.06", "--epochs=1", "--samples=2", "--overwrite"]
    assert [row["net"] for row in run(cifar_classifier, tmp_path, *one_net)["errors"]] == ["plain"]


def test_the_rooms_give_true_distances_and_rewards():
    rooms = CleaningRobots(2, pieces_of_dirt=1)
    assert rooms.reset(seed=0)[0] in rooms.observation_space
    rooms.positions = np.array([[0.83, 0.5], [0.3, 0.5]])
    rooms.headings = np.zeros(2)
    rooms.dirt = np.array([[[0.95, 0.5]], [[0.1, 0.1]]])
    straight_on = np.zeros(2, int)
    (seen, other), *_ = rooms.step(straight_on)
    assert seen[:, 4] == pytest.approx([1 - 0.15 / 0.25, 1 - 0.1 / 0.25])
    assert seen[:, 2] == pytest.approx([1 - 0.15 / math.cos(math.radians(30)) / 0.25, 0])
    assert not other.any()
    rewards = np.array([rooms.step(straight_on)[1] for _ in range(7)])
    assert rewards.T.tolist() == [[0, 0, 10, 0, 0, 0, -5], [0] * 7]


def test_the_robot_learns_more_than_chance_gives():
    policies = [Thompson((0.1, 0.1), hold=1)] * 3 + [EpsilonGreedy((0, 0), 1, floor=1)] * 3
    rewards = np.array(list(islice(lives(policies, CleaningRobots(6, pieces_of_dirt=12), seed=0), 500, 900)))
    assert rewards[:, :3].mean() > rewards[:, 3:].mean() + 0.5


def test_the_steps_to_the_goal_count_a_window_of_rewards():
    room = cleaning_robot.Room("test", 1, goal=1, window=2, steps=4)
    rewards = np.array([[1, 0, 2, 0], [1, 0, 1, 0]]).T
    assert cleaning_robot.Run(room, rewards, []).steps_to_goal().tolist() == [3, 4]


def test_the_robot_s_report(run, tmp_path, monkeypatch):
    quick = {"Thompson": Thompson((0, 0.2), 1, random_steps=10), "epsilon-greedy": EpsilonGreedy((0, 0), 10, 0.05)}
    monkeypatch.setattr(cleaning_robot, "PUBLISHED", quick)
    monkeypatch.setattr(cleaning_robot, "GRIDS", {name: [quick["epsilon-greedy"]] for name in quick})
    monkeypatch.setattr(cleaning_robot, "ROOMS", [cleaning_robot.Room(name, 3, 99, 5, 10) for name in ("dense", "b")])
    monkeypatch.setattr(cleaning_robot, "ANIMATED_STEPS", 3)
    results = run(cleaning_robot, "--seeds=2", "--tuning-seeds=1")
    assert [(row["steps to the goal"], row["reached"]) for row in results["policies"]] == [(30, 0)] * 6
    assert Image.open(tmp_path / "out/b.gif").size == (480, 240)


def test_a_camera_whose_frames_were_shuffled_stands_out():
    frames, labels = planted_fault.read_digits()
    found = planted_fault.examine(planted_fault.with_fault(frames, "shuffled", camera=2), labels, steps=500, seed=0)
    assert planted_fault.odd_one_out(found["share of the variance"]) == 2
    assert found["learned rate"].argmax() == 2


def test_a_language_model_is_scored_in_the_order_of_people_s_labels(run, rng, tmp_path):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "a": 1, "b": 2}, "pad"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad").save_pretrained(tmp_path)
    sizes = {"vocab_size": 3, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    labels = dict(enumerate(["CONTRADICTION", "NEUTRAL", "ENTAILMENT"]))
    net = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes, id2label=labels))
    # Whatever it reads, the model gives people's shares at a temperature of 2.
    people = np.array([0.6, 0.3, 0.1])
    net.classifier.weight.data.zero_()
    net.classifier.bias.data.numpy()[:] = 2 * np.log(people[::-1])
    net.save_pretrained(tmp_path)
    item = {"example": {"premise": "a", "hypothesis": "b"}, "label_dist": people.tolist()}
    (tmp_path / "pairs.jsonl").write_text(f"{json.dumps(item)}\r\n\r\n" * 5, encoding="utf-8-sig")

    with pytest.warns(stats.ConstantInputWarning):
        results = run(language_ambiguity, tmp_path / "pairs.jsonl", f"--model={tmp_path}", "--pairs=5", "--samples=2")
    untempered = stats.entropy(people, people**2)
    assert [row["KL"] for row in results["methods"]] == pytest.approx([untempered, untempered, 0, 0], abs=1e-5)
    assert results["methods"][2]["temperature"] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize(
    "line", ["premise,hypothesis", "[]", '{"example": {"premise": "a", "hypothesis": "b"}, "label_dist": [60, 30, 10]}']
)
def test_a_bad_pair_is_named_by_its_line(line, tmp_path):
    (tmp_path / "pairs.jsonl").write_text(f"\n{line}")
    with pytest.raises(SystemExit, match="ine 2 of"):
        language_ambiguity.read_pairs(tmp_path / "pairs.jsonl")


def test_methylation_is_unsure_where_states_are_noise(run, rng, tmp_path):
    positions = np.arange(1, 801) * 20
    for cell in "ab":
        states = [np.where(positions > 12000, rng.integers(2, size=800), positions // 2000 % 2) for _ in range(2)]
        lines = [f"{18 + n}\t{p}\t{s}\n" for n in range(2) for p, s in zip(positions, states[n], strict=True)]
        (tmp_path / cell).write_text("".join(rng.permutation(lines)))
    (tmp_path / "noise.bed").write_text("track name=noise\nchr18\t12000\t16000\tx\nchr18\t13000\t13100\ty\n")
    words = [tmp_path / "a", tmp_path / "b", f"--context=noise={tmp_path / 'noise.bed'}", "--steps=60"]
    _, noise, rest = run(methylation, *words)["contexts"]
    assert (noise["sites"], rest["sites"]) == (400, 1200)
    assert noise["error"] > 0.35 > 0.1 > rest["error"]  # so no site's own state leaks into its features
    assert noise["entropy"] > 2 * rest["entropy"]


def test_neighbours_leave_out_the_site_itself():
    states, distances = methylation.neighbours(np.array([[10.0, 0], [20, 1], [50, 1]]), np.array([20.0]))
    assert states[0, 23:27].tolist() == [0, -1, 1, 0]
    assert distances[0, 23:27].tolist() == [np.inf, 10, 30, np.inf]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("18 5 0.5", "other than 0 and 1"), ("1 5 1", "no calls on"), ("18;5;1", "should hold"), ("18 x 1", "'x'")],
)
def test_bad_calls_are_named(text, cause, tmp_path):
    (tmp_path / "cell").write_text(text)
    with pytest.raises(SystemExit, match=cause):
        methylation.read_calls(tmp_path / "cell", "chr18")
