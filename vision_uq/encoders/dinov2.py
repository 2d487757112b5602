"""DINOv2 (Oquab et al., Apache-2.0) on timm's vision transformer.

The weights come from `facebook/NAME`. The layers are timm's because the `transformers` library renames its
parameters between releases, which would strand saved models.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.encoders.backbones import REVISIONS, Backbone, downloading

PATCH = 14
_HEAD_WIDTH = 64
_BLOCK_NAMES = {"norm1": "norm1", "attn.proj": "attention.output.dense", "norm2": "norm2"}


@dataclass(frozen=True)
class Variant:
    """`registers` counts the tokens that stand for no patch, the class token aside. `gated` layers use SwiGLU."""

    width: int
    depth: int
    registers: int = 0
    gated: bool = False


VARIANTS = {
    f"dinov2-{family}{size}": Variant(width, depth, registers, gated=size == "giant")
    for family, registers in (("", 0), ("with-registers-", 4))
    for size, width, depth in (("small", 384, 12), ("base", 768, 12), ("large", 1024, 24), ("giant", 1536, 40))
}


class _Embedding(nn.Module):
    """Images to tokens. Tokens travel as a one-column map (B, C, tokens, 1), so that dropout sees channels."""

    def __init__(self, variant: Variant, grid: tuple[int, int]) -> None:
        super().__init__()
        self.size = (grid[0] * PATCH, grid[1] * PATCH)
        self.projection = nn.Conv2d(3, variant.width, PATCH, PATCH)
        self.class_token = nn.Parameter(torch.zeros(1, 1 + variant.registers, variant.width))  # and the registers
        self.positions = nn.Parameter(0.02 * torch.randn(1, grid[0] * grid[1], variant.width))

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bilinear")
        patches = self.projection(images).flatten(2).mT + self.positions
        return torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], dim=1).mT.unsqueeze(-1)


class _OnTokens(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.squeeze(-1).mT).mT.unsqueeze(-1)


def dinov2(name: str, size: tuple[int, int], pretrained: bool, stride: int = PATCH) -> Backbone:
    """For images of `size` (height, width), scaled to a patch every `stride` pixels. Blocks: `stem`, `block1` on."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from timm.layers import SwiGLUPacked
    from timm.models.vision_transformer import Block

    variant = VARIANTS[name]
    grid = (max(1, round(size[0] / stride)), max(1, round(size[1] / stride)))

    norm = partial(nn.LayerNorm, eps=1e-6)
    options: dict = {"qkv_bias": True, "init_values": 1.0, "norm_layer": norm}
    if variant.gated:
        options |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU, "mlp_ratio": 16 / 3}
    embedding = _Embedding(variant, grid)
    last_norm = norm(variant.width)
    layers = [Block(variant.width, variant.width // _HEAD_WIDTH, **options) for _ in range(variant.depth)]
    if pretrained:
        repository = f"facebook/{name}"
        with downloading(repository):
            source = load_file(hf_hub_download(repository, "model.safetensors", revision=REVISIONS.get(repository)))
        embedding.load_state_dict(_embedding_weights(source, variant, grid))
        last_norm.load_state_dict(_weight_and_bias(source, "layernorm"))
        for index, layer in enumerate(layers):
            layer.load_state_dict(_layer_weights(source, variant, f"encoder.layer.{index}"))
    blocks: dict[str, nn.Module] = {"stem": embedding}
    for number, layer in enumerate(layers, start=1):
        blocks[f"block{number}"] = _OnTokens(layer, last_norm) if number == variant.depth else _OnTokens(layer)
    as_map = partial(_as_map, 1 + variant.registers, grid)
    channels, strides = dict.fromkeys(blocks, variant.width), dict.fromkeys(blocks, stride)
    return Backbone(blocks, channels, strides, as_map, embedded=f"block{variant.depth - 1}")


def _as_map(leading: int, grid: tuple[int, int], tokens: Tensor) -> Tensor:
    """Tokens (B, C, N, 1) as a map (B, C, *grid), without the `leading` ones that stand for no patch."""
    return tokens[:, :, leading:, 0].unflatten(2, grid).contiguous(memory_format=torch.channels_last)


def _weight_and_bias(source: Mapping[str, Tensor], name: str, prefix: str = "") -> dict[str, Tensor]:
    return {prefix + part: source[f"{name}.{part}"] for part in ("weight", "bias")}


def _embedding_weights(source: Mapping[str, Tensor], variant: Variant, grid: tuple[int, int]) -> dict[str, Tensor]:
    positions = source["embeddings.position_embeddings"]
    side = round((positions.shape[1] - 1) ** 0.5)
    square = positions[:, 1:].mT.unflatten(2, (side, side))
    leading = [source["embeddings.cls_token"] + positions[:, :1]]
    if variant.registers:
        leading.append(source["embeddings.register_tokens"])
    return {
        **_weight_and_bias(source, "embeddings.patch_embeddings.projection", "projection."),
        "class_token": torch.cat(leading, dim=1),
        # Only the models with registers were trained with antialiasing.
        "positions": F.interpolate(square, grid, mode="bicubic", antialias=bool(variant.registers)).flatten(2).mT,
    }


def _layer_weights(source: Mapping[str, Tensor], variant: Variant, at: str) -> dict[str, Tensor]:
    weights = {f"ls{n}.gamma": source[f"{at}.layer_scale{n}.lambda1"] for n in (1, 2)}
    first, second = ("weights_in", "weights_out") if variant.gated else ("fc1", "fc2")
    for ours, theirs in {**_BLOCK_NAMES, "mlp.fc1": f"mlp.{first}", "mlp.fc2": f"mlp.{second}"}.items():
        weights |= _weight_and_bias(source, f"{at}.{theirs}", f"{ours}.")
    for part in ("weight", "bias"):
        thirds = [source[f"{at}.attention.attention.{name}.{part}"] for name in ("query", "key", "value")]
        weights[f"attn.qkv.{part}"] = torch.cat(thirds)
    return weights
