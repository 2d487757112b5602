import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import vision_uq
from vision_uq import ModelFileError
from vision_uq.model_file.format import ModelFile, read_model_file, write_model_file


def rewrite_header(path, change):
    """With a checksum that fits, as a faulty program would write it."""
    file = read_model_file(path)
    change(file.description)
    write_model_file(path, file)


def spoil_a_weight(path, value):
    model = vision_uq.load(path)
    next(model.network.parameters()).data[0] = value
    model.save(path)


@pytest.mark.parametrize(("model_file", "field"), [("segmenter_file", "entropy"), ("relocaliser_file", "covariance")])
def test_saving_and_loading_changes_nothing(model_file, field, request, tmp_path):
    model, image = vision_uq.load(request.getfixturevalue(model_file)), np.indices((50, 60, 3)).sum(0).astype(np.uint8)
    model.save(tmp_path / "moved.safetensors")
    again = vision_uq.load(tmp_path / "moved.safetensors")
    assert again.description == model.description
    assert np.array_equal(getattr(again.predict(image), field), getattr(model.predict(image), field))
    assert [path.name for path in tmp_path.iterdir()] == ["moved.safetensors"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "no model file"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8] + b"scribble"), "checksum"),
        (lambda path: torch.save({"a": 1}, path), "not a model file.*wrap_segmenter"),
        (lambda path: torch.save({"a": 1}, path, _use_new_zipfile_serialization=False), "wrap_segmenter"),
        (lambda path: spoil_a_weight(path, torch.nan), "NaN or infinite, such as network"),
        (lambda path: spoil_a_weight(path, torch.inf), "NaN or infinite"),
        (lambda path: rewrite_header(path, lambda h: h["preprocessing"].update(size=[10**6] * 2)), "input size"),
        (lambda path: rewrite_header(path, lambda h: h["preprocessing"].update(size=[32, 10**6])), "input size"),
        (lambda path: rewrite_header(path, lambda h: h["model"].update(members=10**6)), "members"),
        (lambda path: safetensors.torch.save_file({"a": torch.ones(1)}, path), "not a vision-uq model"),
        (lambda path: rewrite_header(path, lambda h: h.update(format_version=99)), "Upgrade"),
        (
            lambda path: rewrite_header(path, lambda h: h["model"].update(architecture="os.system")),
            "unknown architecture",
        ),
        (lambda path: rewrite_header(path, lambda h: h["classes"].pop()), "damaged"),
        (lambda path: rewrite_header(path, lambda h: h.pop("preprocessing")), "preprocessing"),
    ],
)
def test_a_damaged_file_gets_one_line_that_names_the_cause(segmenter_file, tmp_path, damage, cause):
    path = shutil.copy(segmenter_file, tmp_path / "model.safetensors")
    damage(path)
    with pytest.raises(ModelFileError, match=cause) as caught:
        vision_uq.load(path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("task", ["segmentation", "checkpoint"])
def test_no_flipped_bit_is_read(task, tmp_path):
    path = tmp_path / "model.safetensors"
    write_model_file(path, ModelFile(task, {"origin": 1e-05}, {"a": torch.ones(1, 2), "b": torch.arange(1)}))
    content = path.read_bytes()
    assert read_model_file(path).description == {"origin": 1e-05}
    for bit in range(8 * len(content)):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        with pytest.raises(ModelFileError):
            read_model_file(path)


def test_predicting_imports_no_training_library(segmenter_file, relocaliser_file):
    program = (
        "import sys, numpy, vision_uq\n"
        "for path in sys.argv[1:]: vision_uq.load(path).predict(numpy.zeros((40, 40, 3), 'uint8'))\n"
        "print({'hydra', 'omegaconf', 'lightning', 'matplotlib', 'albumentations'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, segmenter_file, relocaliser_file], text=True)
    assert output.strip() == "set()"
