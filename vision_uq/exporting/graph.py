"""Tracing the stages, and joining them into one ONNX graph.

The graph loops over the photos, and for each over the samples, so its memory grows with neither. The dropout masks are
the library's own, stored in the file.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import compose, helper, numpy_helper
from torch import Tensor, nn

from vision_uq.exporting.stages import Stages
from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.dropout import Draw, DropoutOff, drawing
from vision_uq.sampling.masks import MaskStore, Site
from vision_uq.sampling.sampler import Features

OPSET, IR_VERSION = 18, 8
# Protocol buffers end at 2 GiB.
_LARGEST_FILE = 2**31 - 2**24
Named = dict[str, Tensor]


class _GivenMasks(MaskStore):
    def __init__(self, masks: Mapping[int, Tensor]) -> None:
        self._given = masks

    def get(self, seed: int, samples: range, site: Site, device: torch.device) -> Tensor:
        return self._given[site.index][None]


@torch.no_grad()
def build_graph(stages: Stages, seed: int, done: Callable[[], None]) -> onnx.ModelProto:
    """The model takes `image`, RGB uint8 (B, H, W, 3). `done` is called after each of the three stages."""
    network, (height, width) = stages.model.network, stages.model.description.preprocessing.scaled_size
    # Of another size than the model's, so that the trace holds the scaling.
    photo = {"photo": torch.zeros(height + 13, width + 27, 3, dtype=torch.uint8)}
    if tiled := stages.tile_outputs:
        photo = {"tile": torch.zeros(height, width, 3, dtype=torch.uint8)}
    features = [{name: x.contiguous() for name, x in own.items()} for own in stages.before(*photo.values())]
    shared = [_numbered(f"feature{member}_", list(own.values())) for member, own in enumerate(features)]
    with drawing(DropoutOff()):
        start = _numbered("start", stages.start(stages.members.heads[0](features[0])))

    def before(photo: list[Tensor]) -> list[Tensor]:
        return [x for own in stages.before(*photo) for x in own.values()]

    def after(photo: list[Tensor], first: list[Tensor], statistics: list[Tensor]) -> list[Tensor]:
        result = stages.after(photo[0], dict(zip(features[0], first, strict=True)), statistics)
        return [x[0] for x in ([getattr(result, name) for name in tiled] or stages.read(result).values())]

    first = _trace("before", before, network, [photo], [name for own in shared for name in own])
    done()
    loops, constants, totals = [], dict(start), start
    for member in range(min(len(features), stages.samples)):
        loop, series, totals = _member_loop(stages, member, features[member], shared[member], totals, seed)
        loops.append(loop)
        constants |= series
    done()
    names = [f"tile_{name}" for name in tiled] or [f"one_{name}" for name in stages.outputs]
    last = _trace("after", after, network, [photo, shared[0], totals], names)
    stored = [numpy_helper.from_array(x.contiguous().numpy(), name) for name, x in constants.items()]
    one_photo = helper.make_graph(
        [*first.node, *loops, *last.node],
        "one_photo",
        first.input,
        last.output,
        [*first.initializer, *stored, *last.initializer],
        value_info=first.output,
    )
    one_photo = _in_tiles(stages, one_photo) if tiled else one_photo
    done()
    return _for_a_batch(one_photo, stages.outputs, {**stages.facts, "samples": stages.samples, "seed": seed})


def _in_tiles(stages: Stages, one_tile: onnx.GraphProto) -> onnx.GraphProto:
    """The graph for one photo, which loops over its tiles."""
    height, width = stages.model.description.preprocessing.scaled_size
    photo = {"photo": torch.zeros(height * 3 // 2, 2 * width + 3, 3, dtype=torch.uint8)}
    count = len(stages.cut(photo["photo"]))
    parts = {
        f"tiles_{name}": torch.ones(count, *(side.dim_value for side in output.type.tensor_type.shape.dim))
        for name, output in zip(stages.tile_outputs, one_tile.output, strict=True)
    }

    def join(photo: list[Tensor], parts: list[Tensor]) -> list[Tensor]:
        result = stages.join(photo[0], dict(zip(stages.tile_outputs, parts, strict=True)))
        return [x[0] for x in stages.read(result).values()]

    first = _trace("cut", lambda photo: [stages.cut(*photo)], nn.Identity(), [photo], ["tiles"])
    last = _trace("join", join, nn.Identity(), [photo, parts], [f"one_{name}" for name in stages.outputs])
    loop = helper.make_node("Scan", ["tiles"], list(parts), body=one_tile, num_scan_inputs=1)
    nodes, constants = [*first.node, loop, *last.node], [*first.initializer, *last.initializer]
    return helper.make_graph(nodes, "in_tiles", first.input, last.output, constants)


def _member_loop(
    stages: Stages, member: int, features: Features, shared: Named, totals: Named, seed: int
) -> tuple[onnx.NodeProto, Named, Named]:
    """The node that folds one member's samples into `totals`, the constants that it runs through, and its outputs."""
    head, size = stages.members.heads[member], len(stages.members.heads)
    samples, earlier = (
        range(member, stages.samples, size),
        sum(len(range(x, stages.samples, size)) for x in range(member)),
    )
    with drawing(probe := DropoutOff()):
        head(features)
    masks = _numbered(f"masks{member}_", _draw_masks(stages, probe.sites, samples, seed))
    series = {f"counts{member}": earlier + torch.arange(1.0, len(samples) + 1), **masks}
    current = {f"one_of_{name}": x[0] for name, x in series.items()}
    previous, following, results = (
        _numbered(f"{x}{member}_", [*totals.values()]) for x in ("previous", "next", "total")
    )

    def step(own: list[Tensor], statistics: list[Tensor], current: list[Tensor]) -> list[Tensor]:
        given = dict(zip((site.index for site in probe.sites), current[1:], strict=True))
        with drawing(Draw(_GivenMasks(given), seed, range(1))):
            return stages.fold(statistics, head(dict(zip(features, own, strict=True))), current[0])

    body = _trace(f"step{member}", step, stages.model.network, [shared, previous, current], list(following))
    del body.input[: len(shared)]  # the loop reads them from the graph around it
    loop = helper.make_node("Scan", [*totals, *series], list(results), body=body, num_scan_inputs=len(series))
    return loop, series, results


