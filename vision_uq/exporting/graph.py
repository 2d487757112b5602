"""Tracing a model's own steps for one sample, and making a flat ONNX model of them."""

import json
from collections.abc import Callable
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from onnx import helper
from onnxscript import INT64, opset18
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode

from vision_uq.exporting.plan import ExportPlan
from vision_uq.exporting.sampling import DOMAIN, TracedSource
from vision_uq.exporting.unrolling import unroll

OPSET = 18
IR_VERSION = 8
INPUT = "image"
_AXES = ("batch", "height", "width")
# The trace gives the tiles out and takes them in again, which makes their number a plain symbol.
_TILES_OUT = "tiles"
_TILES_IN = "tiles_again"


def build_graph(
    plan: ExportPlan, source: TracedSource, example: Tensor, free_axes: list[int], seed: int, done: Callable[[], None]
) -> onnx.ModelProto:
    """The model takes RGB uint8 photos (B, H, W, 3) like the `example`, of any length along the `free_axes`.

    `done` is called after the trace, and after its translation.
    """
    tiles = plan.cut(_as_images(example))
    inputs = {INPUT: example} | ({} if tiles is None else {_TILES_IN: tiles})
    free = [dict.fromkeys(free_axes, Dim.DYNAMIC), {0: Dim.DYNAMIC} if free_axes else {}][: len(inputs)]
    output_names: list[str] = []

    def outputs(photos: Tensor, tiles: Tensor | None) -> list[Tensor]:
        images = _as_images(photos)
        with _AntialiasingAsProducts():
            found = plan.traced_outputs(source, images, tiles)
        if (cut := plan.cut(images)) is not None:
            found[_TILES_OUT] = cut
        output_names[:] = found
        return [x.clone() for x in found.values()]

    whole = _Whole(outputs, source.module)
    with torch.no_grad():
        traced = torch.export.export(whole, tuple(inputs.values()), dynamic_shapes=tuple(free), strict=False)
    _check_no_largest_size(traced)
    done()
    program = torch.onnx.export(
        traced,
        input_names=list(inputs),
        output_names=output_names,
        opset_version=OPSET,
        custom_translation_table={torch.ops.aten.sym_numel.default: _element_count, round: _rounded},
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    if tiles is not None:
        _feed_tiles_back(graph)
    del graph.value_info[:]
    parts: list[Any] = [graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]  # stack traces, with the paths of this installation
    unroll(graph, source, seed)
    _name_axes(graph)
    done()
    opsets = [opset for opset in model.opset_import if opset.domain != DOMAIN]
    model = helper.make_model(graph, producer_name="vision-uq", opset_imports=opsets, ir_version=IR_VERSION)
    metadata = {**plan.metadata, "samples": source.samples, "seed": seed}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model


class _Whole(nn.Module):
    """A function as the module that the tracer asks for, which owns the weights."""

    def __init__(self, function: Callable[..., list[Tensor]], network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.training = False
        self._function = function

    def forward(self, photos: Tensor, tiles: Tensor | None = None) -> list[Tensor]:
        return self._function(photos, tiles)


def _as_images(photos: Tensor) -> Tensor:
    """TensorRT takes bytes as an input and nowhere else, so they become floats first."""
    return (photos.float() / 255).permute(0, 3, 1, 2)


class _AntialiasingAsProducts(TorchFunctionMode):
    """Scales with antialiasing by two matrix products. ONNX has a flag for it, which OpenVINO and TensorRT lack."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_ours = func is F.interpolate and kwargs.get("antialias") and kwargs["mode"] == "bilinear" and kwargs["size"]
        if not is_ours or kwargs["align_corners"]:
            return func(*args, **kwargs)
        maps, size = args[0], kwargs["size"]
        height, width = size if isinstance(size, tuple | list) else (size, size)
        return _tent_filter(maps.shape[2], height) @ maps @ _tent_filter(maps.shape[3], width).T


def _tent_filter(before: int, after: int) -> Tensor:
    """(after, before): the weight of each old pixel in each new one, along an axis."""
    scale = torch.full((), before).float() / torch.full((), after).float()
    offsets = (torch.arange(before) + 0.5) - (torch.arange(after)[:, None] + 0.5) * scale
    weights = (1 - offsets.abs() / scale.clamp(min=1.0)).clamp(min=0.0)
    return weights / weights.sum(dim=1, keepdim=True)


def _element_count(self: Any) -> Any:
    """The exporter lacks this and the next, which sizes that depend on the photo's need."""
    return opset18.Size(self)


def _rounded(self: Any, digits: int | None = None) -> Any:
    return opset18.Cast(opset18.Round(self), to=INT64.dtype)


def _check_no_largest_size(traced: ExportedProgram) -> None:
    """A trace holds only the branch that its example took."""
    photos = next(x for x in traced.graph.nodes if x.name == traced.graph_signature.user_inputs[0]).meta["val"]
    for side in (side for side in photos.shape[1:3] if not isinstance(side, int)):
        bounds = traced.range_constraints.get(side.node.expr)
        if bounds and bounds.upper < 2**16:
            raise RuntimeError(f"The network works otherwise on photos of more than {bounds.upper} pixels a side.")


def _feed_tiles_back(graph: onnx.GraphProto) -> None:
    """The nodes that cut the tiles move to the front, since the others now read them."""
    needed = {_TILES_OUT}
    cutting, others = list[onnx.NodeProto](), list[onnx.NodeProto]()
    for node in reversed(graph.node):
        is_cutting = bool(needed.intersection(node.output))
        needed.update(node.input if is_cutting else ())
        (cutting if is_cutting else others).append(node)
    link = helper.make_node("Identity", [_TILES_OUT], [_TILES_IN])
    ordered = helper.make_graph([*reversed(cutting), link, *reversed(others)], "", [], [])
    del graph.node[:], graph.input[-1], graph.output[-1]
    graph.node.extend(ordered.node)


def _name_axes(graph: onnx.GraphProto) -> None:
    """In place of the tracer's symbols."""
    symbols = (side.dim_param for side in graph.input[0].type.tensor_type.shape.dim)
    names = dict(zip(symbols, _AXES, strict=False))
    for value in (*graph.input, *graph.output):
        for side in (side for side in value.type.tensor_type.shape.dim if side.dim_param):
            side.dim_param = names.get(side.dim_param, side.dim_param)
