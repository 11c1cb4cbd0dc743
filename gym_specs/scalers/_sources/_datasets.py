"""Batches from datasets, episodes and buffers, without importing their libraries."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from reprlib import repr as brief
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import Space
from torch import Tensor

from gym_specs import _tree
from gym_specs._arrays import FLOAT64, Shape, as_numbers
from gym_specs._tree import Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import is_sb3
from gym_specs.pipeline import idle_key, idle_rows
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric, leaf_shapes

if TYPE_CHECKING:
    from gym_specs.scalers._base import ObservationScaler

FIELDS = ("observations", "actions", "rewards")
_STEPS_PER_BATCH = 64
_TRANSITIONS_PER_BATCH = 1024


class Fingerprint(NamedTuple):
    """Identifies a space by the shape of each leaf, and a checksum of its bounds."""

    shapes: dict[_tree.Path, Shape]
    bounds: dict[_tree.Path, int]

    @classmethod
    def of(cls, spec: Spec) -> Fingerprint:
        bounds = {
            path: zlib.crc32(leaf._low.tobytes() + leaf._high.tobytes())
            for path, leaf in _tree.leaves(spec)
            if isinstance(leaf, Numeric)
        }
        return cls(leaf_shapes(spec), bounds)

    @classmethod
    def if_distinctive(cls, spec: Spec) -> Fingerprint | None:
        """None for a spec without a Box, since a Sequence has the fingerprint of a Discrete."""
        fingerprint = cls.of(spec)
        return fingerprint if fingerprint.bounds else None


def check_field(field: str, known: Sequence[str] = FIELDS) -> None:
    if field not in known:
        raise ValueError(f"field must be one of {list(known)}, got {brief(field)}.")


def batches(scaler: ObservationScaler, data: Any, field: str) -> Iterator[Value]:
    """The batches of one field in anything that ``fit`` takes."""
    check_field(field)
    check_spaces(scaler, data, field)
    if hasattr(data, "iterate_episodes"):  # A Minari dataset.
        data = data.iterate_episodes()
    elif hasattr(data, "episodes"):  # A d3rlpy replay buffer.
        data = data.episodes
    elif is_sb3(data, "ReplayBuffer") and hasattr(data, "transitions"):  # Our own buffer.
        yield from _held_transitions(data, field)
        return
    elif hasattr(data, "obs_shape") and hasattr(data, "pos"):
        yield _filled_part(data, field)
        return
    elif _is_batch(scaler, data):
        yield _column(scaler, data, field)
        return
    elif _is_episode(data):
        data = [data]
    if not isinstance(data, Iterable) or isinstance(data, (str, bytes)):
        raise TypeError(f"Expected a batch, batches, episodes or a buffer, got {brief(data)}.")
    for position, item in enumerate(data):
        if _is_episode(item):
            if position == 0:
                _check_episode(scaler, item, field)
            yield getattr(item, field)
        else:
            batch = _column(scaler, item, field)
            _refuse_one_observation(scaler, batch, is_listed=isinstance(data, Sequence))
            yield batch


def _is_episode(item: Value) -> bool:
    return hasattr(item, "observations")


def _is_batch(scaler: ObservationScaler, data: Any) -> bool:
    if hasattr(data, "shape") or _tree.members(data) is not None:
        return True
    # Values whose size varies cannot be stacked, so a list of them is one batch.
    has_elements = _tree.members(scaler) is None and scaler._named_scalers() is not None
    return has_elements and isinstance(data, list) and not any(map(_is_episode, data))


def _column(scaler: ObservationScaler, batch: Value, field: str) -> Value:
    """A dict of columns, as D4RL gives, holds the batch under the name of the field."""
    if not isinstance(batch, Mapping) or field not in batch:
        return batch
    members = _tree.members(scaler)
    is_own_nesting = isinstance(members, Mapping) and members.keys() <= batch.keys()
    if is_own_nesting:
        return batch
    if field == "observations" and "actions" in batch:
        _check_columns(scaler, batch["observations"], batch["actions"])
    return batch[field]


def _refuse_one_observation(scaler: ObservationScaler, batch: Value, is_listed: bool) -> None:
    """One of many batches must not be a single observation, whose first axis is no batch axis."""
    scalers = dict(_tree.leaves(scaler))
    # Fitting will name a key that is missing.
    parts = {path: _tree.get(batch, path) for path in scalers if _tree.find(batch, path) == path}
    fitted = [path for path, leaf in scalers.items() if leaf._is_fitted]
    is_flat = bool(fitted) and all(path in parts and _is_flat(parts[path]) for path in fitted)
    lengths = {
        np.shape(part)[:1]
        for path, part in parts.items()
        if isinstance(part, (np.ndarray, np.generic, Tensor, int, float))
        or (path in fitted and isinstance(part, list))
    }
    if (is_listed and is_flat) or len(lengths) > 1:
        raise ValueError(
            f"Expected many batches, but {brief(batch)} looks like one observation. "
            "Join observations with np.stack, and 1-D batches with np.concatenate."
        )


def _is_flat(part: Value) -> bool:
    return _tree.members(part) is None and as_numbers(part).ndim < 2


def check_spaces(scaler: ObservationScaler, source: object, field: str) -> None:
    """Refuse to fit a scaler that was made for a source's actions on its observations."""
    if field != "observations" or scaler._made_for is None:
        return
    observations = getattr(source, "observation_space", None)
    actions = getattr(source, "action_space", None)
    if isinstance(observations, Space) and isinstance(actions, Space):
        observed, acted = (
            Fingerprint.of(from_space(observations)),
            Fingerprint.of(from_space(actions)),
        )
        _refuse_if_for_actions(scaler._made_for, observed, acted)


