"""Every model config, held to one contract; and the published models, held to their papers."""

from copy import deepcopy
from functools import partial

import pytest
import torch
import torchvision
from torch import nn
from torchvision.models.googlenet import Inception

from tests.plain_loop import assert_close, plain_loop
from vision_uq import ConfigError
from vision_uq.config import compose, options
from vision_uq.core.network import Network
from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.sampler import Sampler
from vision_uq.sampling.samples import EMBEDDING
from vision_uq.sampling.scaling import scale_maps
from vision_uq.segmentation.models.segnet import SegNet, copy_vgg
from vision_uq.training.batch_norm import recompute_batch_norm
from vision_uq.workflows.registry import task_of

SIZE = (97, 101)


def build(name, *overrides, size=SIZE):
    settings = compose("train", [f"model={name}", *overrides]).model
    classes = [11] if task_of(settings) == "segmentation" else []
    return settings.build(*classes, size, pretrained=False)


def calls(network, x, kinds):
    """(layer, output shape) for the layers of these kinds, in the order that they run."""
    seen = []
    for layer in (layer for layer in network.modules() if isinstance(layer, kinds)):
        layer.register_forward_hook(lambda layer, _, output: seen.append((layer, tuple(output.shape[1:]))))
    with torch.no_grad():
        network.eval()(x)
    return seen


VARIANTS = [
    *([name] for name in options("model") if "geometric" not in name),  # their networks are not sampled
    ["dinov2_decoder", "model.encoder.dropout_after=[block9,block11]", "model.detail_encoder.dropout_after=[layer1]"],
    ["dinov2_votes", "model.encoder.dropout_after=[block10]", "model.encoder.tune_from=block12"],
    ["resnet_decoder", "model.encoder.name=timm/convnext_atto.d2_in1k"],
    ["resnet_decoder", "model.encoder.name=mobilenetv3_small_050", "model.encoder.tune_from=null"],
    ["resnet_decoder", "model.encoder.name=swin_tiny_patch4_window7_224", "model.encoder.tune_from=null"],
    ["dinov2_votes", "model.encoder.name=vit_tiny_patch16_224", "model.encoder.outputs=[layer3]"],
]


@pytest.mark.parametrize("variant", VARIANTS, ids=" ".join)
def test_the_sampler_agrees_with_whole_passes_and_every_trained_weight_gets_a_gradient(variant):
    network, x = build(*variant), torch.randn(2, 3, *SIZE)
    if "segnet" in variant[0]:  # in float32, rounding can tip a pooling index
        network, x = network.double(), x.double()[..., :37, :53]
    sampler = Sampler(network.eval(), chunk_size=2)
    features = sampler.trunk(x)
    samples, whole = torch.cat(list(sampler.draws(features, 3, seed=5))), plain_loop(network, x, samples=3, seed=5)
    scaled = partial(scale_maps, size=whole.shape[3:]) if whole.ndim == 5 else torch.clone
    assert_close(scaled(samples), whole)
    assert not torch.equal(samples[0], samples[1])
    assert_close(scaled(sampler.single_pass(features)), network(x).detach())

    frozen = network.train().frozen(x)
    assert not any(feature.requires_grad for feature in frozen.values())
    assert all(torch.equal(a, b) for a, b in zip(frozen.values(), network.eval().frozen(x).values(), strict=True))
    sum(output.sum() for output in network.train().training_outputs(frozen).values()).backward()
    assert all(weight.grad is not None for weight in network.parameters() if weight.requires_grad)


def test_encoder_dropout_goes_where_the_config_says():
    network = build("resnet_pooled", "model.encoder.dropout_after=[layer2]", "model.encoder.dropout=0.3", size=(64, 64))
    dropped = [(layer.p, shape) for layer, shape in calls(network, torch.randn(1, 3, 64, 64), Dropout)]
    assert dropped == [(0.3, (128, 8, 8)), (0.1, (1024,))]
    with pytest.raises(ConfigError, match=r"no block 'layer9'.*layer4"):
        build("resnet_pooled", "model.encoder.dropout_after=[layer9]")


def test_segnet_is_as_published():
    seen = calls(build("segnet"), torch.randn(1, 3, 45, 60), (nn.Conv2d, Dropout))
    layout = [f"drop{shape[1]}" if isinstance(layer, Dropout) else shape[0] for layer, shape in seen]
    assert layout == [
        64, 64, 128, 128, 256, 256, 256, "drop6", 512, 512, 512, "drop3", 512, 512, 512, "drop2",
        512, 512, 512, "drop3", 512, 512, 256, "drop6", 256, 256, 128, "drop12", 128, 64, 64, 11,
    ]  # fmt: skip
    assert {layer.kernel_size for layer, _ in seen if isinstance(layer, nn.Conv2d)} == {(3, 3)}
    assert {(layer.p, layer.kind) for layer, _ in seen if isinstance(layer, Dropout)} == {(0.5, "elements")}
    assert seen[-1][1] == (11, 45, 60)


def test_segnet_takes_over_torchvision_s_vgg():
    vgg = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"], batch_norm=True).eval()
    network, x = build("segnet").eval(), torch.randn(1, 3, 32, 32)
    copy_vgg(vgg, network.encoders)
    ours = x
    for stage in network.encoders:
        ours = torch.max_pool2d(stage(ours), 2)
    assert_close(ours.detach(), vgg(x).detach())


