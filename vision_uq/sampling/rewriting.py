"""Rewrites of a traced graph that leave its result alone, up to rounding, and make it cheaper to run."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher

from vision_uq.sampling.tracing import DROPOUT_SITE

aten = torch.ops.aten
CONVOLUTIONS = (aten.conv2d.default, aten.conv2d.padding, aten.convolution.default)
_BATCH_NORM = aten._native_batch_norm_legit_no_training.default
_BILINEAR = aten.upsample_bilinear2d.vec
# These return memory of their own, which the next operation may overwrite.
_FRESH = (
    *CONVOLUTIONS,
    aten.linear.default,
    aten.add.Tensor,
    aten.add_.Tensor,
    _BATCH_NORM,
    aten.native_batch_norm.default,
)


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """Those of an ATen operation by name, with its defaults."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {argument.name: argument.default_value for argument in schema}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def fold_batch_norms(graph: fx.Graph) -> None:
    """Scale a convolution's weights in place of its output, where the weights are the smaller of the two."""
    for norm in graph.find_nodes(op="call_function", target=_BATCH_NORM):
        convolution, *statistics, _, epsilon = norm.args
        if not (_is_plain_convolution(convolution) and len(convolution.users) == 1):
            continue
        weight, bias = (arguments_of(convolution)[name] for name in ("weight", "bias"))
        output_size = math.prod(_value(convolution).shape[1:])
        if not (isinstance(output_size, int) and _value(weight).numel() < output_size):
            continue
        if any(user.args[1] != 0 and user.users for user in norm.users):
            continue
        with graph.inserting_before(norm):
            gain = _add(graph, _batch_norm_gain, statistics[0], statistics[3], epsilon)
            weight = _add(graph, _scaled_filters, weight, gain)
            bias = _add(graph, _folded_bias, bias, statistics[2], gain, statistics[1])
            folded = _add(graph, convolution.target, convolution.args[0], weight, bias, *convolution.args[3:])
        for result in list(norm.users):
            result.replace_all_uses_with(folded)
            graph.erase_node(result)
        graph.erase_node(norm)
        graph.erase_node(convolution)


def hoist_pointwise_convolutions(graph: fx.Graph) -> None:
    """A 1x1 convolution commutes with bilinear scaling, and with adding a skip connection.

    So `conv(enlarge(sampled) + skip)` becomes `enlarge(conv(sampled)) + conv(skip)`: the first convolution has far
    fewer pixels, and the second is shared by all samples.
    """
    sampled: set[fx.Node] = set()
    for node in list(graph.nodes):
        if node.target == DROPOUT_SITE or sampled.intersection(node.all_input_nodes):
            sampled.add(node)
        if not (node in sampled and _is_pointwise(node)):
            continue
        source, weight, bias = (arguments_of(node)[name] for name in ("input", "weight", "bias"))
        terms = list(source.args) if _adds_alike(source) and len(source.users) == 1 else [source]
        enlarged, *skips = sorted(terms, key=lambda term: term not in sampled)
        if not (_enlarges(enlarged) and len(enlarged.users) == 1) or sampled.intersection([*skips, weight]):
            continue
        with graph.inserting_before(node):
            small = _add(graph, aten.conv2d.default, enlarged.args[0], weight, bias)
            result = _add(graph, _BILINEAR, small, *enlarged.args[1:])
            for skip in skips:
                result = _add(graph, aten.add.Tensor, result, _add(graph, aten.conv2d.default, skip, weight))
        sampled.add(result)
        node.replace_all_uses_with(result)


def reuse_memory(graph: fx.Graph) -> None:
    """Let a ReLU or an addition overwrite a tensor that nothing else reads."""
    for node in graph.nodes:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            # The strides of the trace no longer hold for repeated or channels-last tensors.
            node.target = aten.reshape.default
        elif node.target == aten.relu.default and _is_scratch(node.all_input_nodes[0]):
            node.target = aten.relu_.default
        elif _adds_alike(node) and _is_scratch(node.all_input_nodes[0]):
            node.target = aten.add_.Tensor


def spare_large_weights(graph: fx.Graph) -> None:
    """A channels-last input makes a CPU convert the weight on every call. Where that is larger, convert the input."""
    for node in (node for node in graph.nodes if node.target in CONVOLUTIONS):
        x, weight = node.all_input_nodes[0], _value(node.args[1])
        size = math.prod(_value(x).shape[1:])
        if weight.is_cpu and isinstance(size, int) and weight.numel() > size:
            with graph.inserting_before(node):
                node.update_arg(0, graph.call_method("contiguous", (x,)))


def _batch_norm_gain(weight: Tensor | None, variance: Tensor, epsilon: float) -> Tensor:
    gain = torch.rsqrt(variance + epsilon)
    return gain if weight is None else gain * weight


def _scaled_filters(weight: Tensor, gain: Tensor) -> Tensor:
    return weight * gain[:, None, None, None]


def _folded_bias(bias: Tensor | None, mean: Tensor, gain: Tensor, offset: Tensor | None) -> Tensor:
    folded = (-mean if bias is None else bias - mean) * gain
    return folded if offset is None else folded + offset


def _add(graph: fx.Graph, function: Callable[..., Tensor], *arguments: Any) -> fx.Node:
    """A new node, with the example value that every traced node has."""
    node = graph.call_function(function, arguments)
    with enable_python_dispatcher():  # or the size of the batch would become a constant
        node.meta["val"] = function(*fx.node.map_arg(arguments, _value))
    return node


def _value(node: Any) -> Tensor:
    return node.meta["val"]


def _is_plain_convolution(node: Any) -> bool:
    """In 16 bits, a rewrite would change the rounding too much."""
    if node.target != aten.conv2d.default or node.kwargs:
        return False
    return all(_value(x).dtype == torch.float32 for x in (node, *node.all_input_nodes))


def _is_pointwise(node: fx.Node) -> bool:
    """Whether it is a 1x1 convolution that adds no channels."""
    if not _is_plain_convolution(node):
        return False
    arguments = arguments_of(node)
    outputs, inputs, *kernel = _value(arguments["weight"]).shape
    dense = {*arguments["stride"]} == {1} and not any(arguments["padding"]) and arguments["groups"] == 1
    return dense and kernel == [1, 1] and outputs <= inputs


def _adds_alike(node: fx.Node) -> bool:
    """Whether it is the sum of two tensors of one shape and type."""
    if node.target != aten.add.Tensor or node.kwargs or len(node.all_input_nodes) != 2:
        return False
    values = [x.meta.get("val") for x in node.all_input_nodes]
    return len({(str(x.shape), x.dtype) if isinstance(x, Tensor) else None for x in values}) == 1


def _enlarges(node: fx.Node) -> bool:
    if node.target != _BILINEAR or node.kwargs:
        return False
    return math.prod(_value(node.args[0]).shape[2:]) < math.prod(_value(node).shape[2:])


def _is_scratch(node: fx.Node) -> bool:
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    return len(node.users) == 1 and (maker.target in _FRESH or _enlarges(maker))
