"""Other libraries' architectures, with random weights, against plain loops."""

import pytest
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
import transformers

from tests.plain_loop import assert_close, plain_loop, torch_loop
from tests.sampling.test_mc_dropout import Net, branching
from vision_uq import MCDropout, add_dropout


def vit():
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.ViTConfig(**sizes, image_size=32, patch_size=8, hidden_dropout_prob=0.1, num_labels=5)
    return transformers.ViTForImageClassification(config)


def deeplab():
    return torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, aux_loss=True)


# name: how to build it, its output, and the least share of its work that must be shared
ZOO = {
    "vgg": (lambda: torchvision.models.vgg11(num_classes=10), None, 0.9),
    "deeplabv3": (deeplab, "out", 0.8),
    "timm resnet": (lambda: add_dropout(timm.create_model("resnet18"), ["layer3", "layer4"]), None, 0.7),
    "fpn": (lambda: smp.FPN("resnet18", encoder_weights=None, classes=3), None, 0.99),
    "unet": (lambda: add_dropout(smp.Unet("resnet18", encoder_weights=None, classes=3), "encoder.layer4"), None, 0.4),
    "vit": (vit, "logits", 0.2),
    "control flow": (lambda: Net(branching), None, 0),
}


@pytest.mark.parametrize("name", ZOO)
def test_results_match_a_plain_loop(name):
    build, output, shared = ZOO[name]
    model, x = build(), torch.randn(2, 3, 32, 32)
    for module in model.modules():  # so that the signal neither dies nor explodes under random weights
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(16, 3, 32, 32))
    mc = MCDropout(model, output, chunk_size=16)

    def pick(result):
        return result[output] if output else result

    assert_close(mc.sample(x, 3), plain_loop(model, x, samples=3, pick=pick), tolerance=1e-3)
    assert mc.explain(x).shared >= shared

    count, ours = 128, mc.regress(x[:1], 128)
    if name == "control flow":  # its branch looks at the whole batch
        theirs = torch.cat([torch_loop(model, x[:1], 1) for _ in range(count)])
    else:
        theirs = torch_loop(model, x[:1], count, pick)
    standard_error = ((ours.variance + theirs.var(0)).mean() / count).sqrt()
    assert (ours.mean - theirs.mean(0)).square().mean().sqrt() < 2.5 * standard_error
    assert float(ours.variance.mean() / theirs.var(0).mean()) == pytest.approx(1, abs=0.3)
