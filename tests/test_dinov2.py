"""Our DINOv2 against that of `transformers`, on random weights in the published files' layout."""

import pytest
import torch
import transformers

from vision_uq.encoders import dinov2


@pytest.mark.parametrize(("registers", "gated"), [(0, False), (4, False), (0, True)])
def test_the_weights_are_mapped_to_the_same_function(registers, gated, tmp_path, monkeypatch):
    shape = {"hidden_size": 192, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 98, "patch_size": 14}
    family = "Dinov2WithRegisters" if registers else "Dinov2"
    config = getattr(transformers, f"{family}Config")(**shape, use_swiglu_ffn=gated)
    theirs = getattr(transformers, f"{family}Model")(config).eval().requires_grad_(False)
    for weight in theirs.parameters():
        weight += 0.05 * torch.randn_like(weight)
    theirs.save_pretrained(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name, revision: tmp_path / name)
    monkeypatch.setitem(dinov2.VARIANTS, "made-up", dinov2.Variant(192, 2, registers, gated))

    images, ours = torch.randn(2, 3, 56, 126), dinov2.dinov2("made-up", (56, 126), pretrained=True)
    found = ours.as_map(torch.nn.Sequential(*ours.blocks.values())(images))
    expected = theirs(images).last_hidden_state[:, 1 + registers :].mT.unflatten(2, (4, 9))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
