"""What is particular to a user's own network. `test_contract.py` holds the rest."""

import copy
import pickle
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation
from torch import nn

import vision_uq
from tests.own_networks import Poses, tiny
from tests.plain_loop import plain_loop
from vision_uq import ConfigError, DataError, ModelFileError, SamplingError

PHOTO = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
MASK = (PHOTO[..., 0] > 127).astype(np.uint8)


def plain(**options):
    return vision_uq.wrap_segmenter(tiny(p=0), ["a", "b"], **options)


def test_the_module_is_left_as_it_was():
    net = tiny()
    state = copy.deepcopy(net.state_dict())
    vision_uq.wrap_segmenter(net, ["a", "b"]).calibrate([(PHOTO, MASK)])
    assert all(module.training for module in net.modules())
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)


def test_its_own_normalisation_size_and_probabilities():
    net = nn.Sequential(nn.Conv2d(3, 2, 1), nn.Softmax(1))
    model = vision_uq.wrap_segmenter(net, ["a", "b"], mean=[0, 0, 0], std=np.full(3, 0.5), activation="none")
    expected = net(torch.tensor(PHOTO).permute(2, 0, 1)[None] / 127.5)[0].detach()
    np.testing.assert_allclose(model.predict(PHOTO).probabilities, expected, atol=1e-6)
    seen = []
    net.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[2:]))
    result = vision_uq.wrap_segmenter(net, ["a", "b"], size=(8, 12), activation="none").predict(PHOTO)
    assert ({*seen}, result.labels.shape) == ({(8, 12)}, (20, 30))


def test_a_module_without_dropout_says_so_once_and_cannot_rank(caplog):
    model = plain()
    assert [result.samples for result in model.predict([PHOTO, PHOTO])] == [1, 1]
    assert ["No dropout" in record.getMessage() for record in caplog.records] == [True]
    with pytest.raises(ConfigError, match="dropout or an ensemble"):
        vision_uq.choose_to_label(model, [PHOTO], 1)
    model.network[3].p = 0.5
    assert model.predict(PHOTO).samples == 40


def test_a_module_that_cannot_be_traced_is_sampled_whole():
    class Branching(nn.Sequential):
        def forward(self, x):
            return super().forward(x) if x.sum() < 1e9 else x

    model = vision_uq.wrap_segmenter(Branching(*tiny(stride=1)), ["a", "b"], mean=[0] * 3, std=[1] * 3)
    x = torch.rand(2, 3, 8, 8)
    expected = plain_loop(model.network, x, samples=4).softmax(2).mean(0)
    torch.testing.assert_close(model.predict_batch(x, 4).probabilities, expected)