def _check_episode(scaler: ObservationScaler, episode: Any, field: str) -> None:
    if field == "observations" and hasattr(episode, "actions"):
        _check_columns(scaler, episode.observations, episode.actions)


def _check_columns(scaler: ObservationScaler, observations: Value, actions: Value) -> None:
    """As :func:`check_spaces`, for data that has shapes and no spaces."""
    if scaler._made_for is not None:
        observed, acted = _row_shapes(observations), _row_shapes(actions)
        _refuse_if_for_actions(scaler._made_for.shapes, observed, acted)


def _row_shapes(batch: Value) -> dict[_tree.Path, Shape]:
    return {path: _shape(part)[1:] for path, part in _tree.leaves(batch)}


def _shape(part: Value) -> Shape:
    """The shape of an array, or of nested lists as their first items give it."""
    if isinstance(part, list) and part:
        return (len(part), *_shape(part[0]))
    return tuple(getattr(part, "shape", ()))


def _refuse_if_for_actions(made_for: object, observed: object, acted: object) -> None:
    if made_for == acted and made_for != observed:
        raise ValueError(
            "This scaler was made for the action space, and would be fitted on the observations. "
            'Pass field="actions".'
        )


def _filled_part(buffer: Any, field: str) -> Value:
    """One field of an SB3 buffer, with its axes of steps and of environments joined."""
    count = (buffer.buffer_size if buffer.full else buffer.pos) * buffer.n_envs
    shapes = {"observations": buffer.obs_shape, "actions": buffer.action_space.shape, "rewards": ()}

    def rows(path: _tree.Path, stored: np.ndarray) -> np.ndarray:
        return stored.reshape(-1, *_tree.get(shapes[field], path))[:count]

    filled = _tree.build(rows, getattr(buffer, field))
    if (key := idle_key(from_space(buffer.observation_space))) is not None:
        are_real = ~idle_rows(buffer.observations[key].reshape(-1, *buffer.obs_shape[key])[:count])
        filled = _tree.build(lambda _, leaf: leaf[are_real], filled)
    if field == "actions" and hasattr(buffer, "optimize_memory_usage"):  # A replay buffer.
        return _in_own_units(filled, from_space(buffer.action_space))
    return filled


def _held_transitions(buffer: Any, field: str) -> Iterator[Value]:
    """One field of a SpecReplayBuffer. All its observations at once may not fit in memory."""
    columns = (getattr(batch, field) for batch in buffer.transitions(_TRANSITIONS_PER_BATCH))
    if field != "actions":
        yield from columns
    elif buffer.count:
        actions, space = np.concatenate(list(columns)), buffer.action_space
        yield _in_own_units(actions.reshape(-1, *space.shape), from_space(space))


def _in_own_units(actions: np.ndarray, spec: Spec) -> np.ndarray:
    """SB3 stores a Box's actions rescaled to [-1, 1]. Others than those were added by hand."""
    if not isinstance(spec, Numeric) or spec._unbounded_dimensions() or (abs(actions) > 1).any():
        return actions
    low, high = spec._low.astype(FLOAT64), spec._high.astype(FLOAT64)
    return ((high + low) / 2 + (high - low) / 2 * actions).astype(actions.dtype)


def with_bar(items: Iterable[Any], data: Any) -> Iterable[Any]:
    from rich.progress import track  # Imported late, since it is slow to load.

    is_many = isinstance(data, list) or hasattr(data, "iterate_episodes")
    return track(items, "Fitting", total=len(data) if is_many else None)


def stacked(scaler: ObservationScaler, values: Iterator[Value]) -> Iterator[Value]:
    """Single values as batches, of the leaves that a scaler fits."""
    while some := list(itertools.islice(values, _STEPS_PER_BATCH)):
        yield scaler._batch_of(some)


def picked(
    scaler: ObservationScaler, episodes: Iterable[Any], picker: Callable[..., Any], field: str
) -> Iterator[Value]:
    """Batches of one field of every transition that a d3rlpy picker takes."""
    check_field(field)

    def values() -> Iterator[Value]:
        for position, episode in enumerate(episodes):
            if position == 0:
                _check_episode(scaler, episode, field)
            for step in range(episode.transition_count):
                yield getattr(picker(episode, step), field.removesuffix("s"))

    return stacked(scaler, values())
