"""The default encoders of images, text, ids and plain numbers."""

from __future__ import annotations

import math
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import NATURE_SIDE, Numeric, ids_of, is_image, meaning_of

# A small image is halved until no side is longer than this.
_SMALL_SIDE = 8
_ID_WIDTH = 16
# Each id is seen seldom, so what it learns must soon outweigh what it starts with.
_ID_START_STD = 0.01


def is_text(spec: Spec) -> TypeGuard[Numeric]:
    return isinstance(spec, Numeric) and SpecMetadata.TEXT in spec.metadata


def holds_ids(spec: Spec) -> bool:
    return meaning_of(spec) is SpecMetadata.ID


def default_encoder(spec: Spec) -> nn.Module:
    if is_image(spec):
        return _cnn(*spec.shape)
    if is_text(spec):
        return _TextEncoder(spec)
    return _IdEncoder(spec) if holds_ids(spec) else nn.Flatten()


def _cnn(channels: int, height: int, width: int) -> nn.Module:
    """The Nature CNN for images that are large enough, and otherwise a stack of 3x3 layers."""
    layers: list[nn.Module] = []

    def add(outputs: int, kernel: int, stride: tuple[int, int], padding: int) -> None:
        nonlocal channels, height, width
        layers.extend([nn.Conv2d(channels, outputs, kernel, stride, padding), nn.ReLU()])
        channels = outputs
        height = (height + 2 * padding - kernel) // stride[0] + 1
        width = (width + 2 * padding - kernel) // stride[1] + 1

    if min(height, width) >= NATURE_SIDE:
        for outputs, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
            add(outputs, kernel, (stride, stride), 0)
    else:
        convolutions = 0
        while convolutions < 2 or max(height, width) > _SMALL_SIDE:
            add(32, 3, (_stride_for(height), _stride_for(width)), 1)
            convolutions += 1
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(channels * height * width, 256), nn.ReLU()
    )


def _stride_for(side: int) -> int:
    return 2 if side > _SMALL_SIDE else 1


class _TextEncoder(nn.Module):
    """Embeds ids and their positions, applies a 1D convolution, and max-pools."""

    def __init__(self, spec: Numeric) -> None:
        super().__init__()
        if spec.domain != "discrete" or spec._low.min() < 0 or not spec._high.max() < 2**24:
            raise ValueError(
                f"TEXT must be integer ids from 0 to below 2**24, got {spec._summary()}. "
                "Bound the Box, or give it another tag."
            )
        self.symbols = nn.Embedding(int(spec._high.max()) + 1, 16)
        self.positions = nn.Embedding(math.prod(spec.shape), 16)
        nn.init.normal_(self.positions.weight, std=0.1)
        self.windows = nn.Conv1d(16, 32, kernel_size=4, stride=2, padding=2)

    def forward(self, ids: Tensor) -> Tensor:
        embedded = self.symbols(ids.flatten(1)) + self.positions.weight
        return self.windows(embedded.transpose(1, 2)).amax(-1).tanh()


class _IdEncoder(nn.Module):
    """Looks up each id. Entries with equally many options share a table, as frames do."""

    first_rows: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        sizes, tables = np.unique(ids_of(spec).sizes.ravel(), return_inverse=True)
        self.things = nn.Embedding(int(sizes.sum()), _ID_WIDTH)
        nn.init.normal_(self.things.weight, std=_ID_START_STD)
        first_rows = torch.from_numpy((sizes.cumsum() - sizes)[tables])
        self.register_buffer("first_rows", first_rows, persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.things(ids.flatten(1) + self.first_rows).flatten(1)
