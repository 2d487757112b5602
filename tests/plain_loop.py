"""The independent answer for sampling: one whole, ordinary pass for each image and each sample."""

import copy
import itertools
from unittest import mock

import torch
import torch.nn.functional as F

from vision_uq.sampling.dropout import Dropout
from vision_uq.sampling.masks import keep_mask


def _one_pass(run, seed, sample):
    sites = itertools.count()

    def drop(x, p, shape):
        return x if p == 0 else x * keep_mask(seed, sample, next(sites), shape, p).to(x.device) / (1 - p)

    def elements(x, p=0.5, training=True, inplace=False):
        y = drop(x, p, x.shape)
        return x.copy_(y) if inplace else y

    def channels(x, p=0.5, training=True, inplace=False):
        y = drop(x, p, x.shape[:2] + (1,) * (x.ndim - 2))
        return x.copy_(y) if inplace else y

    def own(module, x):
        if module.kind == "positions":
            return drop(x, module.p, (1, 1, *x.shape[2:]))
        return (channels if module.kind == "channels" else elements)(x, module.p)

    functions = {"dropout": elements, "dropout1d": channels, "dropout2d": channels, "dropout3d": channels}
    with mock.patch.multiple(F, **functions), mock.patch.object(Dropout, "forward", own), torch.no_grad():
        return run()


def plain_loop(model, *inputs, samples, seed=0, pick=lambda output: output):
    """Outputs (T, B, ...) under the library's masks."""
    model = copy.deepcopy(model).eval()

    def image_pass(image, sample):
        return _one_pass(lambda: pick(model(*(x[image : image + 1].clone() for x in inputs))), seed, sample)

    return torch.stack([torch.cat([image_pass(b, t) for b in range(len(inputs[0]))]) for t in range(samples)])


def torch_loop(model, x, samples, pick=lambda output: output):
    """Outputs (T, B, ...) under torch's own masks."""
    model = copy.deepcopy(model).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.modules.dropout._DropoutNd):
            module.train()
    with torch.no_grad():
        return pick(model(torch.cat([x] * samples))).unflatten(0, (samples, len(x)))


def assert_close(actual, expected, tolerance=1e-4):
    """Equal, up to rounding at the scale of the whole tensor."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * float(expected.abs().max()))
