"""Where a scaler's statistics are kept, and the one way in which its methods change them."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from operator import attrgetter, is_, itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import Shape, as_array, has_float64
from gym_specs.scalers._statistics._state import State

# One lock for all statistics, so that the leaves of a nested scaler change together.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # A worker must not inherit it from another thread.
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )

# The ``_buffers`` of a module.
BufferDict = dict[str, Tensor | None]
# Checks tensors as a scaler's constructor would, and gives the state that they hold.
StateReader = Callable[[Mapping[str, Tensor]], State]
_requires_grad = attrgetter("requires_grad")


class Buffers:
    """The tensors that are the statistics of a ``BufferScaler``.

    On the CPU they lie side by side in ``memory``, so one comparison of bytes tells whether a
    cached state is still theirs, and a wrapper's step updates them without calling torch.
    """

    def __init__(self, names: tuple[str, ...], module: BufferDict, read: StateReader) -> None:
        self._names, self._read = names, read
        # The scalers that hold these tensors. An actor shares them with its critics.
        self._modules = [module]
        self._select = itemgetter(*names)
        self._registered = tuple(map(module.get, names))
        self.tensors = {name: held for name in names if (held := module.get(name)) is not None}
        self.device = next((t.device for t in self.tensors.values()), torch.device("cpu"))
        self._is_on_host = False
        self.memory = bytearray()
        self.arrays: list[np.ndarray] = []
        # Each tensor's data_ptr method, and what it gives while the tensor lies in ``memory``.
        # ``tensor.data = other`` moves it out. Empty for tensors that never lay there.
        self.addresses: dict[str, tuple[Callable[[], int], int]] = {}
        # The same as one flat tuple, for a wrapper's step, if there are just the usual four.
        self.usual_addresses: tuple[Any, ...] = ()
        # The contents for which the cached state holds.
        self.cache_key: object = None

    def share_with(self, module: BufferDict) -> None:
        """Make these tensors the buffers of one more scaler."""
        self._modules.append(module)
        self._register_in(module)

    def are_in(self, module: BufferDict) -> bool:
        """Whether a scaler has these very tensors. ``functional_call`` swaps in others."""
        return all(map(is_, self._select(module), self._registered))

    def can_be_cached(self, module: BufferDict) -> bool:
        """Whether a scaler's buffers are these, can be read for free, and need no gradient."""
        if not self._is_on_host or not self.are_in(module):
            return False
        return not any(map(_requires_grad, self.tensors.values()))

    def read(self) -> State:
        """The state that the tensors hold."""
        return self._read(self.tensors)

    def contents(self) -> object:
        """A value that is equal only for equal tensors."""
        tensors = self.tensors.values()
        if not self.have_moved():
            return self.memory.copy()
        if self.device.type == "meta":  # It has no values, so the cached state stands in.
            return "meta"
        joined = torch.cat([t.detach().flatten().to(self.device, torch.float64) for t in tensors])
        return [t.shape for t in tensors], as_array(joined).tobytes()

    def allocate(self, state: State, device: torch.device) -> None:
        """Replace the tensors by new ones that hold a state."""
        arrays = state.as_arrays()
        self.cache_key = None  # Until the end, a reader in another thread waits for the lock.
        self.device = device if has_float64(device) else torch.device("cpu")
        self.memory = bytearray(sum(array.nbytes for array in arrays.values()))
        self.arrays, offset = [], 0
        for array in arrays.values():
            self.arrays.append(np.ndarray(array.shape, array.dtype, self.memory, offset))
            self.arrays[-1][...] = array
            offset += array.nbytes
        with torch.inference_mode(False):  # Nothing could write to tensors made for inference.
            self.tensors = {
                name: torch.from_numpy(array).to(self.device)
                for name, array in zip(arrays, self.arrays, strict=True)
            }
        self._registered = tuple(map(self.tensors.get, self._names))
        self._is_on_host = self.device.type in ("cpu", "meta")
        self.addresses = {
            n: (t.data_ptr, t.data_ptr()) for n, t in self.tensors.items() if t.is_cpu
        }
        is_usual = tuple(self.addresses) == self._names[:4]
        self.usual_addresses = tuple(chain(*self.addresses.values())) if is_usual else ()
        self.cache_key = self.contents()
        for module in self._modules:
            self._register_in(module)

    def write(self, state: State) -> None:
        """Copy a state into the tensors, or replace them if it has other shapes."""
        new = {name: torch.from_numpy(np.array(a)) for name, a in state.as_arrays().items()}
        if _layout(new) != _layout(self.tensors):
            self.allocate(state, self.device)
            return
        for name, tensor in self.tensors.items():
            tensor.detach().copy_(new[name])
        self.cache_key = self.contents()

    def have_moved(self) -> bool:
        """Whether a tensor lies anywhere but in ``memory``."""
        for data_ptr, address in self.addresses.values():
            if data_ptr() != address:
                return True
        return not self.addresses

    def _register_in(self, module: BufferDict) -> None:
        module.update({name: self.tensors.get(name) for name in self._names})


