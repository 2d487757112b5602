"""An ONNX file's content, which is given out only if it gives the library's answers."""

import logging
import os
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vision_uq.exporting.plan import ExportPlan
from vision_uq.exporting.sampling import TracedSource
from vision_uq.runtime.errors import ConfigError, SamplingError, VisionUQError, needing_extra
from vision_uq.runtime.progress import Progress
from vision_uq.sampling.locks import PASSES
from vision_uq.sampling.scaling import scale_maps
from vision_uq.sampling.tracing import quiet, readable_cudnn_flags

logger = logging.getLogger(__name__)

# The mean difference allowed in any output, as a share of its mean size. Faults are gross, and rounding is not.
TOLERANCE = 0.02
# A network without a size of its own is traced at the first, and checked at those of the others that it takes.
_FREE_SIZES = ((256, 320), (96, 128), (203, 171), (352, 288))
Size = tuple[int, int]


def checked_onnx(plan: ExportPlan, samples: int, seed: int, size: Size | None) -> bytes:
    """A model for one photo of `size` (height, width) that TensorRT can read, or else for photos of any size."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this when it is imported
    with needing_extra("onnx", "Export"):
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    if size:
        return _export(plan, samples, seed, [size, size], free_axes=[])
    own_size = plan.model.description.preprocessing.size
    sizes: Sequence[Size] = _FREE_SIZES
    if own_size:
        height, width = own_size
        sizes = [(height * 3 // 2 + 1, 2 * width + 3), (height + 5, width + 9), (height * 2 // 3 + 1, 2 * width + 1)]
    try:
        return _export(plan, samples, seed, sizes, free_axes=[0, 1, 2])
    except _NotExported:
        pass  # some networks are written for one photo at a time
    try:
        content = _export(plan, samples, seed, sizes, free_axes=[1, 2])
    except _NotExported as error:
        cure = "" if own_size else " For photos of one size, give size=[height,width]. Or wrap the network with a size."
        raise ConfigError(f"{error}{cure}") from error
    logger.info("The network does not keep the photos of a batch apart, so the file takes one photo at a time.")
    return content


class _NotExported(ConfigError):
    """The trace has failed, or has given a graph with other results."""


def _export(plan: ExportPlan, samples: int, seed: int, sizes: Sequence[Size], free_axes: list[int]) -> bytes:
    """Trace at the first of the sizes, and check at the others."""
    from vision_uq.exporting.graph import build_graph
    from vision_uq.exporting.tensorrt import check_for_tensorrt

    model = plan.model
    takes_batches = 0 in free_axes
    batch_first = takes_batches or model.description.preprocessing.tiled
    batch = 2 if takes_batches else 1
    example = _photos(batch, sizes[0])
    with Progress("Exporting", 3) as progress:
        try:
            images = example.permute(0, 3, 1, 2)
            tiles = plan.cut(images)
            inputs = model.description.preprocessing((images if tiles is None else tiles)[:1])
            # Without dropout, there are only as many samples as members.
            count = model.source.start(inputs).count(samples)
            source = TracedSource(model.source, model.source.members(inputs, plan.embed), count, batch_first)
            with PASSES.exclusive(), quiet(), readable_cudnn_flags():
                onnx_model = build_graph(plan, source, example, free_axes, seed, progress.advance)
        except Exception as error:  # the exporter's own, or any from tracing a user's network
            if isinstance(error, VisionUQError) and not isinstance(error.__cause__, RuntimeError | AssertionError):
                raise
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
            raise _NotExported(f"This model cannot be exported with torch {torch.__version__}: {cause}") from error
        if not free_axes:
            check_for_tensorrt(onnx_model)
        content = onnx_model.SerializeToString()
        others = [_photos(batch, sizes[1]), *(_photos(1, size) for size in sizes[2:])]
        if not _check(content, plan, seed, others):
            _check(content, plan, seed, [example])
        progress.advance()
    return content


def _photos(count: int, size: Size) -> Tensor:
    """Blotches of colour with some grain, as RGB uint8 (B, H, W, 3). Pure noise would count as a blank frame."""
    generator = torch.Generator().manual_seed(0)
    blotches = scale_maps(torch.rand(count, 3, 7, 9, generator=generator), size)
    grain = torch.rand(blotches.shape, generator=generator)
    return (215 * blotches + 40 * grain).byte().permute(0, 2, 3, 1).contiguous()


def _check(content: bytes, plan: ExportPlan, seed: int, batches: Sequence[Tensor]) -> bool:
    """It is an error if onnxruntime differs from the library. Return whether the library took any of the batches."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised too
    session, compared = None, False
    for photos in batches:
        try:
            expected = plan.expected_outputs(photos.permute(0, 3, 1, 2), seed)
        except SamplingError:  # many networks take only multiples of their stride
            continue
        fault = f"This model cannot be exported: for photos of {photos.shape[2]}x{photos.shape[1]}, onnxruntime"
        try:
            session = session or onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
            outputs = session.run(list(expected), {"image": photos.numpy()})
        except Exception as error:  # its errors have no common class
            raise _NotExported(f"{fault} fails: {str(error).splitlines()[0][:200]}") from error
        for (name, wanted), found in zip(expected.items(), outputs, strict=True):
            if not _agree(found, wanted.numpy()):
                raise _NotExported(f"{fault} gives another {name} than the library.")
        compared = True
    return compared


def _agree(found: np.ndarray, wanted: np.ndarray) -> bool:
    if found.shape != wanted.shape:
        return False
    if wanted.dtype.kind != "f":
        return wanted.ndim == 1 or (found != wanted).mean() <= TOLERANCE  # rounding may flip a photo's one flag
    # A wrapped relocaliser may have no novelty.
    return bool(np.isnan(wanted).all() or abs(found - wanted).mean() <= TOLERANCE * abs(wanted).mean() + 1e-6)
