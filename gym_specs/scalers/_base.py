"""What every scaler can do: transform, fit, combine and save."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from torch import nn

from gym_specs import _config, _tree
from gym_specs._arrays import as_array, as_tensor
from gym_specs.convert import observation_spec
from gym_specs.scalers import _distributed, _files, _sources
from gym_specs.scalers._statistics import Summary, combine

if TYPE_CHECKING:
    from gym_specs.scalers._fitted import FittedScaler

S = TypeVar("S", bound="ObservationScaler")
Summaries = dict[_tree.Path, Summary | None]


class ObservationScaler(nn.Module):
    """The base of all scalers. Calling one transforms.

    Methods that change statistics work in place and return the scaler. If they fail, every
    statistic is as it was.

    A subclass overrides :meth:`get_type`, :meth:`transform` and :meth:`reverse_transform`, and
    keeps each argument of its constructor in an attribute of the same name.
    """

    # Whether the scaler has statistics that fitting sets.
    _is_fitted = False

    @staticmethod
    def get_type() -> str:
        """The name of this kind of scaler in files and configuration."""
        raise NotImplementedError("A scaler must override get_type() to give its name.")

    @property
    def built(self) -> bool:
        """Whether it has all the statistics that it needs."""
        return True

    def transform(self, x: Any) -> Any:
        """Scale tensors with any leading axes, on their device."""
        raise NotImplementedError(f"{type(self).__name__} must override transform().")

    def reverse_transform(self, x: Any) -> Any:
        """Undo :meth:`transform`, up to rounding and clipping."""
        raise NotImplementedError(f"{type(self).__name__} must override reverse_transform().")

    def transform_numpy(self, x: Any) -> Any:
        """As :meth:`transform`, for arrays."""
        return as_array(self.transform(as_tensor(x)))

    def reverse_transform_numpy(self, x: Any) -> Any:
        """As :meth:`reverse_transform`, for arrays."""
        return as_array(self.reverse_transform(as_tensor(x)))

    def forward(self, x: Any) -> Any:
        """The same as :meth:`transform`."""
        return self.transform(x)

    def fit(self: S, data: Any, *, progress: bool = False) -> S:
        """Set the statistics afresh, in one pass, and fix them.

        ``data`` is one batch (an array or a tensor with one leading axis, or dicts and tuples of
        them), a list or an iterator of batches or of d3rlpy episodes, a Minari dataset, or a
        replay buffer of SB3 or d3rlpy.
        """
        batches = _sources.batches(data, list(self._fitted()))
        return self._fit(_sources.with_bar(batches, data) if progress else batches, {})

    def partial_fit(self: S, batch: Any) -> S:
        """Add one batch to the statistics."""
        return self._absorb(self._summarize([batch], self._fitted()))

    def merge(self: S, other: ObservationScaler) -> S:
        """Add the data that another scaler of the same kind has seen."""
        ours, theirs = (
            {path: type(leaf).__name__ for path, leaf in _tree.leaves(s)} for s in (self, other)
        )
        if ours != theirs:
            raise TypeError(f"Only scalers of one kind merge, got {self!r} and {other!r}.")
        additions: Summaries = {}
        for path, leaf in other._fitted().items():
            with _tree.at(path):
                additions[path] = leaf._mergeable()
        return self._absorb(additions)

    def sync(self: S, group: Any = None) -> S:
        """Merge across a ``torch.distributed`` group. Every process in it must call this.

        Repeated calls count no sample twice, nor do equal statistics from ``fit`` or a file.
        """
        leaves = self._fitted()
        totals = _distributed.totals({path: leaf._shares() for path, leaf in leaves.items()}, group)
        for path, leaf in leaves.items():
            leaf._start_from(totals[path])
        return self

    def freeze(self: S) -> S:
        """Stop learning online. Calls to ``fit`` and ``partial_fit`` still work."""
        for leaf in self._fitted().values():
            leaf._set_frozen(True)
        return self

    def fit_with_env(self: S, env: Any, *, steps: int = 10_000, seed: int = 0) -> S:
        """Take min-max bounds from the space, and other statistics from seeded random steps."""
        spec, known = observation_spec(env), {}
        for path, leaf in self._fitted().items():
            part = _tree.get(spec, _tree.resolve(spec, path))
            with _tree.at(path):
                known[path] = leaf._summary_of_bounds(part)
        known = {path: summary for path, summary in known.items() if summary is not None}
        steps = _config.integer("steps", steps, 1)
        needs_steps = len(known) < len(self._fitted())
        return self._fit(
            _sources.random_steps(self, env, steps, seed) if needs_steps else (), known
        )

    def fit_with_transition_picker(
        self: S, episodes: Iterable[Any], transition_picker: Callable[..., Any]
    ) -> S:
        """Fit on the observation of each transition that a d3rlpy picker takes."""
        return self._fit(_sources.picked(self, episodes, transition_picker), {})

    def fit_with_trajectory_slicer(
        self: S, episodes: Iterable[Any], trajectory_slicer: Callable[..., Any]
    ) -> S:
        """Fit on each whole episode, as a d3rlpy slicer gives it."""
        whole = (trajectory_slicer(e, e.size() - 1, e.size()).observations for e in episodes)
        return self._fit(whole, {})

    def to_config(self) -> dict[str, Any]:
        """JSON data from which :func:`scaler_from_config` makes an equal scaler."""
        return {"type": self.get_type(), "params": _config.plain(self._params())}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file, atomically, for :func:`load_scaler`."""
        _files.write(path, self.to_config())

    def _params(self) -> dict[str, Any]:
        parameters = inspect.signature(type(self)).parameters.values()
        named = (p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        return {name: getattr(self, name) for name in named}

    def _fitted(self) -> dict[_tree.Path, FittedScaler]:
        return {path: leaf for path, leaf in _tree.leaves(self) if leaf._is_fitted}

    def _summarize(
        self, batches: Iterable[Any], leaves: dict[_tree.Path, FittedScaler]
    ) -> Summaries:
        totals: Summaries = dict.fromkeys(leaves)

        def add(path: _tree.Path, batch: Any) -> None:
            if path in leaves:
                addition = _sources.summarize(leaves[path]._summary_type, batch)
                totals[path] = combine(totals[path], addition)

        add_all = _tree.plan(_tree.build(lambda path, _: partial(add, path), self), extra=True)
        for batch in batches:
            add_all(batch)
        return totals

    def _fit(self: S, batches: Iterable[Any], known: Summaries) -> S:
        leaves = self._fitted()
        unknown = {path: leaf for path, leaf in leaves.items() if path not in known}
        totals = {**self._summarize(batches, unknown), **known}
        for path, leaf in _tree.leaves(self):
            with _tree.at(path):
                if path in leaves and totals[path] is None:
                    raise ValueError("There is no data to fit on. Give at least one observation.")
                if path not in leaves and not leaf.built:
                    raise TypeError(f"{type(leaf).__name__} learns in its own way. Fit it first.")
                if path in leaves:
                    leaf._check_shape(totals[path])
        for path, leaf in leaves.items():
            leaf._restart(totals[path])
        return self

    def _absorb(self: S, additions: Summaries) -> S:
        leaves, updates = self._fitted(), []
        for path, addition in additions.items():
            if addition is not None:
                with _tree.at(path):
                    updates.append((leaves[path], leaves[path]._plus(addition)))
        for leaf, update in updates:
            leaf._update(*update)
        return self
