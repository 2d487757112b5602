"""torch's two attention functions, spelt out so that their weights can take our dropout masks.

Each takes the arguments of the function that it stands in for, by name, and a function that drops from the attention
weights (B, heads, queries, keys).
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Drop = Callable[[Tensor], Tensor]

# The names of the positional parameters.
ATTENTION_PARAMETERS: dict[Callable[..., Any], tuple[str, ...]] = {
    F.scaled_dot_product_attention: ("query", "key", "value", "attn_mask", "dropout_p", "is_causal"),
    F.multi_head_attention_forward: tuple(inspect.signature(F.multi_head_attention_forward).parameters),
}


def dot_product_attention(given: dict[str, Any], drop: Drop) -> Tensor:
    """As `F.scaled_dot_product_attention`."""
    query, key, value = given["query"], given["key"], given["value"]
    if given.get("enable_gqa"):
        key = key.repeat_interleave(query.shape[-3] // key.shape[-3], dim=-3)
        value = value.repeat_interleave(query.shape[-3] // value.shape[-3], dim=-3)
    scale = 1 / math.sqrt(query.shape[-1]) if given.get("scale") is None else given["scale"]
    scores = (query * scale) @ key.transpose(-2, -1)
    if given.get("is_causal"):
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    if (mask := given.get("attn_mask")) is None:
        weights = scores.softmax(-1)
    else:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        sees_nothing = scores.amax(-1, keepdim=True) == -math.inf
        weights = scores.softmax(-1).masked_fill(sees_nothing, 0)
    return drop(weights.to(value.dtype)) @ value


def multi_head_attention(given: dict[str, Any], drop: Drop) -> tuple[Tensor, Tensor | None]:
    """As `F.multi_head_attention_forward`. That function finds the weights, and they are applied again here."""
    each_head: dict[str, Any] = {"training": False, "need_weights": True, "average_attn_weights": False}
    _, weights = F.multi_head_attention_forward(**given | each_head)
    assert weights is not None
    is_batched = given["query"].ndim == 3
    # A query that may see no key has undefined weights, which torch's fused path takes as 0.
    weights = drop((weights if is_batched else weights[None]).nan_to_num(0))
    values = _values_by_head(given, given["value"] if is_batched else given["value"][:, None])
    joined = (weights @ values).permute(2, 0, 1, 3).flatten(2)
    output = F.linear(joined, given["out_proj_weight"], given["out_proj_bias"])
    if given["average_attn_weights"]:
        weights = weights.mean(dim=1)
    if not is_batched:
        output, weights = output[:, 0], weights[0]
    return output, weights if given["need_weights"] else None


def _values_by_head(given: dict[str, Any], value: Tensor) -> Tensor:
    """(B, heads, keys, width) from the unprojected (keys, B, features)."""
    heads = given["num_heads"]
    if given["static_v"] is not None:
        values = given["static_v"].unflatten(0, (-1, heads))
    else:
        # A packed projection holds those of the queries, the keys and the values, in this order.
        weight = given["v_proj_weight"] if given["use_separate_proj_weight"] else given["in_proj_weight"].chunk(3)[2]
        bias = None if given["in_proj_bias"] is None else given["in_proj_bias"].chunk(3)[2]
        values = F.linear(value, weight, bias)
        if given["bias_v"] is not None:
            values = torch.cat([values, given["bias_v"].expand(1, value.shape[1], -1)])
        values = values.unflatten(2, (heads, -1)).permute(1, 2, 0, 3)
    return F.pad(values, (0, 0, 0, 1)) if given["add_zero_attn"] else values
