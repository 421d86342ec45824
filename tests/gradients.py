"""Comparison of two differentiable computations."""

import torch


def assert_close_with_gradients(actual, expected, inputs, **tolerances):
    """Compare the values, and their vector-Jacobian products with respect to `inputs`."""
    torch.testing.assert_close(actual, expected, **tolerances)
    grad_output = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    gradients = (
        torch.autograd.grad(output, inputs, grad_output.to(output), retain_graph=True)
        for output in (actual, expected)
    )
    torch.testing.assert_close(*gradients, **tolerances)
