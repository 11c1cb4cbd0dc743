"""The discretizer of a whole action space."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from gym_specs import _config, _tree
from gym_specs.convert import to_space
from gym_specs.convert._from_space import as_actions
from gym_specs.discretize import _registry
from gym_specs.discretize._coder import Coder
from gym_specs.discretize._data_samplers import RecordedActions
from gym_specs.discretize._levels import FlatBox, RandomGrid
from gym_specs.discretize._plot import plot_levels
from gym_specs.specs import Composite, Spec
from gym_specs.specs._containers import map_leaves
from gym_specs.specs._numeric import Numeric


class ActionDiscretizer(nn.Module):
    """Maps indices to the actions of a space or a spec, and back. Calling it decodes.

    :param num_intervals: levels per dimension: an int, or one for each. By default 11, all the
        integers of a smaller integer Box, or what the sampler fixes.
    :param multidiscrete: one index per dimension, in place of one row-major index for all.
    :param sampler: where the levels lie: a name, a function, a :class:`Sampler`, a
        :class:`SamplingStrategy`, ``"module:name"`` or ``{"type": ..., "params": {...}}``.
    :param categorical: False gives the indices in one-hot form.
    :param action_key: the key or path of the one Box to discretize. By default every Box is.
    :param out_action_key: the key under which the agent sees that Box.
    :param bins: Gymnasium's name for ``num_intervals``.

    >>> discretizer = ActionDiscretizer(Bounded(-2, 2, (1,)), 5, sampler="linspace")
    >>> discretizer.decode([0, 3])
    array([[-2.],
           [ 1.]], dtype=float32)
    >>> discretizer.encode(torch.tensor([0.9]))
    tensor(3)
    """

    def __init__(
        self,
        space_or_spec: Any,
        num_intervals: Any = None,
        multidiscrete: bool = False,
        *,
        sampler: Any = "median",
        categorical: bool = True,
        action_key: Any = None,
        out_action_key: Any = None,
        bins: Any = None,
    ) -> None:
        super().__init__()
        if bins is not None and num_intervals is not None:
            raise ValueError(
                f"Give num_intervals or bins, not both: got {num_intervals!r} and {bins!r}."
            )
        num_intervals = bins if num_intervals is None else num_intervals
        multidiscrete = _config.flag("multidiscrete", multidiscrete)
        categorical = _config.flag("categorical", categorical)
        self._inner = as_actions(space_or_spec)
        chosen = _registry.as_sampler(sampler)
        self._coders: dict[_tree.Path, Coder] = {}
        for path, leaf in _boxes(self._inner, action_key):
            with _tree.at(path):
                box = FlatBox(leaf, path, has_flat_index=not multidiscrete)
                levels = chosen._resolve(box, num_intervals)
                self._coders[path] = Coder(box, levels, multidiscrete, categorical)

        spec = map_leaves(lambda p, leaf: getattr(self._coders.get(p), "spec", leaf), self._inner)
        for path in self._coders:
            for depth in range(len(path)):  # An index has none of its Box's batch axes.
                _tree.get(spec, path[:depth])._shape = ()
        self._renaming = None if out_action_key is None else self._plan_renaming(out_action_key)
        if self._renaming is not None:
            parent, old, new = self._renaming
            branch = _tree.get(spec, parent)
            branch._members = _rename_key(old, new, branch._members)
        #: What the agent chooses from, as a spec and as a space.
        self.spec, self.space = spec, to_space(spec)
        self._decode = self._decoder(lambda coder: coder.decode)
        self._encode = self._plan(lambda coder: coder.encode)
        self._sampler_name = _registry.name_of(sampler, chosen)
        resolved = {path: coder.levels for path, coder in self._coders.items()}
        self._options = _config.plain(
            {
                "num_intervals": num_intervals,
                "multidiscrete": multidiscrete,
                "sampler": _registry.recorded(sampler, chosen, resolved),
                "categorical": categorical,
                "action_key": action_key,
                "out_action_key": out_action_key,
            }
        )

    @property
    def levels(self) -> list[np.ndarray]:
        """One array for each dimension, Box after Box. For "random", the intervals' middles."""
        return [row.copy() for coder in self._coders.values() for row in coder.levels.levels]

    def decode(self, index: Any) -> Any:
        """The actions for indices with any leading axes: arrays, or tensors on their device."""
        return self._decode(index)

    def forward(self, index: Any) -> Any:
        """The same as :meth:`decode`."""
        return self.decode(index)

    def encode(self, action: Any) -> Any:
        """The indices of the nearest levels; for "random", of the intervals that hold them."""
        return self._renamed(self._encode(action))

    def seed(self, seed: int) -> None:
        """Seed the "random" sampler's draws for arrays. Tensors use torch's global generator."""
        for position, coder in enumerate(self._coders.values()):
            if isinstance(coder.levels, RandomGrid):
                # A child stream: the environment draws from the parent, with the same seed.
                stream = np.random.SeedSequence(seed, spawn_key=(position,))
                coder.levels.rng = np.random.default_rng(stream)

    def plot(self, actions: Any = None) -> Any:
        """A matplotlib figure of each dimension's levels, over a histogram of recorded actions."""
        recorded = None if actions is None else RecordedActions(actions)
        return plot_levels(list(self._coders.values()), recorded)

    def extra_repr(self) -> str:
        counts = [coder.levels.counts.tolist() for coder in self._coders.values()]
        options = {**self._options, "num_intervals": counts[0] if len(counts) == 1 else counts}
        options["sampler"] = self._sampler_name
        return ", ".join(f"{name}={value!r}" for name, value in options.items())

    def _renamed(self, index: Any) -> Any:
        """Indices under the keys that the agent sees."""
        return index if self._renaming is None else _rename(*self._renaming, index)

    def _encoder(self, method: Callable[[Coder], Any]) -> Callable[[Any], Any]:
        return partial(_in_turn, (self._plan(method), self._renamed))

    def _plan(self, method: Callable[[Coder], Any]) -> Callable[[Any], Any]:
        def of_leaf(path: _tree.Path, _: Spec) -> Any:
            return method(self._coders[path]) if path in self._coders else _tree.unchanged

        return _tree.plan(_tree.build(of_leaf, self._inner))

    def _decoder(self, method: Callable[[Coder], Any]) -> Callable[[Any], Any]:
        if self._renaming is None:
            return self._plan(method)
        parent, old, new = self._renaming
        keys = _tree.nesting_check(self.spec)
        return partial(_in_turn, (keys, partial(_rename, parent, new, old), self._plan(method)))

    def _plan_renaming(self, new: Any) -> tuple[_tree.Path, Any, Any]:
        path, *others = self._coders
        parent = _tree.get(self._inner, path[:-1])
        if others or not isinstance(parent, Composite):
            raise ValueError(
                f"out_action_key={new!r} renames one Box inside a Dict. Pick it with action_key."
            )
        if isinstance(new, (tuple, list)) and new and tuple(new[:-1]) == path[:-1]:
            new = new[-1]
        elif isinstance(new, str) and path[:-1]:
            new = new.removeprefix(_tree.text(path[:-1]) + "/")
        if isinstance(new, (tuple, list)) or (new != path[-1] and new in parent._members):
            raise ValueError(f"out_action_key must be a new key beside {path[-1]!r}, got {new!r}.")
        return path[:-1], path[-1], new


def _boxes(spec: Spec, action_key: Any) -> list[tuple[_tree.Path, Numeric]]:
    path = () if action_key is None else _tree.resolve(spec, action_key)
    target = _tree.get(spec, path)
    boxes = [
        (path + rest, leaf) for rest, leaf in _tree.leaves(target) if isinstance(leaf, Numeric)
    ]
    if not boxes:
        with _tree.at(path):
            raise TypeError(f"There is no Box to discretize in {target!r}. Use it as it is.")
    return boxes


def _rename_key(old: Any, new: Any, branch: Any) -> dict[Any, Any]:
    return {new if key == old else key: member for key, member in branch.items()}


def _rename(parent: _tree.Path, old: Any, new: Any, value: Any) -> Any:
    return _tree.replace(value, parent, partial(_rename_key, old, new))


def _in_turn(steps: tuple[Callable[[Any], Any], ...], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value