def test_a_file_needs_the_right_module_and_leaves_a_wrong_one_alone(tmp_path, segmenter_file):
    net = nn.Sequential(shared := nn.Conv2d(3, 3, 1), shared, nn.Conv2d(3, 2, 1))
    model = vision_uq.wrap_segmenter(net, ["a", "b"], output=lambda x: -x)
    model.save(path := tmp_path / "model.safetensors")
    wrong = tiny()
    before = wrong[0].bias.clone()
    with pytest.raises(ConfigError, match="module=net"):
        vision_uq.load(path)
    with pytest.raises(ConfigError, match="output=function"):
        vision_uq.load(path, module=net)
    with pytest.raises(ModelFileError, match=r"in the file and \(8,.* in the module"):
        vision_uq.load(path, module=wrong, output=torch.neg)
    with pytest.raises(ConfigError, match="holds its own network"):
        vision_uq.load(segmenter_file, module=net)
    assert torch.equal(wrong[0].bias, before)
    again = vision_uq.load(
        path, "cpu", module=nn.Sequential(*(nn.Conv2d(3, n, 1) for n in (3, 3, 2))), output=torch.neg
    )
    np.testing.assert_array_equal(again.predict(PHOTO).entropy, model.predict(PHOTO).entropy)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: vision_uq.wrap_segmenter(tiny(3, 0), ["a", "b"]).predict(PHOTO), r"gives \(3, 10, 15\)"),
        (lambda: vision_uq.wrap_segmenter(tiny(1, 0), ["a", "b"]).predict(PHOTO), "activation='sigmoid'"),
        (lambda: vision_uq.wrap_segmenter(nn.Linear(5, 5), ["a", "b"]).predict(PHOTO), r"size=\(height, width\)"),
        (lambda: vision_uq.wrap_segmenter(tiny(), "ab"), "different names"),
        (lambda: vision_uq.wrap_segmenter(tiny().state_dict(), ["a", "b"]), "torch.nn.Module"),
        (lambda: vision_uq.wrap_segmenter([tiny()] * 2, ["a", "b"]), "twice"),
        (lambda: plain(size=224), "height, width"),
        (lambda: vision_uq.wrap_segmenter(tiny().append(nn.Softmax(1)), ["a", "b"]).predict(PHOTO), "='none'"),
        (lambda: vision_uq.wrap_segmenter(nn.Sigmoid(), ["a", "b"], None, [0], [1], "sigmoid").predict(PHOTO), "none"),
        (lambda: vision_uq.wrap_segmenter(nn.Conv2d(1, 2, 1), ["a", "b"]).predict(PHOTO), "one mean and one std"),
        (lambda: vision_uq.evaluate(plain(), "never"), "data="),
        (lambda: vision_uq.evaluate(tiny(), "never"), "wrap_segmenter"),
        (lambda: vision_uq.wrap_relocaliser(Poses(0)).predict(PHOTO), "pose"),
        (lambda: vision_uq.wrap_relocaliser(Poses(0), output="norm").predict(PHOTO), "7 numbers"),
    ],
)
def test_a_mistake_names_its_cure(call, cause):
    with pytest.raises((ConfigError, SamplingError), match=cause):
        call()


def test_pairs_in_any_usual_form_give_the_same_calibration(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "photo.png"), Image.fromarray(MASK * 255).save(tmp_path / "mask.png")
    tensors = torch.tensor(PHOTO).permute(2, 0, 1)[None] / 255, torch.tensor(MASK)[None, None].float()
    forms = [
        [(PHOTO, MASK)],
        [(Image.fromarray(PHOTO), MASK.astype(bool))],
        [(tmp_path / "photo.png", tmp_path / "mask.png")],
        torch.utils.data.TensorDataset(*tensors),
    ]
    model, found = plain(), set()
    for pairs in forms:
        model.calibrate(pairs)
        found.add(model.description)
    assert len(found) == 1


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([(PHOTO, MASK[1:])], "frame 0 is 30x19"),
        ([(PHOTO, MASK + 1)], "value 2"),
        ([(PHOTO, PHOTO)], "class indices"),
        ([PHOTO], "pair"),
        (iter([]), "sequence"),
        ([], "no frames"),
    ],
)
def test_bad_pairs_are_named(pairs, cause):
    with pytest.raises(DataError, match=cause):
        plain().calibrate(pairs)