def _layout(tensors: Mapping[str, Tensor]) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}


class Statistics:
    """The statistics of one scaler, or of several that share them.

    If there are ``buffers``, those are the statistics. ``state`` then caches what follows from
    their contents, and holds this process's share for ``sync()``.

    Law: a state is never changed, only replaced. A change checks its input, computes the new state
    and stores it while it holds ``LOCK``. So a refused call leaves nothing behind.
    """

    def __init__(self, state: State, buffers: Buffers | None = None) -> None:
        self.state, self.buffers = state, buffers
        self.constraints: weakref.WeakSet[ShapeConstraint] = weakref.WeakSet()
        # Constraints that outlive their holders. A copy has none.
        self.kept_constraints: list[ShapeConstraint] = []

    def current(self) -> State:
        """The state that the buffers hold now, if there are any."""
        buffers = self.buffers
        if buffers is None:
            return self.state
        if buffers.usual_addresses and buffers.memory == buffers.cache_key:
            # A loop would cost a tenth of a wrapper's step.
            a, a_at, b, b_at, c, c_at, d, d_at = buffers.usual_addresses
            if a() == a_at and b() == b_at and c() == c_at and d() == d_at:
                return self.state
        with LOCK:
            if (contents := buffers.contents()) != buffers.cache_key:
                self.state = self._state_of(buffers)
                buffers.cache_key = contents
        return self.state

    def last_valid(self) -> State:
        """As :meth:`current`, for a caller who must work even if the buffers were spoiled."""
        try:
            return self.current()
        except ValueError:
            return self.state

    def check(self, state: State) -> None:
        """Refuse statistics that a wrapper or a policy could not use."""
        if state.summary is not None:
            for constraint in self.constraints:
                constraint.check(state)

    def store(self, state: State) -> None:
        """Keep a state that was checked. The caller holds ``LOCK``."""
        self.state = state
        if self.buffers is not None:
            self.buffers.write(state)

    def store_step(self, state: State) -> None:
        """:meth:`store` for a wrapper's step, which changes only the values of current moments."""
        buffers = self.buffers
        if buffers is None or type(buffers.cache_key) is not bytearray:  # Not in ``memory``.
            self.store(state)
            return
        arrays, moments = buffers.arrays, state.summary
        arrays[0][...] = moments.mean
        arrays[1][...] = moments.std
        arrays[2][()] = moments.count
        self.state, buffers.cache_key = state, buffers.memory.copy()

    def _state_of(self, buffers: Buffers) -> State:
        try:
            state = self.state.overwritten(buffers.read())
            self.check(state)
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"The scaler's buffers hold no valid statistics: {error} Write valid ones, or "
                "call fit() or load_state_dict()."
            ) from error
        return state

    def __reduce__(self) -> tuple[Any, ...]:
        return Statistics, (self.current(),)


class ShapeConstraint:
    """While it lives, statistics must suit observations of a shape.

    The wrapper or the policy holds it. So a copy of those keeps the constraint, and a copy of the
    scaler alone is free.
    """

    def __init__(self, statistics: Statistics, shape: Shape) -> None:
        self._statistics, self.shape = statistics, shape
        statistics.constraints.add(self)

    def check(self, state: State) -> None:
        """Refuse a state whose statistics have another shape."""
        try:
            state.formula.features.check_observation(self.shape)
        except ValueError:
            raise ValueError(
                f"A wrapper or a policy uses this scaler on observations of shape {self.shape}, "
                f"got {state.summary.shape}. Give batches of them as the environment does, before "
                "adapt or SB3 rearranges them, or change a copy of the scaler."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return ShapeConstraint, (self._statistics, self.shape)


# A leaf's path for messages, its statistics, the function to its next state, and its argument.
Change = tuple[_tree.Path, Statistics, Callable[[State, Any], State], Any]


def change(changes: Iterable[Change]) -> None:
    """Store ``step(state, argument)`` for each leaf: for all of them, or for none."""
    with LOCK:
        checked = []
        for path, statistics, step, argument in changes:
            with _tree.at(path):
                starts_afresh = step in (State.refitted, State.replaced)
                before = statistics.last_valid() if starts_afresh else statistics.current()
                state = step(before, argument)
                statistics.check(state)
            checked.append((statistics, state))
        for statistics, state in checked:
            statistics.store(state)