def _numbered(name: str, tensors: Sequence[Tensor]) -> Named:
    return {f"{name}{index}": x for index, x in enumerate(tensors)}


def _draw_masks(stages: Stages, sites: list[Site], samples: range, seed: int) -> list[Tensor]:
    room = _LARGEST_FILE - sum(x.nbytes for x in stages.model.tensors().values())
    if stages.samples > (most := room // max(1, sum(torch.Size(site.shape).numel() for site in sites))):
        raise ConfigError(f"The masks of {stages.samples} samples would pass ONNX's 2 GB. Set samples={most} or fewer.")
    return [MaskStore(0).get(seed, samples, site, torch.device("cpu")).contiguous() for site in sites]


def _trace(
    name: str, function: Callable[..., list[Tensor]], network: nn.Module, groups: list[Named], outputs: list[str]
) -> onnx.GraphProto:
    """`function` takes a list for each group. All names but those of the inputs and outputs get `name` as a prefix."""

    class Stage(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network, self.training = network, False

        def forward(self, lists: list[list[Tensor]]) -> list[Tensor]:
            return [x.clone() for x in function(*lists)]

    def free_axes(key: str) -> dict[int, Any]:
        return dict.fromkeys(range(2 if key == "photo" else key.startswith("tiles_")), torch.export.Dim.DYNAMIC)

    inputs = [key for group in groups for key in group]
    traced = torch.export.export(
        Stage(),
        ([[x.clone() for x in group.values()] for group in groups],),
        dynamic_shapes=([[free_axes(key) for key in group] for group in groups],),
        strict=False,
    )
    program = torch.onnx.export(traced, input_names=inputs, output_names=outputs, opset_version=OPSET, verbose=False)
    assert program is not None
    graph = program.model_proto.graph
    # Left to itself, onnx renames the constants too late for the bodies of loops that read them.
    constants = {x.name: f"{name}/{x.name}" for x in graph.initializer}
    graph = compose.add_prefix_graph(graph, f"{name}/", rename_inputs=False, rename_outputs=False, name_map=constants)
    del graph.value_info[:]
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this installation
        _match_torch(node)
    del graph.metadata_props[:]
    return graph


def _match_torch(node: onnx.NodeProto) -> None:
    """At an image's edge, torch's antialiasing weighs only the pixels inside."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "Resize" and "antialias" in attributes and attributes["antialias"].i:
        if "exclude_outside" in attributes:
            node.attribute.remove(attributes["exclude_outside"])
        node.attribute.append(helper.make_attribute("exclude_outside", 1))


def _for_a_batch(one_photo: onnx.GraphProto, names: Sequence[str], facts: dict[str, Any]) -> onnx.ModelProto:
    sides = [side.dim_param for side in one_photo.input[0].type.tensor_type.shape.dim[:2]]
    spelt = dict(zip(sides, ("height", "width"), strict=True))

    def batched(name: str, one: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = one.type.tensor_type
        shape = [side.dim_value or spelt.get(side.dim_param) for side in kind.shape.dim]
        return helper.make_tensor_value_info(name, kind.elem_type, ["batch", *shape])

    graph = helper.make_graph(
        [helper.make_node("Scan", ["image"], names, body=one_photo, num_scan_inputs=1)],
        "vision_uq",
        [batched("image", one_photo.input[0])],
        [batched(*pair) for pair in zip(names, one_photo.output, strict=True)],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, producer_name="vision-uq", opset_imports=opsets, ir_version=IR_VERSION)
    helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model
