"""The Triton kernel that scales coarse logits and folds them into their statistics, a block of pixels at a time."""

import triton
import triton.language as tl
from torch import Tensor

from vision_uq.sampling import statistics

SOFTMAX = tl.constexpr(statistics.ACTIVATIONS.index("softmax"))
SIGMOID = tl.constexpr(statistics.ACTIVATIONS.index("sigmoid"))
LEAST_LOGIT = tl.constexpr(statistics.LEAST_LOGIT)
# A program holds about this many values of each statistic in its registers.
BLOCK_ELEMENTS = 2048
WARPS = 8


@triton.jit
def _neighbours(new: tl.tensor, before: int, after: int) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Along one axis: the two old pixels around each new one, and the second's weight."""
    place = tl.maximum((new.to(tl.float32) + 0.5) * before / after - 0.5, 0.0)
    first = place.to(tl.int64)
    return first, tl.minimum(first + 1, before - 1), place - first.to(tl.float32)


@triton.jit
def _load(pointers: tl.tensor, valid: tl.tensor) -> tl.tensor:
    values = tl.load(pointers, mask=valid, other=0.0).to(tl.float32)
    return tl.where(values < LEAST_LOGIT, LEAST_LOGIT, values)


@triton.jit
def _entropy_term(p: tl.tensor) -> tl.tensor:
    return -p * tl.log(tl.maximum(p, 1e-37))


# Triton would otherwise compile it anew for many a new size.
@triton.jit(do_not_specialize=["samples", "classes", "coarse_height", "coarse_width", "height", "width"])
def fold_samples(
    outputs: tl.tensor,
    means: tl.tensor,
    squares: tl.tensor,
    entropies: tl.tensor,
    samples: int,
    classes: int,
    coarse_height: int,
    coarse_width: int,
    height: int,
    width: int,
    sample_stride: int,
    image_stride: int,
    class_stride: int,
    row_stride: int,
    column_stride: int,
    ACTIVATION: tl.constexpr,
    BINARY: tl.constexpr,
    SCALED: tl.constexpr,
    BLOCK_CLASSES: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:
    """One program takes all classes and all samples of a block of one image's pixels, by Welford's update."""
    area = height * width
    blocks = tl.cdiv(area, BLOCK_PIXELS)
    image = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = (tl.program_id(0) % blocks) * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[None, :]
    channel = tl.arange(0, BLOCK_CLASSES)[:, None].to(tl.int64)
    is_class = channel < classes
    valid = is_class & (pixel < area)

    if SCALED:
        top, bottom, down = _neighbours(pixel // width, coarse_height, height)
        left, right, across = _neighbours(pixel % width, coarse_width, width)
    else:
        top = (pixel // width).to(tl.int64)
        left = (pixel % width).to(tl.int64)
    sample = outputs + image * image_stride + channel * class_stride

    mean = tl.zeros((BLOCK_CLASSES, BLOCK_PIXELS), tl.float32)
    squared = tl.zeros((BLOCK_CLASSES, BLOCK_PIXELS), tl.float32)
    entropy = tl.zeros((BLOCK_CLASSES, BLOCK_PIXELS), tl.float32)
    for index in range(samples):
        value = _load(sample + top * row_stride + left * column_stride, valid)
        if SCALED:
            top_right = _load(sample + top * row_stride + right * column_stride, valid)
            bottom_left = _load(sample + bottom * row_stride + left * column_stride, valid)
            bottom_right = _load(sample + bottom * row_stride + right * column_stride, valid)
            upper = (1 - across) * value + across * top_right
            lower = (1 - across) * bottom_left + across * bottom_right
            value = (1 - down) * upper + down * lower
        sample += sample_stride

        if ACTIVATION == SOFTMAX:
            value = tl.where(is_class, value, LEAST_LOGIT)
            value -= tl.max(value, axis=0, keep_dims=True)
            weight = tl.where(is_class, tl.exp(value), 0.0)
            total = tl.sum(weight, axis=0, keep_dims=True)
            p = weight / total
            entropy += p * (tl.log(total) - value)
        else:
            p = tl.sigmoid(value) if ACTIVATION == SIGMOID else value
            entropy += _entropy_term(p)
            if BINARY:
                entropy += _entropy_term(1 - p)

        shift = p - mean
        mean += shift / (index + 1)
        squared += shift * (p - mean)

    place = (image * classes + channel) * area + pixel
    tl.store(means + place, mean, mask=valid)
    tl.store(squares + place, squared, mask=valid)
    of_all_classes = tl.sum(tl.where(is_class, entropy, 0.0), axis=0, keep_dims=True)
    tl.store(entropies + image * area + pixel, of_all_classes, mask=pixel < area)


def constants(activation: str, classes: int, scaled: bool) -> dict[str, int | bool]:
    """The arguments that the kernel is compiled for."""
    block_classes = triton.next_power_of_2(classes)
    return {
        "ACTIVATION": statistics.ACTIVATIONS.index(activation),
        "BINARY": activation == "sigmoid" or classes == 1,
        "SCALED": scaled,
        "BLOCK_CLASSES": block_classes,
        "BLOCK_PIXELS": BLOCK_ELEMENTS // block_classes,
    }


def launch(outputs: Tensor, activation: str, means: Tensor, squares: Tensor, entropies: Tensor) -> None:
    """Fill `means` and `squares` (B, C, H, W) and `entropies` (B, 1, H, W), from `outputs` (T, B, C, h, w)."""
    samples, images, classes, *coarse_size = outputs.shape
    height, width = means.shape[2:]
    fixed = constants(activation, classes, scaled=coarse_size != [height, width])
    programs = images * triton.cdiv(height * width, fixed["BLOCK_PIXELS"])
    sizes = (samples, classes, *coarse_size, height, width)
    fold_samples[(programs,)](outputs, means, squares, entropies, *sizes, *outputs.stride(), **fixed, num_warps=WARPS)
