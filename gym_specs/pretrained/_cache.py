"""The embeddings of the newest images or strings, so that a model sees each only once."""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

# At least so many are kept, and never fewer than two calls bring.
CAPACITY = 4096
# One call of a model takes at most so many, which bounds its memory on a whole dataset.
_MOST_ROWS = 256


class EmbeddingCache:
    """Knows rows by their bytes, and forgets those that were asked for longest ago."""

    def __init__(self) -> None:
        self._vectors: OrderedDict[tuple[torch.device, bytes], Tensor] = OrderedDict()

    def embed(
        self, rows: np.ndarray, device: torch.device, compute: Callable[[list[int]], Tensor]
    ) -> Tensor:
        """A vector for each row. ``compute`` gets the positions of those that are new."""
        vectors = self._vectors
        keys = [(device, hashlib.sha256(row).digest()) for row in np.ascontiguousarray(rows)]
        new = list({key: n for n, key in enumerate(keys) if key not in vectors}.values())
        for start in range(0, len(new), _MOST_ROWS):
            positions = new[start : start + _MOST_ROWS]
            for position, vector in zip(positions, compute(positions), strict=True):
                vectors[keys[position]] = vector.clone()  # A view would keep its whole batch.
        for key in keys:
            vectors.move_to_end(key)
        result = torch.stack([vectors[key] for key in keys])
        while len(vectors) > max(CAPACITY, 2 * len(keys)):
            vectors.popitem(last=False)
        return result
