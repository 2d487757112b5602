"""Cutting a traced model into a trunk, which no dropout feeds, and a head."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from vision_uq.runtime.devices import computing_in
from vision_uq.runtime.errors import NoDropout
from vision_uq.sampling import rewriting
from vision_uq.sampling.dropout import active_draw, apply_masks, mask_shape
from vision_uq.sampling.masks import Site
from vision_uq.sampling.sampler import NO_DROPOUT, Features, Halves, Split
from vision_uq.sampling.tracing import DROPOUT_SITE

aten = torch.ops.aten


class NotBatchable(Exception):
    """The graph does not keep its images apart along the first axis."""


@dataclass(frozen=True)
class _Half:
    """A function of (rows, *weights, *inputs, *masks), the names of those weights, and one row's first output."""

    function: Callable[..., tuple[Tensor, ...]]
    weights: list[str]
    output_shape: tuple[int, ...]

    def __call__(self, device: torch.device, *arguments: object) -> tuple[Tensor, ...]:
        # The trace holds the casts of the autocast that it was made under, and of the model's own.
        with computing_in(torch.float32, device):
            return self.function(*arguments)


class GraphSplit:
    """A traced model in two halves. `bind` gives a `Split` of them with the model's present weights.

    With `any_batch`, the graph must have been traced for any batch size, and the head takes many samples at once.
    Where the model ends by scaling its output up, `scaled_to` is that size (H, W), and the head can stop short of it.
    """

    def __init__(self, program: ExportedProgram, model: nn.Module, any_batch: bool, compile: bool) -> None:
        self._model = model
        self._constants = program.constants
        self._any_batch = any_batch
        signature = program.graph_signature
        by_name = {node.name: node for node in program.graph.nodes}
        given = {by_name[spec.arg.name]: spec for spec in signature.input_specs}
        self._inputs = [node for node, spec in given.items() if spec.kind == InputKind.USER_INPUT]
        self._weight_names = {node: str(spec.target) for node, spec in given.items() if node not in self._inputs}
        output_kinds = [spec.kind for spec in signature.output_specs]
        output = program.graph.output_node().args[0][output_kinds.index(OutputKind.USER_OUTPUT)]

        # The batch size is an argument of both halves: it is the number of images in one, and of rows in the other.
        self._symbols = {str(x.meta["val"].shape[0]) for x in self._inputs} if any_batch else set()
        self._nodes = list(program.graph.nodes)
        self._sizes = {node for node in self._nodes if self._is_batch_size(node.meta.get("val"))}
        self._nodes = self._feeding([output], given=self._sizes)
        sites = [node for node in self._nodes if node.target == DROPOUT_SITE]
        if not sites:
            raise NoDropout(NO_DROPOUT)
        from_input, sampled = self._fed_by(self._inputs), self._fed_by(sites)
        # What the input does not feed, such as a transposed weight, is recomputed by the half that needs it.
        shared = from_input - sampled
        self._boundary = [node for node in self._nodes if node in shared and sampled & {*node.users}]
        self._check(from_input, [*self._boundary, *sites, output])

        self._channels_last = any(node.target in rewriting.CONVOLUTIONS for node in self._nodes) and not any(
            "as_strided" in str(node.target) for node in self._nodes
        )
        self._sites = [self._site(node) for node in sites]
        self._trunk = self._extract(program, self._inputs, self._boundary, [], compile)
        self._heads = dict.fromkeys((False, True), self._extract(program, self._boundary, [output], sites, compile))
        self.scaled_to: tuple[int, int] | None = None
        if any_batch and _scales_up(output):
            self.scaled_to = tuple(output.meta["val"].shape[2:])
            self._heads[True] = self._extract(program, self._boundary, output.all_input_nodes[:1], sites, compile)

    def bind(self, coarse: bool = False) -> Split:
        """With `coarse`, the head leaves out the scaling to `scaled_to`."""
        named = chain(
            *(pairs(remove_duplicate=False) for pairs in (self._model.named_parameters, self._model.named_buffers))
        )
        weights: dict[str, Any] = {**self._constants, **dict(named)}
        trunk_weights, head = [weights[name].detach() for name in self._trunk.weights], self._heads[coarse]
        # Convolutions would otherwise convert the head's weights again for every chunk.
        head_weights = [self._laid_out(weights[name].detach()) for name in head.weights]
        return Halves(partial(self._run_trunk, trunk_weights), partial(self._run_head, head, head_weights))

    def _run_trunk(self, weights: list[Tensor], *inputs: Tensor) -> Features:
        values = self._trunk(inputs[0].device, len(inputs[0]), *weights, *map(self._laid_out, inputs))
        return {node.name: self._laid_out(value) for node, value in zip(self._boundary, values, strict=True)}

    def _run_head(self, head: _Half, weights: list[Tensor], features: Features) -> Tensor:
        first, draw = next(iter(features.values())), active_draw()
        rows = len(first) if self._any_batch else 1
        masks = [draw.masks(site, first.device) for site in self._sites]
        output = head(first.device, rows, *weights, *features.values(), *masks)[0]
        # A bare squeeze() in the model would take the batch axis of a single row with it.
        return output.reshape(rows, *head.output_shape) if self._any_batch else output

    def _laid_out(self, x: Tensor) -> Tensor:
        suits = self._channels_last and x.ndim == 4 and x.is_floating_point()
        return x.detach().contiguous(memory_format=torch.channels_last) if suits else x

    def _is_batch_size(self, value: object) -> bool:
        return isinstance(value, torch.SymInt) and str(value) in self._symbols

    def _feeding(self, outputs: Iterable[fx.Node], given: set[fx.Node]) -> list[fx.Node]:
        """In order, the nodes that `outputs` need, looking no further back than the `given` ones."""
        needed = set(outputs)
        for node in reversed(self._nodes):
            if node in needed and node not in given:
                needed.update(node.all_input_nodes)
        return [node for node in self._nodes if node in needed]

    def _fed_by(self, sources: Iterable[fx.Node]) -> set[fx.Node]:
        fed = set(sources)
        for node in self._nodes:
            if node not in self._sizes and fed.intersection(node.all_input_nodes):
                fed.add(node)
        return fed

    def _check(self, from_input: set[fx.Node], handled: Sequence[fx.Node]) -> None:
        values = [node.meta.get("val") for node in handled]
        if not self._boundary or not all(isinstance(value, Tensor) for value in values):
            raise NotBatchable("its dropout is not fed by tensors of the input alone")
        for value in values:
            assert isinstance(value, Tensor)
            varying = [axis for axis, size in enumerate(value.shape) if not isinstance(size, int)]
            if varying != [0] * self._any_batch or (self._any_batch and not self._is_batch_size(value.shape[0])):
                raise NotBatchable("the batch is not the first and only varying axis where dropout acts")
        for node in from_input if self._any_batch else ():
            if _mixes_images(node):
                raise NotBatchable(f"{node.name} mixes the images of a batch")

    def _site(self, node: fx.Node) -> Site:
        _, index, p, kind = node.args
        shape = mask_shape(node.meta["val"], str(kind))[self._any_batch :]
        return Site(index, p, shape, self._channels_last and self._any_batch)  # type: ignore[arg-type]

    def _extract(
        self,
        program: ExportedProgram,
        inputs: list[fx.Node],
        outputs: list[fx.Node],
        sites: list[fx.Node],
        compile: bool,
    ) -> _Half:
        nodes, graph = self._feeding(outputs, given={*inputs, *self._sizes}), fx.Graph()
        weights = [node for node in nodes if node in self._weight_names]
        copies = dict.fromkeys(self._sizes, graph.placeholder("rows"))
        copies |= {node: graph.placeholder(f"given_{node.name}") for node in weights + inputs}
        for node in weights + inputs:
            copies[node].meta["val"] = node.meta["val"]
        masks = {node: graph.placeholder(f"mask_{node.name}") for node in sites}
        for node in nodes:
            if node in masks:
                copies[node] = graph.call_function(
                    apply_masks, (copies[node.all_input_nodes[0]], masks[node], node.args[2])
                )
                copies[node].meta["val"] = node.meta["val"]
            elif node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in outputs))
        rewriting.reuse_memory(graph)
        if not sites:
            rewriting.spare_large_weights(graph)
        function, names = fx.GraphModule(program.graph_module, graph), [self._weight_names[node] for node in weights]
        return _Half(torch.compile(function) if compile else function, names, tuple(outputs[0].meta["val"].shape[1:]))


def _mixes_images(node: fx.Node) -> bool:
    """Whether a value that the input feeds has lost its batch axis.

    Of several results, each one in use is a node of its own. The others vary with the device, like the statistics
    that a GPU's batch norm and the seeds that its attention return. They count only where a batch norm fits them.
    """
    results = node.meta.get("val")
    if not isinstance(results, tuple | list):
        results = [results]
    elif not ("batch_norm" in str(node.target) and rewriting.arguments_of(node).get("training")):
        return False
    return any(isinstance(x, Tensor) and isinstance(x.numel(), int) and x.numel() > 0 for x in results)


def _scales_up(node: fx.Node) -> bool:
    """Whether it is a bilinear enlargement that its sizes alone describe."""
    if node.target != aten.upsample_bilinear2d.vec:
        return False
    arguments, before, after = (
        rewriting.arguments_of(node),
        node.all_input_nodes[0].meta["val"].shape,
        node.meta["val"].shape,
    )
    whole = all(float(factor).is_integer() for factor in arguments["scale_factors"] or ())
    return whole and not arguments["align_corners"] and before[2] <= after[2] and before[3] <= after[3]
