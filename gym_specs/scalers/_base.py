"""What every scaler can do: transform, fit, combine and save."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import nn

from gym_specs import _config, _tree
from gym_specs._arrays import as_array, as_tensor, refuse_masked
from gym_specs._tree import Function, Value
from gym_specs.convert._internal import AnyEnv
from gym_specs.scalers import _subclasses
from gym_specs.scalers._formats import _scaler_file
from gym_specs.scalers._sources import _datasets, _environments
from gym_specs.scalers._statistics._state import State, totals_of_processes
from gym_specs.scalers._statistics._store import LOCK, change
from gym_specs.scalers._statistics._summaries import Moments, Summary, combine
from gym_specs.specs._internal import CPU, SCALED

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from gym_specs.scalers._kinds._fitted import FittedScaler

S = TypeVar("S", bound="ObservationScaler")
Summaries = dict[_tree.Path, Summary | None]
# Called with the path of a leaf scaler, that scaler, and a batch of its values.
Visitor = Callable[[_tree.Path, "ObservationScaler", Value], None]

#: The registered classes, by their types.
TYPES: dict[str, type[ObservationScaler]] = {}


class ObservationScaler(nn.Module):
    """The base of all scalers. Calling one transforms.

    Methods that change statistics work in place and return the scaler. If they fail, every
    statistic is as it was. A copy, shallow or deep, has statistics of its own.

    A subclass overrides :meth:`get_type`, :meth:`transform` and :meth:`reverse_transform`, and
    keeps each argument of its constructor in an attribute of the same name. The NumPy methods
    follow from those.
    """

    # Whether the scaler has statistics that fitting sets.
    _is_fitted = False
    # What scaler_for knew of the space, to tell actions from observations in a dataset.
    _made_for: _datasets.Fingerprint | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """If a subclass overrides only a torch method, make the NumPy method call that."""
        super().__init_subclass__(**options)
        for name in ("transform", "reverse_transform"):
            numpy_name = name + "_numpy"
            nearest = next(base for base in cls.__mro__ if {name, numpy_name} & vars(base).keys())
            if numpy_name not in vars(nearest):
                setattr(cls, numpy_name, getattr(ObservationScaler, numpy_name))

    @staticmethod
    def get_type() -> str:
        """The name of this kind of scaler in files and configuration."""
        raise NotImplementedError("A scaler must override get_type() to give its name.")

    @property
    def built(self) -> bool:
        """Whether it has all the statistics that it needs."""
        return True

    def transform(self, x: Value) -> Value:
        """Scale tensors, on their device.

        :param x: an observation, or a batch with any leading axes.
        :returns: float32 tensors in the same nesting.
        :raises ValueError: if the scaler is not built, or a key or a shape does not fit.
        """
        raise NotImplementedError(f"{type(self).__name__} must override transform().")

    def reverse_transform(self, x: Value) -> Value:
        """Undo :meth:`transform`, up to rounding and clipping.

        :param x: scaled tensors, with any leading axes.
        :returns: tensors in the units of the data.
        :raises ValueError: as :meth:`transform` does.
        """
        raise NotImplementedError(f"{type(self).__name__} must override reverse_transform().")

    def transform_numpy(self, x: Value) -> Value:
        """As :meth:`transform`, for arrays."""
        return self._through_torch(self.transform, x)

    def reverse_transform_numpy(self, x: Value) -> Value:
        """As :meth:`reverse_transform`, for arrays."""
        return self._through_torch(self.reverse_transform, x)

    def forward(self, x: Value) -> Value:
        """The same as :meth:`transform`."""
        return self.transform(x)

    def fit(self: S, data: Any, *, field: str = "observations", progress: bool = False) -> S:
        """Set the statistics afresh, in one pass, and fix them.

        :param data: one batch (an array or a tensor with one leading axis, or dicts and tuples of
            them), a list or an iterator of batches or of episodes, a Minari dataset, or a replay
            buffer of SB3 or d3rlpy.
        :param field: what to read of episodes, datasets and buffers: "observations", "actions"
            or "rewards".
        :param progress: show a progress bar.
        :returns: the scaler.
        :raises ValueError: if there is no data, or it is not finite, or its shapes or keys differ.
        :raises TypeError: if ``data`` is none of the above.
        """
        batches = _datasets.batches(self, data, field)
        return self._fit(_datasets.with_bar(batches, data) if progress else batches, {})

    def partial_fit(self: S, batch: Value) -> S:
        """Add one batch to the statistics.

        :param batch: values along one leading axis, in the scaler's nesting.
        :returns: the scaler.
        :raises ValueError: if the batch is not finite, or its shapes or keys do not fit, or if a
            mean was given without a count.
        """
        return self._change(State.with_addition, self._summarize([batch], self._fitted()))

    def merge(self: S, other: ObservationScaler) -> S:
        """Add the data that another scaler has seen.

        :param other: a scaler of the same kind and nesting. It is not changed.
        :returns: the scaler.
        :raises TypeError: if the kinds differ.
        :raises ValueError: if shapes or shared axes differ, or a mean came without a count.
        """
        if not isinstance(other, ObservationScaler) or _kinds(self) != _kinds(other):
            raise TypeError(f"Only scalers of one kind merge, got {self!r} and {other!r}.")
        with LOCK:
            states = {path: leaf._state for path, leaf in other._fitted().items()}
        return self._change(_merged, states)

    def sync(self: S, group: ProcessGroup | None = None) -> S:
        """Merge across processes. Every process in the group must call this.

        Repeated calls count no sample twice, nor do equal statistics from ``fit`` or a file.

        :param group: a ``torch.distributed`` process group; by default all processes.
        :returns: the scaler.
        :raises RuntimeError: if there are several processes and no group was initialized.
        :raises ValueError: if the processes' scalers differ in keys or shapes.
        """
        with LOCK:  # What another thread added in between would be lost.
            states = {path: leaf._state for path, leaf in self._fitted().items()}
            return self._change(State.synced, totals_of_processes(states, group))

    def freeze(self: S) -> S:
        """Stop learning online. Calls to ``fit`` and ``partial_fit`` still work.

        :returns: the scaler.
        """
        return self._change(State.with_frozen, dict.fromkeys(self._fitted(), True))

    def fit_with_env(
        self: S, env: AnyEnv, *, steps: int = 10_000, seed: int = 0, field: str = "observations"
    ) -> S:
        """Take min-max bounds from the space, and other statistics from seeded random steps.

        :param env: an environment, or a vector environment of Gymnasium or SB3. If it is scaled by
            this very scaler, the values before that scaling count.
        :param steps: the number of random steps.
        :param seed: seeds the environment and the actions.
        :param field: "observations", or "actions" for samples of the action space.
        :returns: the scaler.
        :raises ValueError: if a min-max leaf is unbounded, or an observation is not finite.
        """
        steps = _config.integer("steps", steps, 1)
        source = _environments.source_of(self, env, field)
        known: Summaries = {}
        for path, leaf in self._fitted().items():
            spec = source.spec_at(path)
            with _tree.at(path):
                if (bounds := leaf._settings.summary_of_bounds(spec)) is not None:
                    known[path] = bounds
        if any(source.spec_at(path).meta.get(SCALED) for path in self._fitted()):
            _config.warn(
                "These observations are already scaled, and the statistics will describe them so. "
                "Fit with the environment inside ScaleObservation."
            )
        needs_steps = len(known) < len(self._fitted())
        return self._fit(source.batches(steps, seed) if needs_steps else (), known)

    def fit_with_transition_picker(
        self: S,
        episodes: Iterable[Any],
        transition_picker: Callable[..., Any],
        *,
        field: str = "observations",
    ) -> S:
        """Fit on each transition that a d3rlpy picker takes.

        :param episodes: d3rlpy episodes.
        :param transition_picker: gives a transition for an episode and a step.
        :param field: "observations", "actions" or "rewards".
        :returns: the scaler.
        :raises ValueError: as :meth:`fit` does.
        """
        return self._fit(_datasets.picked(self, episodes, transition_picker, field), {})

    def fit_with_trajectory_slicer(
        self: S,
        episodes: Iterable[Any],
        trajectory_slicer: Callable[..., Any],
        *,
        field: str = "observations",
    ) -> S:
        """Fit on each whole episode, as a d3rlpy slicer gives it.

        :param episodes: d3rlpy episodes.
        :param trajectory_slicer: gives a trajectory for an episode, its last step and a size.
        :param field: "observations", "actions" or "rewards".
        :returns: the scaler.
        :raises ValueError: as :meth:`fit` does.
        """
        whole = (trajectory_slicer(e, e.size() - 1, e.size()) for e in episodes)
        return self.fit(whole, field=field)

    def to_config(self) -> dict[str, Any]:
        """The scaler as plain data.

        :returns: JSON data from which :func:`scaler_from_config` makes an equal scaler.
        :raises TypeError: if an argument of a subclass has no JSON form.
        """
        params = _subclasses.with_own_arguments(self, _config.plain(self._params()))
        return {"type": self.get_type(), "params": params}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file, atomically, for :func:`load_scaler`.

        :param path: the file. ``~`` stands for the home folder, and missing folders are made.
        :raises TypeError: for a subclass that would not come back as it is.
        :raises OSError: if it cannot be written. An earlier file is then as it was.
        """
        require_whole_config(self)
        _scaler_file.write(path, self.to_config())

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """As torch's, but a state that is refused in any part changes nothing."""
        with LOCK:
            leaves = self._fitted().items()
            states = {path: leaf._statistics_in_use().last_valid() for path, leaf in leaves}
            tensors = copy.deepcopy(self.state_dict())
            try:
                return super().load_state_dict(state_dict, strict, assign)
            except Exception:
                super().load_state_dict(tensors, strict=False)
                self._change(State.replaced, states)
                raise

    def __copy__(self: S) -> S:
        return copy.deepcopy(self)

    # What a scaler with parts overrides.

    def _named_scalers(self) -> Mapping[Hashable, ObservationScaler] | None:
        """The scalers inside this one, named as the parts of its spec are. None for a leaf."""
        return None

    def _visit_rows(self, visit: Visitor, batch: Value, path: _tree.Path = ()) -> None:
        """Hand each leaf scaler its share of a batch."""
        visit(path, self, batch)

    def _batch_of(self, values: Sequence[Value]) -> Value:
        """Single values as one batch. Only a leaf with statistics needs its own."""
        if not self._is_fitted:
            return None
        refuse_masked(values)
        return as_array([as_array(value) for value in values])

    def _on_rows(self, method: str, batch: Value) -> Value:
        """One of the four transforms of a batch in Gymnasium's form."""
        return getattr(self, method)(batch)

    def _through_torch(self, function: Function, x: Value) -> Value:
        return as_array(function(as_tensor(x).to(self._own_device())))

    def _own_device(self) -> torch.device:
        tensors = itertools.chain(self.parameters(), self.buffers())
        return next((tensor.device for tensor in tensors if not tensor.is_meta), CPU)

    def _mark_constant(self) -> None:
        """For a private copy that never changes: a graph of it may hold plain constants."""
        for leaf in self._fitted().values():
            leaf._is_constant = True

    def _params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _subclasses.argument_names(type(self))}

    # The steps of fitting.

    def _fitted(self) -> dict[_tree.Path, FittedScaler]:
        return {path: leaf for path, leaf in leaf_scalers(self).items() if leaf._is_fitted}

    def _summarize(
        self, batches: Iterable[Value], leaves: Mapping[_tree.Path, FittedScaler]
    ) -> Summaries:
        settings = {path: leaf._settings for path, leaf in leaves.items()}
        totals: Summaries = dict.fromkeys(leaves)

        def add(path: _tree.Path, _: ObservationScaler, rows: Value) -> None:
            if path in leaves:
                totals[path] = combine(totals[path], settings[path].summarize(rows))

        for batch in batches:
            self._visit_rows(add, batch)
        return totals

    def _fit(self: S, batches: Iterable[Value], known: Summaries) -> S:
        unknown = {path: leaf for path, leaf in self._fitted().items() if path not in known}
        totals = {**self._summarize(batches, unknown), **known}
        for path, leaf in leaf_scalers(self).items():
            with _tree.at(path):
                if leaf._is_fitted and totals[path] is None:
                    raise ValueError("There is no data to fit on. Give at least one observation.")
                if not leaf._is_fitted and not leaf.built:
                    raise TypeError(f"{type(leaf).__name__} learns in its own way. Fit it first.")
        return self._change(State.refitted, totals)

    def _change(
        self: S, step: Callable[[State, Any], State], given: Mapping[_tree.Path, object]
    ) -> S:
        """Make ``step(state, given[path])`` the state of each leaf that ``given`` names."""
        leaves = self._fitted()
        change(
            (path, leaves[path]._statistics_in_use(), step, value) for path, value in given.items()
        )
        return self


