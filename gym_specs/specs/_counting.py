"""Counting the members of specs, within limits."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

MAX_MEMBERS = 2**20
MAX_NUMBERS = 2**26
MAX_COUNT_BITS = 2**21


def product(powers: Iterable[tuple[int | float, int]]) -> int | float:
    """The exact product of all ``base ** exponent``. Raises if it is too large to compute."""
    powers = [(base, exponent) for base, exponent in powers if exponent]
    if any(base == math.inf for base, _ in powers):
        return math.inf
    if sum(math.log2(base) * exponent for base, exponent in powers) > MAX_COUNT_BITS:
        raise ValueError(
            f"This spec has more than 2**{MAX_COUNT_BITS} members, too many to count or to "
            "enumerate. Use rand(), or ask about a part of it."
        )
    return math.prod(base**exponent for base, exponent in powers)


def total(counts: Sequence[int | float]) -> int | float:
    """The exact sum of counts."""
    # Adding inf to an int too long for a float would overflow.
    return math.inf if math.inf in counts else sum(counts)


def digits(positions: np.ndarray, counts: Sequence[int | float] | np.ndarray) -> np.ndarray:
    """The mixed-radix digits of ``positions``, with ``counts`` as radices, on a new last axis."""
    sizes = np.asarray(counts, dtype=np.int64)
    return positions[..., None] // (sizes.prod() // sizes.cumprod()) % sizes


def split(positions: np.ndarray, counts: Sequence[int | float]) -> Iterator[np.ndarray]:
    """The :func:`digits` of ``positions``, as one array for each of ``counts``."""
    table = digits(positions, counts)
    return (table[..., factor] for factor in range(len(counts)))