def test_a_wrapped_model_reads_a_folder_and_its_file_is_evaluated_by_the_command(street, tmp_path, monkeypatch):
    frames = vision_uq.open_dataset(street / "segmentation", "test")
    model = vision_uq.wrap_segmenter(tiny(len(frames.classes), p=0), frames.classes)
    model.save(tmp_path / "model.safetensors")
    (tmp_path / "my_nets.py").write_text(
        f"from tests.own_networks import tiny\nnet = lambda: tiny({len(frames.classes)}, 0)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    options = {"out": tmp_path, "data": street / "segmentation"}
    from_file = vision_uq.evaluate("model.safetensors", **options, overrides=["module=my_nets:net", "overlays=false"])
    assert from_file == vision_uq.evaluate(model, **options, overrides=["overlays=false"])
    with pytest.raises(ConfigError, match="no function 'other'"):
        vision_uq.evaluate("model.safetensors", **options, overrides=["module=my_nets:other"])


@pytest.mark.parametrize(("members", "p", "samples"), [(1, 0.3, 8), (3, 0, 3), (1, 0, 1)])
def test_a_pose_network_becomes_a_full_model(members, p, samples, street, tmp_path):
    frames, nets = vision_uq.open_dataset(street / "relocalisation", "test"), [Poses(p) for _ in range(members)]
    model = vision_uq.wrap_relocaliser(nets, size=(72, 96), output="pose", mean=[0] * 3, std=[1] * 3)
    x = torch.tensor(frames[0].image).permute(2, 0, 1)[None] / 255
    drawn = torch.cat([plain_loop(net, x, samples=samples // members, pick=lambda y: y["pose"]) for net in nets])[:, 0]
    result = model.predict(frames[0].image, 8)
    np.testing.assert_allclose(result.position, drawn[:, :3].mean(0), atol=1e-5)
    rotation = Rotation.from_quat(drawn[:, [4, 5, 6, 3]]).mean().as_matrix()
    np.testing.assert_allclose(result.camera_to_world[:3, :3], rotation, atol=1e-4)

    model.calibrate([(sample.image, sample.camera_to_world) for sample in frames[:19]])
    results = model.predict([sample.image for sample in frames[:19]])
    errors = np.linalg.norm([result.position for result in results] - frames.poses[:19, :3, 3], axis=1)
    # The tenth of 19, and one more since neighbouring frames err alike.
    assert sum(errors <= [1.0001 * result.position_radius(0.5) for result in results]) == 11
    model.save(tmp_path / "model.safetensors")
    again = vision_uq.load(tmp_path / "model.safetensors", "cpu", module=[Poses(p) for _ in range(members)])
    np.testing.assert_array_equal(again.predict(frames[0].image).covariance, results[0].covariance)
    if members > 1:
        model.record_training(vision_uq.open_dataset(street / "relocalisation")[::8])
        session = onnxruntime.InferenceSession(vision_uq.export(model, tmp_path / "model.onnx", size=(72, 96)))
        np.testing.assert_allclose(
            session.run(["position"], {"image": frames[0].image[None]})[0][0], result.position, atol=1e-4
        )
    metrics = vision_uq.evaluate(model, tmp_path, frames[19:])
    assert (metrics["frames"], "nearest_image" in metrics["baselines"]) == (5, members > 1)


def test_a_grey_network_gets_the_photo_s_luma():
    net = nn.Conv2d(1, 2, 3, padding=1)
    model = vision_uq.wrap_segmenter(net, ["a", "b"], mean=[0.4], std=[0.2])
    model.fit_novelty([PHOTO, PHOTO[::-1]])
    grey = torch.tensor((PHOTO @ [0.299, 0.587, 0.114] / 255 - 0.4) / 0.2).float()
    np.testing.assert_allclose(model.predict(PHOTO).probabilities, net(grey[None]).softmax(0).detach(), atol=1e-5)


def test_a_used_wrapped_model_can_be_pickled():
    model = vision_uq.wrap_segmenter(tiny(), ["a", "b"])
    expected = model.predict(PHOTO, 3)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(PHOTO, 3).variance, expected.variance)


@pytest.mark.parametrize(("mean", "std", "bgr"), [(0.0, 1.0, False), (0.5, 0.5, True)])
def test_a_network_that_does_far_better_on_other_inputs_is_refused_with_the_cure(mean, std, bgr):
    """The network finds the pixels whose red is above 80%."""
    net = nn.Conv2d(3, 1, 1)
    net.weight.data = 20 * torch.eye(3)[2 * bgr].view(1, 3, 1, 1)
    net.bias.data = torch.tensor([-20 * (0.8 - mean) / std])
    pairs = [(PHOTO, PHOTO[..., 0] > 204)]
    with pytest.raises(ConfigError, match=rf"but 100%.*mean=\({mean}, .*std=\({std}, .*bgr={bgr}"):
        vision_uq.wrap_segmenter(net, ["a", "b"], activation="sigmoid").calibrate(pairs)
    model = vision_uq.wrap_segmenter(net, ["a", "b"], mean=[mean] * 3, std=[std] * 3, activation="sigmoid", bgr=bgr)
    model.calibrate(pairs)
    assert model.calibration
