"""The spaces that Gymnasium lacks."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from gym_specs._arrays import INT8, as_array, require
from gym_specs._host._segments import Segments
from gym_specs._indices import Indices


class OneHotSpace(spaces.MultiBinary):
    """A ``MultiBinary`` that samples and contains only valid, concatenated one-hots.

    :param nvec: the size of each one-hot.
    :param batch: axes in front of them.
    :param seed: as for any space.
    """

    __module__ = "gym_specs.convert"  # Saved models name this class.

    def __init__(
        self,
        nvec: Sequence[int],
        batch: Sequence[int] = (),
        seed: int | np.random.Generator | None = None,
    ) -> None:
        self.nvec = np.array(nvec, dtype=np.int64)
        width = int(self.nvec.sum())
        super().__init__((*batch, width) if batch else width, seed)

    def sample(self, mask: object = None, probability: object = None) -> np.ndarray:
        """Draw one-hots. As in ``Discrete``, ``mask`` is 1 where a category may be drawn."""
        if probability is not None:
            raise ValueError("A one-hot space samples with mask= only, got probability=.")
        if mask is None:
            index = self.np_random.integers(self.nvec, size=(*self.shape[:-1], len(self.nvec)))
        else:
            index = self._allowed_indices(np.broadcast_to(as_array(mask), self.shape))
        return Indices(self.nvec).one_hot(index, INT8)

    def _allowed_indices(self, mask: np.ndarray) -> np.ndarray:
        segments = Segments(self.nvec)
        require((mask == 0) | (mask == 1), mask, "a mask of 0 and 1")
        has_option = segments.has_option(mask != 0).all(-1)
        require(has_option, mask, "a mask that allows a category in each one-hot")
        return segments.best(self.np_random.random(self.shape), mask != 0)

    def contains(self, x: object) -> bool:
        """Whether ``x`` has the space's shape and one 1 in each one-hot."""
        if not super().contains(x):
            return False
        try:
            Indices(self.nvec).from_one_hot(as_array(x))
        except ValueError:
            return False
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, OneHotSpace) and not np.array_equal(self.nvec, other.nvec):
            return False
        return super().__eq__(other)  # Minari stores this space as a plain MultiBinary.

    def __repr__(self) -> str:
        batch = f", batch={self.shape[:-1]}" if self.shape[:-1] else ""
        return f"OneHotSpace({self.nvec.tolist()}{batch})"


@batch_space.register(OneHotSpace)
def _batch_one_hots(space: OneHotSpace, n: int = 1) -> OneHotSpace:
    return OneHotSpace(space.nvec.tolist(), (n, *space.shape[:-1]), copy.deepcopy(space.np_random))


class ForeignValues(spaces.Space):
    """Placeholder for a custom space in an agent's file, which stores only if it holds strings."""

    def __init__(self, are_strings: bool) -> None:
        super().__init__()
        self.are_strings = are_strings

    @property
    def is_np_flattenable(self) -> bool:
        """Objects have no flat form."""
        return False

    def sample(self, mask: object = None, probability: object = None) -> str | None:
        """An empty string, or None, since no other member is known."""
        return "" if self.are_strings else None

    def contains(self, x: object) -> bool:
        """Whether ``x`` could be a member, as far as the file tells."""
        return isinstance(x, str) or not self.are_strings

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ForeignValues) and self.are_strings == other.are_strings

    def __repr__(self) -> str:
        return "AnyString()" if self.are_strings else "AnyObject()"
