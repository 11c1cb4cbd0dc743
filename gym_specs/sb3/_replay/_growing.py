"""An array that takes only the room that it needs, in memory or in a file."""

from __future__ import annotations

import math
import mmap
import pickle
import tempfile
import weakref
from functools import cached_property
from io import FileIO
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from gym_specs._arrays import Shape

_MOST_SPARE_BYTES = 2**16
# Loading holds one piece of a file in memory at a time.
_PIECE_BYTES = 2**24


class GrowingArray:
    """Rows of one shape, whose number only grows.

    :param directory: where its file lies, or None for memory.
    :ivar rows: the array. Growing replaces it, so keep neither it nor a view of it.
    """

    def __init__(self, shape: Shape, dtype: DTypeLike, directory: str | None) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._bytes = bytearray() if directory is None else _FileBytes(directory)
        self._length = 0
        self._show()

    @property
    def nbytes(self) -> int:
        """The room that it takes."""
        return len(self._bytes)

    def grow_to(self, length: int) -> None:
        """Have at least this many rows. If there is no room, it stays as it was."""
        if length <= self._length:
            return
        row_bytes = math.prod(self._shape) * self._dtype.itemsize
        length += min(length // 8, _MOST_SPARE_BYTES // max(row_bytes, 1))
        del self.rows  # A bytearray grows in place, but only while nothing views it.
        try:
            self._bytes.extend(bytes(length * row_bytes - len(self._bytes)))
            self._length = length
        finally:
            self._show()

    def _show(self) -> None:
        memory = self._bytes if isinstance(self._bytes, bytearray) else self._bytes.memory
        numbers = np.frombuffer(memory, self._dtype, self._length * math.prod(self._shape))
        self.rows: np.ndarray = numbers.reshape(self._length, *self._shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rows"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._show()


class _FileBytes:
    """Like a bytearray, in a memory-mapped file. Its pickle holds the bytes themselves.

    The file has no name, so nothing else can overwrite it or cut it short, and the system removes
    it even if the process is killed.
    """

    def __init__(self, directory: str) -> None:
        self._directory, self._size = directory, 0
        self.memory: mmap.mmap | bytearray = bytearray()

    def __len__(self) -> int:
        return self._size

    @cached_property
    def _file(self) -> FileIO:
        folder = Path(self._directory).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def extend(self, content: bytes | bytearray) -> None:
        """Write to the file and not to the map, where a full disk would kill the process."""
        size = self._size + len(content)
        try:
            self._file.seek(self._size)
            while (position := self._file.tell()) < size:
                self._file.write(memoryview(content)[position - self._size :])
            if size > len(self.memory):
                # A new map must find each page again, so it reaches ahead, into a hole in the file.
                self._file.truncate(size * 3 // 2)
                self.memory = mmap.mmap(self._file.fileno(), 0)
        except OSError as error:
            raise OSError(
                error.errno,
                f"The replay buffer cannot grow in {self._directory!r}: {error.strerror}. Make "
                "room there, or choose another directory or a smaller buffer_size.",
            ) from error
        self._size = size

    def __reduce__(self) -> tuple[Any, ...]:
        filled = memoryview(self.memory)[: self._size]
        starts = range(0, self._size, _PIECE_BYTES)
        pieces = [_Piece(self, filled[start : start + _PIECE_BYTES]) for start in starts]
        return _FileBytes, (self._directory,), pieces

    def __setstate__(self, pieces: list[None]) -> None:
        """Each piece has written itself to the file as it was read."""


class _Piece:
    """A part of a file, for a pickle that may be larger than memory."""

    def __init__(self, owner: _FileBytes, content: memoryview) -> None:
        self._owner, self._content = owner, content

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # From protocol 5 on, pickle writes a buffer without a copy, and reads it as a bytearray.
        wrap = pickle.PickleBuffer if int(protocol) >= 5 else bytearray
        return _restore_piece, (self._owner, wrap(self._content))


def _restore_piece(owner: _FileBytes, content: bytearray) -> None:
    owner.extend(content)
    content.clear()  # Pickle keeps every object that it has read, until it ends.
