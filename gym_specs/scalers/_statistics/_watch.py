"""Two ways to notice that somebody has written into tensors."""

from __future__ import annotations

import weakref
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from gym_specs._arrays import as_array

_WATCHED_NUMBERS = 512


class Watch:
    """Notices a write into a tensor, at a cost that does not grow with its size.

    torch counts the writes to a tensor, except those through ``.data`` or NumPy. On the CPU, its
    first values show those.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._version, self._address = tensor, tensor._version, tensor.data_ptr()
        self._head = as_array(tensor).reshape(-1)[:_WATCHED_NUMBERS] if tensor.is_cpu else None
        self._seen = b"" if self._head is None else self._head.tobytes()

    def is_touched(self) -> bool:
        """Whether the tensor may hold other values than when the watch began."""
        tensor = self.tensor
        if tensor._version != self._version or tensor.data_ptr() != self._address:
            return not tensor.is_meta
        return self._head is not None and self._head.tobytes() != self._seen


class Block:
    """Copies of small arrays as CPU tensors in one piece of memory, which one comparison watches.

    That is many times quicker than a :class:`Watch` on each. It ends when torch moves a tensor to
    other memory, as ``share_memory_`` does: the tensor then lets go of the array behind it.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._memory = bytearray(sum(array.nbytes for array in arrays.values()))
        self.tensors: dict[str, Tensor] = {}
        self.moved: list[weakref.ref[np.ndarray]] = []
        self._references = []
        offset = 0
        for name, array in arrays.items():
            view = np.ndarray(array.shape, array.dtype, self._memory, offset)
            view[...] = array
            offset += array.nbytes
            self.tensors[name] = torch.from_numpy(view)
            self._references.append(weakref.ref(view, self.moved.append))
        self.watch()

    def watch(self) -> None:
        """Take the present contents as the known ones."""
        self._seen = bytes(self._memory)

    def is_touched(self) -> bool:
        """Whether a tensor may hold other values than at :meth:`watch`."""
        return self._memory != self._seen or bool(self.moved)