def leaf_scalers(scaler: ObservationScaler, path: _tree.Path = ()) -> dict[_tree.Path, Any]:
    """The scalers without parts, at any depth, by a path such as ``("jobs", "element", 0)``."""
    _tree.check_depth(len(path))
    parts = scaler._named_scalers()
    if parts is None:
        return {path: scaler}
    leaves: dict[_tree.Path, Any] = {}
    for name, part in parts.items():
        leaves |= leaf_scalers(part, (*path, name))
    return leaves


def config_problem(scaler: ObservationScaler) -> str | None:
    """Why a scaler made from this one's config would give other results, if it would."""
    names = {"get_type", "forward", "transform", "reverse_transform"}
    names |= {"transform_numpy", "reverse_transform_numpy"}
    nearest = next(base for base in type(scaler).__mro__ if names & vars(base).keys())
    if "get_type" not in vars(nearest):
        return (
            f"{type(scaler).__name__} would come back as a plain {scaler.get_type()!r} scaler, "
            "without its own transform. Override get_type(), and register the class."
        )
    registered = TYPES.get(scaler.get_type(), nearest)
    if nearest.__module__.startswith("gym_specs.") and registered is not nearest:
        return (
            f"{nearest.__name__} would come back as your {registered.__name__}, which has taken "
            f"the type {scaler.get_type()!r}. Give that class another."
        )
    parts = scaler._named_scalers() or {}
    problem = next(filter(None, map(config_problem, parts.values())), None)
    return problem or _subclasses.what_is_lost(scaler)


def require_whole_config(scaler: ObservationScaler) -> None:
    """Refuse to store a scaler as a config from which another one would come back."""
    if problem := config_problem(scaler):
        raise TypeError(problem)


def as_recorded(scaler: ObservationScaler) -> ObservationScaler | dict[str, Any]:
    """For ``env.spec``: the config, or else the scaler itself, which ``to_json`` refuses."""
    return scaler if config_problem(scaler) else scaler.to_config()


def _kinds(scaler: ObservationScaler) -> dict[_tree.Path, str]:
    return {path: type(leaf).__name__ for path, leaf in leaf_scalers(scaler).items()}


def _merged(state: State, other: State) -> State:
    if state.settings.shared_axes != other.settings.shared_axes:
        raise ValueError(
            f"Scalers with shared_axes={state.settings.shared_axes} and "
            f"{other.settings.shared_axes} do not merge. Give both the same."
        )
    if state.settings.is_logarithmic != other.settings.is_logarithmic:
        raise ValueError("Only one of these scalers takes logarithms. Give both the same symlog=.")
    if isinstance(other.summary, Moments) and not other.summary.count:
        raise ValueError("Statistics that came without count= have no weight in a merge.")
    return state.with_addition(other.summary)
