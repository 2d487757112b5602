"""The command that reruns the README's figures. Its real steps need data, so those here are made up."""

import json
from importlib.util import find_spec

import pytest

from benchmarks import headline
from benchmarks.headline import Step
from vision_uq.config import compose


def test_each_real_step_names_settings_and_benchmarks_that_exist(tmp_path):
    for step in headline.planned_steps(tmp_path / "my data, [1]", tmp_path / "out"):
        for program, *arguments in step.commands:
            if program == "-m":
                assert find_spec(arguments[0])
            elif program == "train.py":
                assert compose("train", arguments).data.folders[0] in step.needs
            else:
                assert compose("eval", arguments).checkpoint.startswith(str(tmp_path / "out"))


def test_it_goes_past_missing_data_and_failures_and_repeats_only_those(tmp_path, monkeypatch, capsys):
    (tmp_path / "metrics.json").write_text(json.dumps({"inspection": {"auroc": 0.75}}))
    steps = [
        Step("absent", [tmp_path / "later"], [["-c", "print('found')"]]),
        Step("broken", [], [["-c", "raise SystemExit(1)"], ["-c", "print('never')"]]),
        Step("sum", [tmp_path], [["-c", "print(6 * 7)"]], tmp_path / "metrics.json", ["inspection.auroc"]),
    ]
    monkeypatch.setattr(headline, "planned_steps", lambda *_: steps)
    arguments = [str(tmp_path), f"--out={tmp_path / 'out'}"]
    with pytest.raises(SystemExit, match=r": broken\.$"):
        headline.main(arguments)
    assert f"absent: skipped, since there is no {tmp_path / 'later'}." in capsys.readouterr().out

    (tmp_path / "later").mkdir()
    headline.main([*arguments, "--only", "absent", "sum"])
    assert "sum: skipped, since it has finished" in capsys.readouterr().out
    summary = (tmp_path / "out" / "headline.md").read_text()
    assert summary.endswith("## absent\n\n```\nfound\n```\n\n## sum\n\n```\n42\ninspection.auroc: 0.75\n```\n")
