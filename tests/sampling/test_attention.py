"""Dropout inside attention, against torch's own functions and against models in training mode."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from timm.layers import Attention
from torch import nn

import vision_uq
from tests.plain_loop import assert_close
from vision_uq import MCDropout
from vision_uq.model_file.format import read_model_file, write_model_file
from vision_uq.model_file.migrations import common
from vision_uq.runtime.errors import VisionUQWarning
from vision_uq.sampling.attention import dot_product_attention
from vision_uq.sampling.masks import keep_mask

pytestmark = pytest.mark.filterwarnings("error::vision_uq.runtime.errors.VisionUQWarning")
# The first query may see no key.
EARLIER_KEYS = torch.ones(5, 6, dtype=torch.bool).tril(-1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True},
        {"attn_mask": EARLIER_KEYS},
        {"attn_mask": torch.eye(5, 6), "scale": 2.0},
        {"enable_gqa": True},
    ],
)
def test_dot_product_attention_is_torch_s(options):
    query = torch.randn(2, 4, 5, 3)
    key, value = torch.randn(2, 2, 2 if "enable_gqa" in options else 4, 6, 3)
    ours = dot_product_attention({"query": query, "key": key, "value": value, **options}, lambda weights: weights)
    assert_close(ours, F.scaled_dot_product_attention(query, key, value, **options))


class Attending(nn.Module):
    """`nn.MultiheadAttention` from each sequence to its first `kdim` features."""

    def __init__(self, need_weights, **options):
        super().__init__()
        self.need_weights = need_weights
        self.attention = nn.MultiheadAttention(8, 2, dropout=0.3, batch_first=True, **options)
        nn.init.normal_(self.attention.in_proj_bias)

    def forward(self, x, padding):
        memory = x[..., : self.attention.kdim]
        output, weights = self.attention(x, memory, memory, padding, self.need_weights)
        return torch.cat([output, weights], dim=2) if self.need_weights else output


@pytest.mark.parametrize(
    ("need_weights", "options"),
    [(False, {}), (True, {"kdim": 4, "vdim": 4, "add_bias_kv": True, "add_zero_attn": True})],
)
def test_multi_head_attention_is_torch_s_in_training_under_our_masks(need_weights, options, monkeypatch):
    net, x, padding = Attending(need_weights, **options), torch.randn(2, 5, 8), torch.eye(2, 5, dtype=torch.bool)
    mc = MCDropout(net)
    ours = mc.sample((x, padding), samples=2, seed=7)
    assert options or mc.explain((x, padding)).note == ""  # the plain layer is traced for any batch

    def drop(weights, p):  # (B heads, queries, keys)
        return weights * keep_mask(7, 1, 0, (2, *weights.shape[1:]), p).repeat(2, 1, 1) / (1 - p)

    monkeypatch.setattr(F, "dropout", drop)
    net.need_weights = True  # only this path of torch's calls F.dropout
    assert_close(ours[1], net.train()(x, padding)[..., : ours.shape[-1]].detach())


def tiny_bert(implementation):
    sizes = {
        "vocab_size": 20,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.3}
    config = transformers.BertConfig(**sizes, **rates, initializer_range=0.4, attn_implementation=implementation)
    return transformers.BertForSequenceClassification(config).eval()


def test_a_transformers_model_takes_a_tokenizer_s_batch_and_varies_as_it_does_in_training():
    net = tiny_bert("sdpa")
    ids = torch.tensor([[2, 5, 9, 7, 0], [2, 8, 4, 6, 3]])
    batch = transformers.BatchEncoding({"input_ids": ids, "attention_mask": (ids > 0).long()})
    ours = MCDropout(net).sample(batch, samples=1000)
    with torch.no_grad():
        theirs = copy.deepcopy(net).train()(ids.repeat(1000, 1), (ids > 0).repeat(1000, 1)).logits.view_as(ours)
    assert ((ours.mean(0) - theirs.mean(0)).abs() < 0.2 * theirs.std(0)).all()
    assert (ours.std(0) / theirs.std(0)).numpy() == pytest.approx(1, abs=0.15)

    spelt_out = tiny_bert("eager")
    spelt_out.load_state_dict(net.state_dict())
    assert_close(MCDropout(spelt_out).sample(batch, samples=3), ours[:3])


class Skipping(nn.Module):
    """In training it skips its layer, as LayerDrop does at random."""

    def __init__(self):
        super().__init__()
        self.layer = Attention(8, 2, attn_drop=0.2)

    def forward(self, x):
        return x if self.training else self.layer(x)


def test_a_layer_that_training_may_skip_is_sampled_and_named():
    assert MCDropout(Skipping()).variance_by_layer(torch.randn(2, 5, 8), samples=4) == {"layer": 1.0}


def test_dropout_between_recurrent_layers_gets_a_warning():
    net = nn.Sequential(nn.Dropout(), nn.GRU(3, 3, num_layers=2, dropout=0.2, batch_first=True))
    with pytest.warns(VisionUQWarning, match="stays off: in 1"):
        MCDropout(net, output=0).sample(torch.randn(1, 2, 3), samples=2)


class PatchAttention(nn.Module):
    """Two classes on a grid of 4x4 patches. Its only dropout is in attention."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 2, 8, stride=8)
        self.attention = Attention(2, 1, attn_drop=0.5)

    def forward(self, images):
        return self.attention(self.embed(images).flatten(2).mT).mT.unflatten(2, (4, 4))


def test_a_wrapped_network_samples_its_attention_unless_its_file_is_from_before_that(tmp_path):
    net, photo = PatchAttention(), np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    path = tmp_path / "model.safetensors"
    vision_uq.wrap_segmenter(net, ["a", "b"], size=(32, 32)).save(path)
    assert vision_uq.load(path, "cpu", module=net).predict(photo, samples=4).variance.min() > 0

    file = read_model_file(path)
    common.from_version_4(file.description, {})
    write_model_file(path, file)
    assert vision_uq.load(path, "cpu", module=net).predict(photo, samples=4).variance.max() == 0
