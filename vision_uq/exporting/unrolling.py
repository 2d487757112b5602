"""From a graph of one sample to that of all: whatever a dropout mask feeds is repeated, and the rest is shared."""

import math
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vision_uq.exporting.sampling import BITS_A_WORD, DOMAIN, MASK, STACK, TracedSource
from vision_uq.runtime.errors import ConfigError
from vision_uq.sampling.masks import Site, keep_mask

# Protocol buffers end at 2 GiB.
_LARGEST_FILE = 2**31 - 2**24


def unroll(graph: onnx.GraphProto, source: TracedSource, seed: int) -> None:
    """Replace the placeholders, in place. The masks are the library's own, so the samples are too."""
    _check_file_size(graph, source)
    nodes = list(graph.node)
    masks = [node for node in nodes if node.domain == DOMAIN and node.op_type == MASK]
    totals = [node for node in nodes if node.domain == DOMAIN and node.op_type != MASK]
    after = _fed_by(totals, nodes)
    before = [node for node in nodes if id(node) not in after]
    sampled = _fed_by(masks, before)
    unrolled = [node for node in before if id(node) not in sampled]

    for member, sites in source.sites.items():
        of_member = _fed_by((x for x in masks if _number(x, "member") == member), before)
        one_sample = [node for node in before if id(node) in of_member]
        own_totals = [node for node in totals if _number(node, "member") == member]
        samples = source.samples_of(member)
        for sample in samples:
            # The first sample keeps the traced names, since later nodes may read its shapes.
            suffix = f"/sample{sample}" if sample != member else ""
            names = {name: name + suffix for node in one_sample for name in node.output if name}
            for node in one_sample:
                if node.domain == DOMAIN:
                    words = _packed_mask(seed, sample, sites[_number(node, "site")])
                    graph.initializer.append(numpy_helper.from_array(words, names[node.output[0]]))
                else:
                    unrolled.append(_renamed(node, names, suffix))
            unrolled += (_add_sample(x, names.get(x.input[0], x.input[0]), sample, samples) for x in own_totals)

    unrolled += (node for node in nodes if id(node) in after and node.domain != DOMAIN)
    flat = helper.make_graph(unrolled, "", [], [])
    del graph.node[:]
    graph.node.extend(flat.node)


def _add_sample(total: onnx.NodeProto, value: str, sample: int, samples: range) -> onnx.NodeProto:
    """The node that takes one more sample into a sum or a stack. The last one has the placeholder's output."""
    (name,) = total.output
    output = name if sample == samples[-1] else f"{name}/up_to{sample}"
    if sample == samples[0]:
        return helper.make_node("Identity", [value], [output])
    inputs = [f"{name}/up_to{sample - samples.step}", value]
    if total.op_type == STACK:
        return helper.make_node("Concat", inputs, [output], axis=0)
    return helper.make_node("Add", inputs, [output])


def _fed_by(sources: Iterable[onnx.NodeProto], nodes: list[onnx.NodeProto]) -> set[int]:
    """The `id` of each source, and of each of the sorted `nodes` that one of them feeds."""
    fed, values = set(map(id, sources)), set[str]()
    for node in nodes:
        if id(node) in fed or values.intersection(node.input):
            fed.add(id(node))
            values.update(filter(None, node.output))
    return fed


def _renamed(node: onnx.NodeProto, names: dict[str, str], suffix: str) -> onnx.NodeProto:
    inputs, outputs = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    copy = helper.make_node(node.op_type, inputs, outputs, node.name + suffix, domain=node.domain)
    copy.attribute.extend(node.attribute)
    return copy


def _number(placeholder: onnx.NodeProto, name: str) -> int:
    return helper.get_node_attr_value(placeholder, name)


def _packed_mask(seed: int, sample: int, site: Site) -> np.ndarray:
    mask = keep_mask(seed, sample, site.index, site.shape, site.p).numpy()
    bits = np.pad(mask, (0, -len(mask) % BITS_A_WORD)).reshape(-1, BITS_A_WORD)
    return (bits @ 2 ** np.arange(BITS_A_WORD))[:, None].astype(np.int32)


def _check_file_size(graph: onnx.GraphProto, source: TracedSource) -> None:
    words = max(sum(math.ceil(site.shape[0] / BITS_A_WORD) for site in sites) for sites in source.sites.values())
    most = (_LARGEST_FILE - graph.ByteSize()) // max(1, 4 * words)
    if source.samples > most:
        raise ConfigError(f"The masks of {source.samples} samples would pass ONNX's 2 GB. Set samples={most} or fewer.")
