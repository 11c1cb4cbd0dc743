"""Masked attention over padded rows, with memory that is linear in their number."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gym_specs._arrays import is_tracing

# Up to this length, the weights of all pairs take no more memory than the rest of a layer.
_SHORT = 32


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Attention for ``(B, heads, n, d)`` inputs, over the rows that the ``(B, n)`` mask keeps."""
    if is_tracing() or mask.shape[1] <= _SHORT:
        return _explicit(query, key, value, mask)
    return _Fused.apply(query, key, value, mask)


def _explicit(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Attention that builds the full ``(n, n)`` matrix of weights."""
    logits = (query / math.sqrt(query.shape[-1])) @ key.transpose(-1, -2)
    logits = torch.where(mask[:, None, None], logits, torch.finfo(logits.dtype).min)
    return logits.softmax(-1) @ value


def _fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    # An empty sequence would give NaN. Nothing reads its result, so it may attend to padding.
    visible = mask | ~mask.any(1, keepdim=True)
    return functional.scaled_dot_product_attention(query, key, value, visible[:, None, None])


class _Fused(torch.autograd.Function):
    """torch's memory-efficient attention, plus the second derivative that it lacks.

    Only a gradient that is differentiated again, as in TRPO, falls back to explicit attention.
    """

    @staticmethod
    def forward(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        return _fused(query, key, value, mask)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, mask = ctx.saved_tensors
        needs_graph = torch.is_grad_enabled()
        if not needs_graph:
            inputs = [x.detach().requires_grad_() for x in inputs]
        query, key, value = inputs
        with torch.enable_grad():
            output = (_explicit if needs_graph else _fused)(query, key, value, mask)
        gradient = gradient.to(output.dtype)  # Autocast may have applied to the forward pass only.
        return *torch.autograd.grad(output, inputs, gradient, create_graph=needs_graph), None
