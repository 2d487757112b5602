"""Muon, against PyTorch's optimisers and a singular value decomposition."""

import pytest
import torch

from vision_uq import ConfigError, Muon
from vision_uq.training.muon import orthogonalised

RATES = {"lr": 0.01, "weight_decay": 0.1}


def change(start, gradients, optimiser_of):
    weight = start.clone().requires_grad_()
    optimiser = optimiser_of([weight])
    for gradient in gradients:
        weight.grad = gradient.clone()
        optimiser.step()
    return weight.detach() - start


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(-1.5, 0, 8) @ right
    values = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert values.diag().tolist() == pytest.approx([1] * 8, abs=0.35)
    assert not orthogonalised(torch.zeros(shape)).any()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_kernel_moves_as_its_matrix_does_under_pytorch_s_muon(layout):
    start, *gradients = (x.contiguous(memory_format=layout) for x in torch.randn(5, 8, 4, 3, 3))
    ours = change(start, gradients, lambda weights: Muon(weights, **RATES))
    theirs = change(
        start.flatten(1),
        [gradient.flatten(1) for gradient in gradients],
        lambda weights: torch.optim.Muon(weights, **RATES, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    )
    assert (ours.flatten(1) - theirs).norm() < 0.03 * theirs.norm()  # PyTorch's iterates in bf16


@pytest.mark.parametrize("shape", [(), (6,)])
def test_biases_and_scalars_move_as_under_adamw(shape):
    start, *gradients = torch.randn(5, *shape)
    ours = change(start, gradients, lambda weights: Muon(weights, **RATES))
    torch.testing.assert_close(ours, change(start, gradients, lambda weights: torch.optim.AdamW(weights, **RATES)))


@pytest.mark.parametrize("setting", [{"lr": -1}, {"weight_decay": float("nan")}, {"momentum": 1}])
def test_a_setting_out_of_range_is_refused(setting):
    with pytest.raises(ConfigError, match="Muon's"):
        Muon([torch.zeros(2)], **setting)
