"""Noticing that somebody has written into a tensor."""

from __future__ import annotations

from torch import Tensor

from gym_specs._arrays import as_array

# To compare more numbers at each call would cost more than to scale them. Of a larger tensor, the
# first few stand for the rest.
_MOST_NUMBERS, _FIRST_NUMBERS = 4096, 512


class Watch:
    """Notices a write into a tensor, at a cost that does not grow with its size.

    torch counts the writes to a tensor, except those through ``.data`` or NumPy. On the CPU, its
    values show those.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._version, self._address = tensor, tensor._version, tensor.data_ptr()
        count = _FIRST_NUMBERS if tensor.numel() > _MOST_NUMBERS else None
        self._head = as_array(tensor).reshape(-1)[:count] if tensor.is_cpu else None
        self._seen = b"" if self._head is None else self._head.tobytes()

    def is_touched(self) -> bool:
        """Whether the tensor may hold other values than when the watch began."""
        tensor = self.tensor
        if tensor._version != self._version or tensor.data_ptr() != self._address:
            return not tensor.is_meta
        return self._head is not None and self._head.tobytes() != self._seen