def layer_by_layer(basic):
    """A copy of SegNet-Basic that runs each of its layers in turn."""
    own = deepcopy(basic)
    network = SegNet(own.encoders, own.decoders, own.classifier, p=0.5)
    network.load_state_dict(basic.state_dict())
    return network.train(basic.training)


@pytest.mark.parametrize("training", [False, True])
def test_segnet_basic_s_merged_ending_gives_the_logits_and_gradients_of_its_layers(training, monkeypatch):
    monkeypatch.setattr("vision_uq.segmentation.models.segnet._STATISTICS_STRIDE", 1)
    merged, x = build("segnet_basic").double().train(training), torch.randn(2, 3, 19, 22).double()
    for tensor in merged.decoders[0][1].state_dict().values():
        if tensor.ndim:
            tensor.uniform_(0.5, 1.5)
    found = []
    for network in (merged, layer_by_layer(merged)):
        torch.manual_seed(0)
        logits = network.training_outputs({"images": x})["logits"]
        logits.square().mean().backward()
        found.append([logits, *(weight.grad for weight in network.parameters()), *network.buffers()])
    torch.testing.assert_close(*found)


def test_the_statistics_of_a_grid_of_pixels_are_near_those_of_all():
    merged, x = build("segnet_basic").train(), torch.randn(1, 3, 96, 128)
    logits = []
    for network in (merged, layer_by_layer(merged)):
        torch.manual_seed(0)
        with torch.no_grad():
            logits.append(network.training_outputs({"images": x})["logits"])
    assert (logits[0] - logits[1]).std() < 0.1 * logits[1].std()


def test_segnet_basic_is_as_published():
    network = build("segnet_basic")
    seen = calls(layer_by_layer(network), torch.randn(1, 3, 32, 32), (nn.Conv2d, nn.ReLU, Dropout))
    layout = [layer.kernel_size[0] if isinstance(layer, nn.Conv2d) else type(layer).__name__ for layer, _ in seen]
    assert layout == [
        7, "ReLU", 7, "ReLU", 7, "ReLU", "Dropout", 7, "ReLU", "Dropout", 7, "Dropout", 7, "Dropout", 7, 7, 1,
    ]  # fmt: skip
    assert sum(weight.numel() for weight in network.parameters()) == pytest.approx(1.4e6, rel=0.02)


def test_posenet_is_as_published():
    network, x = build("posenet"), torch.randn(2, 3, 224, 224)
    auxiliary = network.training_outputs(network.frozen(x))["auxiliary"]
    seen = calls(network, x, (Inception, nn.Linear, Dropout))
    assert [shape[0] for _, shape in seen] == [256, 480, 512, 512, 512, 528, 832, 832, 1024, 1024, 2048, 2048, 7]
    assert [(layer.p, shape) for layer, shape in seen if isinstance(layer, Dropout)] == [
        (0.5, (1024, 7, 7)),
        (0.5, (2048,)),
    ]
    assert auxiliary.shape == (2, 2, 7)


def test_the_published_schedules_are_in_the_configs():
    segnet, posenet = (compose("train", [f"experiment={name}"]) for name in ("camvid_segnet", "seven_scenes_posenet"))
    train = segnet.train
    assert (train.optimiser, train.learning_rate, train.weight_decay, train.batch_size, train.steps) == (
        "sgd", 1e-3, 5e-4, 4, 60_000,
    )  # fmt: skip
    assert (segnet.loss.class_weights, train.recompute_batch_norm) == ("median_frequency", True)
    assert (posenet.input.short_side, posenet.input.crop, posenet.loss.auxiliary_weight) == (256, 224, 0.3)


def test_batch_norm_is_recomputed_in_float32_with_dropout_off():
    class Normalising(Network):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(Dropout(0.5), nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3))

        def shared(self, features):
            return features

        def head(self, features):
            return self.layers(features["images"])

    network, x = Normalising(), 1e6 * (5 + 2 * torch.randn(40, 3, 8, 8))  # past the range of float16
    with torch.autocast("cpu", torch.float16):
        recompute_batch_norm(network, iter(x.split(10)))
    _, convolution, norm = network.layers
    torch.testing.assert_close(norm.running_mean, convolution(x).mean((0, 2, 3)), rtol=1e-4, atol=0)
    torch.testing.assert_close(norm.running_var, convolution(x).var((0, 2, 3)), rtol=0.01, atol=0)


@pytest.mark.parametrize(
    ("override", "blocks"),
    [("mirror=true", (9, 11)), ("encoder.tune_from=block10", (9, 11)), ("encoder.dropout_after=[block10]", (9, 10))],
)
@torch.no_grad()
def test_dinov2_embeds_patches_before_its_last_block_and_before_any_dropout(override, blocks):
    network, x, seen = build("dinov2_decoder", f"model.{override}", size=(28, 42)).eval(), torch.randn(1, 3, 28, 42), {}
    for number in blocks:
        network.encoder.blocks[f"block{number}"].register_forward_hook(lambda x, _, out: seen.setdefault(x, out))
    found = network.finish_trunk([network.frozen(x)], embed=True)[EMBEDDING]
    expected = torch.cat([nn.functional.normalize(tokens[:, :, 1:, 0], dim=1) for tokens in seen.values()], dim=1)
    torch.testing.assert_close(found.flatten(2), expected / 2**0.5)
    assert not any(EMBEDDING in name for name in network.trunk(x))
