"""The tutorials' snippets, run in order on rendered data. Only the models are made smaller."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from torch import nn

import vision_uq
from tests.data.recording import MOUNT, START, record_drive
from tests.relocalisation.tiny_map import CAMERA
from vision_uq.cli.main import main
from vision_uq.data.images import write_image
from vision_uq.data.street.renderer import Renderer
from vision_uq.data.street.scene import CLASSES, build_street, camera_pose
from vision_uq.data.street.writing import write_posed_frame
from vision_uq.data.videos import writing_video
from vision_uq.relocalisation.geometric import cross_validation

ROOT = Path(__file__).parents[1]
SMALL_ENCODER = ["model.pretrained=false", "model.encoder.name=small", "model.encoder.outputs=[layer3]"]
SMALLER = {
    "experiment=segmentation": ["model=small_decoder", "input.short_side=32", "train.steps=4", "calibration.samples=2"],
    "experiment=geometric": SMALL_ENCODER,
    "map": SMALL_ENCODER,
}
# The pages ask their reader to put in the figures of their own video.
RENDERED = {
    "camera=[640,480,525,525,319.5,239.5]": "camera=[256,192,210,210,127.5,95.5]",
    "distance=[0,100,0.82]": "distance=[0,10,3.0]",
}


@pytest.fixture(scope="module")
def inputs(street, tmp_path_factory):
    """The files that the pages ask their reader to bring."""
    folder, renderer = tmp_path_factory.mktemp("inputs"), Renderer(build_street())
    for index, sample in enumerate(vision_uq.open_dataset(street / "segmentation")[::4]):
        write_image(folder / "mine" / "images" / f"{index}.png", sample.image)
        write_image(folder / "mine" / "masks" / f"{index}.png", sample.mask)
    (folder / "mine" / "classes.txt").write_text("\n".join(CLASSES))
    poses = [camera_pose(2 + 0.3 * step, np.sin(step / 3), 40 + 6 * np.cos(step / 2)) for step in range(14)]
    photos = [renderer.render(CAMERA, pose).image for pose in poses]
    for name, frames in {"walk": photos[:11], "later": photos[11:]}.items():
        with writing_video(folder / f"{name}.mp4", 10) as append:
            for frame in frames:
                append(frame)
    for name, part in {"first_drive": slice(11), "second_drive": slice(11, None)}.items():
        stamps = [START + step * 10**8 for step in range(14)][part]
        record_drive(folder / name, stamps, photos[part], CAMERA, np.array(poses[part]) @ np.linalg.inv(MOUNT))
    for index, (photo, pose) in enumerate(zip(photos, poses, strict=True)):
        write_posed_frame(folder / "posed" / f"seq-0{1 + (index % 5 == 3)}", index, photo, pose)
    (folder / "posed" / "TrainSplit.txt").write_text("sequence1")
    (folder / "posed" / "TestSplit.txt").write_text("sequence2")
    write_image(folder / "photo.jpg", photos[5])
    write_image(folder / "new_photos" / "a.jpg", photos[0][::3, ::3])
    return folder


def own_objects(street):
    """What the pages take their reader's program to hold."""
    pairs = [
        (sample.image[::2, ::2], sample.mask[::2, ::2])
        for sample in vision_uq.open_dataset(street / "segmentation")[:40]
    ]
    net = nn.Sequential(nn.Conv2d(3, 8, 3, 4), nn.ReLU(), nn.Conv2d(8, len(CLASSES), 1))
    splits = {"training_pairs": pairs[:16], "validation_pairs": pairs[16:36], "test_pairs": pairs[36:]}
    return {"net": net, "classes": list(CLASSES), **splits}


def commands(block):
    """Those that are the product's own."""
    for line in block.splitlines():
        command = re.sub(r"^python (train|eval)\.py", r"vision-uq \1", line.strip())
        if command.startswith("vision-uq "):
            words = shlex.split(command, comments=True)
            smaller = [extra for word in words for extra in SMALLER.get(word, ())]
            yield [*(RENDERED.get(word, word) for word in words[1:]), *smaller]


def blocks(text):
    """Each fenced block's language and content."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["docs/guide.md", "docs/own-network.md", "docs/video.md", "docs/robot.md"])
def test_the_snippets_run_and_write_what_the_page_names(page, inputs, street, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    text, names = (ROOT / page).read_text("utf-8"), own_objects(street)
    text = text.partition("<!-- not run: ")[0]
    with patch.object(cross_validation, "LEAST_TRIALS", 20):
        for language, block in blocks(text):
            if "corrected" in block:
                shutil.copytree("runs/new/annotations", "corrected")
            if language == "python":
                exec(block, names)
            for command in () if language else commands(block):
                assert main(command) == 0, command
    assert "result" in names
    assert [path for path in re.findall(r"`(runs/[\w./]+)`", text) if not Path(path).exists()] == []


def test_the_readme_shows_only_lines_of_the_tutorials():
    """The tutorials are run, here and with the inspection workflow. The README may leave out a line's last settings."""
    readme = (ROOT / "README.md").read_text("utf-8")
    ways_in = re.findall(r"^### \[.*?\]\((.*?)\)\n(.*?)(?=^##)", readme, re.MULTILINE | re.DOTALL)
    assert len(ways_in) == 4
    for page, section in ways_in:
        tutorial = (ROOT / page).read_text("utf-8").partition("<!-- not run: ")[0]
        [(_, snippet)] = blocks(section)
        assert [line for line in snippet.splitlines() if f"\n{line}" not in tutorial] == [], page


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: vision_uq\.(\w+)$", (ROOT / "docs/reference/python.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(vision_uq.__all__)


def test_the_version_is_one_and_the_changelog_has_it():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == vision_uq.__version__
    assert f"## {vision_uq.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
