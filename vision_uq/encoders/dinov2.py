"""DINOv2-small (Oquab et al., Apache-2.0) on timm's vision transformer.

The weights come from `facebook/dinov2-small`. The layers are timm's because the `transformers` library renames its
parameters between releases, which would strand saved models.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vision_uq.encoders.backbones import Backbone, downloading

PATCH, WIDTH, HEADS, DEPTH = 14, 384, 6, 12
_REPOSITORY = "facebook/dinov2-small"
_BLOCK_NAMES = {
    "norm1": "norm1",
    "attn.proj": "attention.output.dense",
    "norm2": "norm2",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}


class _Embedding(nn.Module):
    """Images to tokens. Tokens travel as a one-column map (B, C, 1 + patches, 1), so that dropout sees channels."""

    def __init__(self, grid: tuple[int, int]) -> None:
        super().__init__()
        self.size = (grid[0] * PATCH, grid[1] * PATCH)
        self.projection = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.class_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(1, grid[0] * grid[1], WIDTH))

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bilinear")
        patches = self.projection(images).flatten(2).mT + self.positions
        return torch.cat([self.class_token.expand(len(patches), -1, -1), patches], dim=1).mT.unsqueeze(-1)


class _OnTokens(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.squeeze(-1).mT).mT.unsqueeze(-1)


def dinov2_small(size: tuple[int, int], pretrained: bool, stride: int = PATCH) -> Backbone:
    """For images of `size` (height, width), scaled to a patch every `stride` pixels. Blocks: `stem`, `block1`-`12`."""
    from timm.models.vision_transformer import Block

    grid = (max(1, round(size[0] / stride)), max(1, round(size[1] / stride)))

    def norm(width: int, **_: object) -> nn.LayerNorm:
        return nn.LayerNorm(width, eps=1e-6)

    embedding, last_norm = _Embedding(grid), norm(WIDTH)
    layers = [Block(WIDTH, HEADS, qkv_bias=True, init_values=1.0, norm_layer=norm) for _ in range(DEPTH)]  # type: ignore[arg-type]
    if pretrained:
        _load_weights(embedding, layers, last_norm, grid)
    blocks: dict[str, nn.Module] = {"stem": embedding}
    for number, layer in enumerate(layers, start=1):
        blocks[f"block{number}"] = _OnTokens(layer, last_norm) if number == DEPTH else _OnTokens(layer)

    def as_map(tokens: Tensor) -> Tensor:
        return tokens[:, :, 1:, 0].unflatten(2, grid).contiguous(memory_format=torch.channels_last)

    return Backbone(blocks, dict.fromkeys(blocks, WIDTH), dict.fromkeys(blocks, stride), as_map)


def _load_weights(embedding: _Embedding, layers: list, last_norm: nn.Module, grid: tuple[int, int]) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    with downloading(_REPOSITORY):
        source = load_file(hf_hub_download(_REPOSITORY, "model.safetensors"))

    def pair(name: str, prefix: str = "") -> dict[str, Tensor]:
        return {prefix + part: source[f"{name}.{part}"] for part in ("weight", "bias")}

    positions = source["embeddings.position_embeddings"]
    side = round((positions.shape[1] - 1) ** 0.5)
    resampled = F.interpolate(positions[:, 1:].mT.unflatten(2, (side, side)), grid, mode="bicubic")
    embedding.load_state_dict(
        {
            **pair("embeddings.patch_embeddings.projection", "projection."),
            "class_token": source["embeddings.cls_token"] + positions[:, :1],
            "positions": resampled.flatten(2).mT,
        }
    )
    last_norm.load_state_dict(pair("layernorm"))
    for index, layer in enumerate(layers):
        at = f"encoder.layer.{index}"
        weights = {f"ls{n}.gamma": source[f"{at}.layer_scale{n}.lambda1"] for n in (1, 2)}
        for ours, theirs in _BLOCK_NAMES.items():
            weights |= pair(f"{at}.{theirs}", f"{ours}.")
        for part in ("weight", "bias"):
            thirds = [source[f"{at}.attention.attention.{name}.{part}"] for name in ("query", "key", "value")]
            weights[f"attn.qkv.{part}"] = torch.cat(thirds)
        layer.load_state_dict(weights)
