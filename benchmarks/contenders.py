"""Ways to sample a model. Each takes (model, samples, classifies, example) and gives a function of an image.

Unless its name says otherwise, that function returns the mean and the variance, and for classes also the entropy and
the mutual information. The peers are called as their own docs show, and their samples go through `statistics`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vision_uq import MCDropout

Run = Callable[[Tensor], object]
Contender = Callable[[Any, int, bool, Tensor], Run]


def statistics(outputs: Tensor, classifies: bool) -> tuple[Tensor, ...]:
    """From samples (T, B, C, ...)."""
    if not classifies:
        return outputs.mean(dim=0), outputs.var(dim=0, correction=0)
    log_p = outputs.log_softmax(dim=2)
    p = log_p.exp()
    mean = p.mean(dim=0)
    entropy = torch.special.entr(mean).sum(dim=1)
    information = entropy + log_p.mul_(p).sum(dim=2).mean(dim=0)
    return mean, p.sub_(mean).square_().mean(dim=0).mean(dim=1), entropy, information


def one_pass(model: nn.Module, samples: int, classifies: bool, example: Tensor) -> Run:
    return model


def floor(model: Any, samples: int, classifies: bool, example: Tensor, chunk: int) -> Run:
    """The trunk once and the head for every sample, split by hand, channels-last, with no masks and no statistics."""
    model.to(memory_format=torch.channels_last)

    def run(image: Tensor) -> None:
        features = model.trunk(image.contiguous(memory_format=torch.channels_last))
        for start in range(0, samples, chunk):
            model.head({name: x.expand(min(chunk, samples - start), *x.shape[1:]) for name, x in features.items()})

    return run


def ours(model: nn.Module, samples: int, classifies: bool, example: Tensor, **options: Any) -> Run:
    mc = MCDropout(model, **options)
    mc.sample(example, 1)  # tracing is timed apart
    return partial(mc.classify if classifies else mc.regress, samples=samples)


def ours_without_statistics(model: nn.Module, samples: int, classifies: bool, example: Tensor) -> Run:
    mc = MCDropout(model)
    mc.sample(example, 1)

    def run(image: Tensor) -> None:
        for chunk in mc.stream(image, samples):
            del chunk

    return run


def plain_loop(model: nn.Module, samples: int, classifies: bool, example: Tensor) -> Run:
    for module in model.modules():
        module.training = isinstance(module, nn.Dropout)
    return lambda image: statistics(torch.stack([model(image) for _ in range(samples)]), classifies)


def torch_uncertainty(model: nn.Module, samples: int, classifies: bool, example: Tensor, on_batch: bool) -> Run:
    from torch_uncertainty.methods import mc_dropout

    task = {"task": "segmentation"} if classifies else {"task": "regression", "probabilistic": False}
    wrapped = mc_dropout(model, samples, on_batch=on_batch, **task).eval()
    return lambda image: statistics(wrapped(image).unflatten(0, (samples, -1)), classifies)


def baal(model: nn.Module, samples: int, classifies: bool, example: Tensor) -> Run:
    from baal.bayesian.caching_utils import MCCachingModule
    from baal.bayesian.dropout import MCDropoutModule
    from baal.modelwrapper import ModelWrapper, TrainingArgs

    arguments = TrainingArgs(use_cuda=next(model.parameters()).is_cuda, replicate_in_memory=False)
    wrapped = ModelWrapper(MCDropoutModule(MCCachingModule(model)).eval(), arguments)
    return lambda image: statistics(wrapped.predict_on_batch(image, iterations=samples).movedim(-1, 0), classifies)


def uq_box(model: nn.Module, samples: int, classifies: bool, example: Tensor) -> Run:
    """Its `predict_step` gives part of the statistics. For classes, the rest comes from the logits it returns."""
    from lightning_uq_box.uq_methods import MCDropoutRegression, MCDropoutSegmentation

    if not classifies:
        return MCDropoutRegression(model, samples, nn.MSELoss()).eval().predict_step
    wrapped = MCDropoutSegmentation(model, samples, nn.CrossEntropyLoss()).eval()
    return lambda image: statistics(wrapped.predict_step(image)["logits"].movedim(-1, 0), classifies)


OURS, BARE = "vision-uq", "vision-uq, no statistics"
OWN: dict[str, Contender] = {
    "one ordinary pass": one_pass,
    BARE: ours_without_statistics,
    OURS: ours,
    "vision-uq, reduced precision (bf16)": partial(ours, precision="bf16"),
    "plain loop": plain_loop,
}
PEERS: dict[str, Contender] = {
    "TorchUncertainty, looped": partial(torch_uncertainty, on_batch=False),
    "TorchUncertainty, batched": partial(torch_uncertainty, on_batch=True),
    "Baal with its cache": baal,
    "Lightning-UQ-Box": uq_box,
}
