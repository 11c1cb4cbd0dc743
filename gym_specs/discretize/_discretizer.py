"""The discretizer of a whole action space."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from gym_specs import _config, _tree
from gym_specs._tree import Function, Key, Value
from gym_specs.convert import to_space
from gym_specs.convert._internal import as_actions
from gym_specs.discretize import _registry
from gym_specs.discretize._coder import Coder
from gym_specs.discretize._data_samplers import RecordedActions
from gym_specs.discretize._levels import FlatBox, RandomGrid
from gym_specs.discretize._plot import plot_levels
from gym_specs.discretize._registry import SamplerLike
from gym_specs.discretize._samplers import Intervals
from gym_specs.specs import Composite, Spec
from gym_specs.specs._internal import Numeric, SpaceLike, map_leaves

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The path of a Dict, a key in it, and what the agent calls that key.
Renaming = tuple[_tree.Path, Key, Key]


class ActionDiscretizer(nn.Module):
    """Maps indices to the actions of a space or a spec, and back. Calling it decodes.

    ``encode(decode(index))`` is ``index``, unless levels repeat.

    :param space_or_spec: the actions. Leaves that are no Box pass through.
    :param num_intervals: levels per dimension: an int, or one for each. By default 11, all the
        integers of a smaller integer Box, or what the sampler fixes.
    :param multidiscrete: one index per dimension, in place of one row-major index for all.
    :param sampler: where the levels lie: a name, a function, a :class:`Sampler`, a
        :class:`SamplingStrategy`, ``"module:name"`` or ``{"type": ..., "params": {...}}``.
    :param categorical: False gives the indices in one-hot form.
    :param action_key: the key or path of the one Box to discretize. By default every Box is.
    :param out_action_key: the key under which the agent sees that Box.
    :param bins: Gymnasium's name for ``num_intervals``.
    :raises TypeError: if there is no Box.
    :raises KeyError: for an unknown ``action_key``.
    :raises ValueError: if the sampler needs bounds that a Box lacks, a level lies outside its Box,
        or there are too many levels or flat actions.

    >>> discretizer = ActionDiscretizer(Bounded(-2, 2, (1,)), 5, sampler="linspace")
    >>> discretizer.decode([0, 3])
    array([[-2.],
           [ 1.]], dtype=float32)
    >>> discretizer.encode(torch.tensor([0.9]))
    tensor(3)
    """

    def __init__(
        self,
        space_or_spec: SpaceLike,
        num_intervals: Intervals = None,
        multidiscrete: bool = False,
        *,
        sampler: SamplerLike = "median",
        categorical: bool = True,
        action_key: Key = None,
        out_action_key: Key = None,
        bins: Intervals = None,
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

        self._renaming: Renaming | None = None
        if out_action_key is not None:
            self._renaming = self._checked_renaming(out_action_key)
        #: What the agent chooses from, as a spec.
        self.spec = self._spec_of_indices()
        #: The same as a space.
        self.space = to_space(self.spec)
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

    def decode(self, index: Value) -> Value:
        """Turn indices into actions.

        :param index: a member of ``spec``, with any leading axes.
        :returns: the actions in their Box's dtype: arrays, or for tensors, tensors on their device.
        :raises ValueError: for a wrong key or shape, or an index out of range.
        :raises TypeError: for a bool, or anything else that is no index.
        """
        return self._decode(index)

    def forward(self, index: Value) -> Value:
        """The same as :meth:`decode`."""
        return self.decode(index)

    def encode(self, action: Value) -> Value:
        """Turn actions into indices.

        :param action: actions with any leading axes. They may lie outside their Box.
        :returns: the indices of the nearest levels; for "random", of the intervals that hold them.
        :raises ValueError: for a wrong key or shape, NaN or an infinity.
        """
        return self._renamed(self._encode(action))

    def seed(self, seed: int) -> None:
        """Seed the "random" sampler's draws for arrays. Tensors use torch's global generator.

        :param seed: a whole number from 0 up. The draws differ from an environment's with that
            seed.
        """
        for position, coder in enumerate(self._coders.values()):
            if isinstance(coder.levels, RandomGrid):
                # Use a child stream, since the environment gets the same seed.
                stream = np.random.SeedSequence(seed, spawn_key=(position,))
                coder.levels.rng = np.random.default_rng(stream)

    def plot(self, actions: Value = None) -> Figure:
        """Draw the levels of each dimension.

        :param actions: recorded actions to draw as a histogram behind them, in any form that
            :class:`QuantileSampler` takes.
        :returns: a matplotlib figure.
        :raises ImportError: without the extra ``plot``.
        :raises ValueError: past 64 dimensions, or if the actions do not fit the space.
        """
        recorded = None if actions is None else RecordedActions(actions)
        return plot_levels(list(self._coders.values()), recorded)

    def extra_repr(self) -> str:
        counts = [coder.levels.counts.tolist() for coder in self._coders.values()]
        options = {**self._options, "num_intervals": counts[0] if len(counts) == 1 else counts}
        options["sampler"] = self._sampler_name
        return ", ".join(f"{name}={value!r}" for name, value in options.items())

    def _spec_of_indices(self) -> Spec:
        """The inner spec with indices in place of the Boxes, under the keys that the agent sees."""

        def of_leaf(path: _tree.Path, leaf: Spec) -> Spec:
            return self._coders[path].spec if path in self._coders else leaf

        spec = map_leaves(of_leaf, self._inner)
        for path in self._coders:
            for depth in range(len(path)):  # An index lacks the batch axes of its Box.
                _tree.get(spec, path[:depth])._drop_batch_axes()
        if self._renaming is not None:
            parent, old, new = self._renaming
            _tree.get(spec, parent)._rename(old, new)
        return spec

    def _renamed(self, index: Value) -> Value:
        """Indices under the keys that the agent sees."""
        return index if self._renaming is None else _rename(*self._renaming, index)

    def _encoder(self, method: Callable[[Coder], Function]) -> Function:
        """A function of nested actions that applies ``method(coder)`` to each Box."""
        return partial(_in_turn, (self._plan(method), self._renamed))

    def _plan(self, method: Callable[[Coder], Function]) -> Function:
        def of_leaf(path: _tree.Path, _: Spec) -> Function:
            return method(self._coders[path]) if path in self._coders else _tree.unchanged

        return _tree.plan(_tree.build(of_leaf, self._inner))

    def _decoder(self, method: Callable[[Coder], Function]) -> Function:
        """A function of the agent's nested indices that applies ``method(coder)`` to each Box's."""
        if self._renaming is None:
            return self._plan(method)
        parent, old, new = self._renaming
        check_keys = _tree.nesting_check(self.spec)
        rename_back = partial(_rename, parent, new, old)
        return partial(_in_turn, (check_keys, rename_back, self._plan(method)))

    def _checked_renaming(self, new: Key) -> Renaming:
        """Check ``out_action_key``, and return which key it renames."""
        path, *others = self._coders
        parent = _tree.get(self._inner, path[:-1])
        if others or not isinstance(parent, Composite):
            raise ValueError(
                f"out_action_key={new!r} renames one Box inside a Dict. Pick it with action_key."
            )
        # The new key may be given as a whole path, or as the text of one.
        if isinstance(new, (tuple, list)) and new and tuple(new[:-1]) == path[:-1]:
            new = new[-1]
        elif isinstance(new, str) and path[:-1]:
            new = new.removeprefix(_tree.text(path[:-1]) + "/")
        if isinstance(new, (tuple, list)) or (new != path[-1] and new in parent._members):
            raise ValueError(f"out_action_key must be a new key beside {path[-1]!r}, got {new!r}.")
        return path[:-1], path[-1], new


def _boxes(spec: Spec, action_key: Key) -> list[tuple[_tree.Path, Numeric]]:
    """The Boxes at or below ``action_key``, with their paths."""
    path = () if action_key is None else _tree.resolve(spec, action_key)
    target = _tree.get(spec, path)
    boxes = [
        (path + rest, leaf) for rest, leaf in _tree.leaves(target) if isinstance(leaf, Numeric)
    ]
    if not boxes:
        with _tree.at(path):
            raise TypeError(f"There is no Box to discretize in {target!r}. Use it as it is.")
    return boxes


def _rename_key(old: Key, new: Key, branch: Mapping[Key, Value]) -> dict[Key, Value]:
    return {new if key == old else key: member for key, member in branch.items()}


def _rename(parent: _tree.Path, old: Key, new: Key, value: Value) -> Value:
    return _tree.replace(value, parent, partial(_rename_key, old, new))


def _in_turn(steps: tuple[Function, ...], value: Value) -> Value:
    """Apply functions one after the other. Unlike a closure, a partial of this pickles."""
    for step in steps:
        value = step(value)
    return value
