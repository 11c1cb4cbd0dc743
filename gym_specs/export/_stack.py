"""The one reader that turns a stack of wrappers into two pipelines."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from gym_specs import _tree, specs
from gym_specs._arrays import as_array
from gym_specs._tree import Value
from gym_specs.convert import action_spec, from_space, observation_spec, to_space
from gym_specs.convert._internal import (
    AnyEnv,
    as_single,
    before_normalizing,
    class_name,
    is_batch,
    layers,
    normalized_paths,
    single_action_space,
    single_observation_space,
)
from gym_specs.export._fit import (
    check_against_workers,
    check_same_spaces,
    is_normalized_image,
)
from gym_specs.export._layers import (
    BATCH,
    DUMMY,
    SUBPROCESSES,
    Layer,
    converting_class,
    is_vec_env,
    name_of,
)
from gym_specs.export._readers import reader_of
from gym_specs.export._readers._others import overwritten_space
from gym_specs.export._readers._reading import Reading, casts, dtype_of, stateless
from gym_specs.pipeline import CHANNELS_TO_FRONT, Chain, Leafwise, Pipeline, Regroup, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import leaf_shapes, looks_like_image

_IN_POLICY = "Scale inside the policy instead, with scaler= of sb3.policy_kwargs or nn.Encoder"


@dataclass(frozen=True)
class Stack:
    """All that lies between the bare environment and a model.

    :ivar observations: from the bare observation to the model's.
    :ivar actions: from the bare action to the model's, so that an agent decodes with it.
    :ivar readings: one for each wrapper that changes either, from the inside out.
    :ivar layers: where the agent starts, and then every wrapper, from the inside out.
    """

    observations: Pipeline
    actions: Pipeline
    readings: tuple[Reading, ...]
    layers: tuple[Layer, ...]


class StackReader:
    """Reads wrappers from the inside out, under the options of one export.

    None of them is changed or stepped.

    :param allows_blank: accept statistics that have seen nothing, as before any training.
    :param has_trained: refuse those that have seen only a reset, too.
    """

    def __init__(
        self,
        outside: type | None,
        ignore: Iterable[type],
        allows_blank: bool = False,
        has_trained: bool = False,
    ) -> None:
        self.ignore = tuple(ignore) if isinstance(ignore, Iterable) else (ignore,)
        self.outside: tuple[Any, ...] = () if outside is None else (outside,)
        for option, given in (("outside", self.outside), ("ignore", self.ignore)):
            if not all(isinstance(kind, type) for kind in given):
                raise TypeError(f"{option}= takes wrapper classes, such as Monitor, got {given}.")
        self._allows_blank, self._has_trained = allows_blank, has_trained
        self._is_behind_workers = False

    def read(self, env: Layer, holder: Layer | None = None) -> Stack:
        """Read a batch, a ``VecEnv``, or an environment, which may stand inside a ``holder``."""
        if is_vec_env(env):
            return self._read_vectorized(env, None)
        if is_batch(env):
            return self._read_batch(env, None)
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be a gymnasium.Env, a VectorEnv or a VecEnv, got {env!r}.")
        if holder is None:
            return _vectorized(self._read_single(env))
        return self._read_vectorized(holder, env)

    def _read_vectorized(self, vec_env: Layer, single: gym.Env | None) -> Stack:
        *wrappers, base = self._down_to_the_start(vec_env)
        if not is_vec_env(base):
            name = name_of(wrappers[-1])
            raise TypeError(
                f"{name} wraps a {name_of(base)}, which is no VecEnv, so its wrappers cannot be "
                f"read. Pass outside={name}, and keep that around what the agent plays."
            )
        if isinstance(base, self.outside):
            stack = _bare(base, _shown_by(base))
        elif (kind := converting_class(base, self.ignore)) and class_name(kind) == BATCH:
            stack = _with_idle_flag(self._read_batch(base.batch, single), base)
        else:
            stack = _vectorized(self._read_inside(base, single))
            stack = replace(stack, layers=(*stack.layers, base))
        return self._wrapped(stack, wrappers)

    def _read_batch(self, env: Layer, single: gym.Env | None) -> Stack:
        """``single`` takes the place of the simulator's own environments."""
        *outer, base = self._down_to_the_start(env)
        if isinstance(base, self.outside):
            stack = _bare(base, observation_spec(base))
        elif single is not None:
            stack = self._read_single(single)
            check_same_spaces(from_space(single.observation_space), single, base)
        elif isinstance(base, gym.vector.SyncVectorEnv):
            stack = self._read_copies(base.envs)
        elif isinstance(base, gym.vector.AsyncVectorEnv):
            with contextlib.closing(base.env_fns[0]()) as like_a_workers:
                stack = self._read_hidden(like_a_workers)
        else:
            self._require_outside_is(base, outer)
            stack = _bare(base, observation_spec(base))
        wrappers = [wrapper for layer in outer for wrapper in as_single(layer)]
        return _vectorized(self._wrapped(_vectorized(stack), wrappers))

    def _read_copies(self, envs: list[gym.Env], holder: Layer | None = None) -> Stack:
        first, *others = (self._read_single(env, holder) for env in envs)
        for position, other in enumerate(others, 1):
            _check_copies_agree(first, other, position)
        return first

    def _read_hidden(self, single: gym.Env, holder: Layer | None = None) -> Stack:
        """Read an environment that is built as those of worker processes are."""
        self._is_behind_workers = True
        stack = self._read_single(single, holder)
        self._is_behind_workers = False
        return stack

    def _require_outside_is(self, bare: Layer, wrappers: list[Layer]) -> None:
        if self.outside and not isinstance(bare, self.outside):
            raise ValueError(
                f"outside={self.outside[0].__name__} is none of the wrappers, which are "
                f"{[name_of(wrapper) for wrapper in wrappers]}."
            )

    def _read_single(self, env: gym.Env, holder: Layer | None = None) -> Stack:
        *wrappers, bare = self._down_to_the_start(env)
        self._require_outside_is(bare, wrappers)
        shares_space = holder is not None and holder.observation_space is bare.observation_space
        shown = before_normalizing(holder if shares_space else bare)
        if (space := overwritten_space(bare, wrappers)) is not None:
            shown = from_space(space)
        return self._wrapped(_bare(bare, shown), wrappers)

    def _down_to_the_start(self, env: Layer) -> list[Any]:
        found = []
        for layer in layers(env):
            found.append(layer)
            if isinstance(layer, self.outside):
                break
        return found

    def _read_inside(self, base: Any, single: gym.Env | None) -> Stack:
        deciding = converting_class(base, self.ignore)
        kind = None if deciding is None else class_name(deciding)
        if kind == DUMMY and single is None:
            return self._read_copies(base.envs, base)
        if kind not in (DUMMY, SUBPROCESSES, None):
            raise _unknown(base)
        if single is None:
            raise ValueError(
                f"{name_of(base)} hides the wrappers of its environments. Pass env=, one plain "
                "gymnasium.Env that is built as they were. A model keeps its own VecEnv wrappers. "
                "Without one, put those around a DummyVecEnv of that environment."
            )
        read = self._read_single if kind == DUMMY else self._read_hidden
        stack = read(single, base)
        check_same_spaces(from_space(single.observation_space), single, base)
        check_against_workers(single, base)
        return stack

    def _wrapped(self, stack: Stack, wrappers: list[Layer]) -> Stack:
        for position, wrapper in reversed(list(enumerate(wrappers))):
            restored = _with_own_space(wrapper, wrappers[:position])
            kind = converting_class(wrapper, self.ignore)
            if kind is not None:
                if (reader := reader_of(kind)) is None:
                    raise self._outermost_unknown(wrappers)
                reading = reader(restored, stack.observations.target)
                self._check_statistics(wrapper, reading)
                stack = _extended(stack, reading)
            stack = replace(stack, layers=(*stack.layers, wrapper))
            _check_shapes(stack, restored)
        return stack

    def _outermost_unknown(self, wrappers: list[Layer]) -> TypeError:
        """That is the one for which ``outside=`` settles the matter."""
        kinds = (converting_class(w, self.ignore) for w in wrappers)
        pairs = zip(wrappers, kinds, strict=True)
        return _unknown(next(w for w, kind in pairs if kind is not None and not reader_of(kind)))

    def _check_statistics(self, wrapper: Layer, reading: Reading) -> None:
        if reading.learns and self._is_behind_workers:
            raise ValueError(
                f"{name_of(wrapper)} learns its statistics inside the worker processes, and those "
                f"of env= are not theirs. {_IN_POLICY}, or with VecNormalize."
            )
        is_blank = reading.is_blank and not (self._allows_blank and reading.observation_steps)
        if is_blank or (reading.has_only_reset and self._has_trained):
            exception = "" if is_blank else " but the first"
            raise ValueError(
                f"{name_of(wrapper)} has seen no observation{exception}, so its statistics are not "
                f"those of the training. Use the wrapper that learned them. {_IN_POLICY}, to have "
                "them saved with the model."
            )


def _unknown(wrapper: Layer) -> TypeError:
    name = name_of(wrapper)
    return TypeError(
        f"An agent cannot reproduce {name}. If it changes neither observations nor actions, pass "
        f"ignore=[{name}]. Otherwise pass outside={name}, and keep it and all inside it around "
        "the environment that the agent plays. If it keeps no state, register_wrapper can teach it."
    )


def _bare(env: Layer, observation: Spec) -> Stack:
    return Stack(Pipeline(observation), Pipeline(action_spec(env)), (), (env,))


def _shown_by(env: Layer) -> Spec:
    """The spec of what a ``VecEnv`` gives: an image is floats only once VecNormalize has had it."""
    spec, declared = before_normalizing(env), from_space(env.observation_space)
    if isinstance(spec, specs.Composite):
        for path in normalized_paths(env):
            spec[path] = _tree.get(declared, path)
    return spec


def _extended(stack: Stack, reading: Reading) -> Stack:
    observations, actions = stack.observations, stack.actions
    return Stack(
        Pipeline(observations.source, (*observations.steps, *reading.observation_steps)),
        Pipeline(actions.source, (*actions.steps, *reading.action_steps)),
        (*stack.readings, reading),
        stack.layers,
    )


def _with_idle_flag(stack: Stack, env: Any) -> Stack:
    """What our ``VecEnv`` adds to a batch. No row of an agent is idle."""
    if env.idle_rows is not None:
        pipeline = env.idle_rows.pipeline
        stack = _extended(stack, Reading(pipeline.steps, stateless(pipeline.encode)))
    return replace(stack, layers=(*stack.layers, env))


def without_keys(stack: Stack, keys: Collection[str]) -> Stack:
    """A stack whose policy does not read these keys, so that an agent does not need them."""
    if not keys:
        return stack
    spec = stack.observations.target
    kept = {path[0]: path for path in spec.paths() if path[0] not in keys}
    return _extended(stack, Reading([Regroup.into_dict(spec, kept)]))


def _vectorized(stack: Stack) -> Stack:
    """A ``VecEnv`` keeps observations in the dtypes of their space."""
    steps: dict[_tree.Path, Step] = {}
    dtypes = {}
    for path, declared in _tree.leaves(from_space(single_observation_space(stack.layers[-1]))):
        leaf = _tree.get(stack.observations.target, path)
        if leaf.dtype is not None:
            dtypes[path] = dtype_of(leaf if is_normalized_image(leaf, declared) else declared)
            steps[path] = Chain(casts(leaf, dtypes[path]))

    def observe(observation: Value, is_first: bool) -> Value:
        return _tree.at_paths({path: partial(_as_dtype, t) for path, t in dtypes.items()})(
            observation
        )

    return _extended(stack, Reading([Leafwise(steps)], observe, narrows=True))


def _as_dtype(dtype: np.dtype, value: Value) -> np.ndarray:
    return as_array(value).astype(dtype)


def fitted_to(model: AnyEnv, stack: Stack) -> Stack:
    """The stack as a model or a policy of SB3 sees it. It must end in their spaces."""
    seen = dict(_tree.leaves(from_space(model.observation_space)))
    declared = from_space(single_observation_space(stack.layers[-1]))
    images = [
        path
        for path, leaf in _tree.leaves(declared)
        if looks_like_image(leaf) and path in seen and leaf.shape != seen[path].shape
    ]
    transposing = Leafwise(dict.fromkeys(images, CHANNELS_TO_FRONT))
    check_same_spaces(transposing.output_spec(declared), stack.layers[-1], model)
    # predict transposes them by itself, so the self-check need not.
    return _extended(stack, Reading([transposing]))


def _with_own_space(wrapper: Any, outer: list[Layer]) -> Layer:
    """The wrapper, or a copy of it if one further out has overwritten its space."""
    if (space := overwritten_space(wrapper, outer)) is None:
        return wrapper
    restored = copy.copy(wrapper)
    restored.observation_space = space
    return restored


def _check_shapes(stack: Stack, wrapper: Layer) -> None:
    for what, pipeline, space in (
        (
            "observation",
            stack.observations,
            single_observation_space(wrapper),
        ),
        ("action", stack.actions, single_action_space(wrapper)),
    ):
        if leaf_shapes(pipeline.target) != leaf_shapes(from_space(space)):
            raise ValueError(
                f"{name_of(wrapper)} changes the {what} space from {to_space(pipeline.target)} to "
                f"{space}, so it cannot be passed over. Pass outside={name_of(wrapper)}."
            )


def _check_copies_agree(first: Stack, other: Stack, position: int) -> None:
    ours, theirs = ((s.observations.steps, s.actions.steps) for s in (first, other))
    if ours != theirs:
        learns = any(reading.learns for reading in first.readings)
        names = [
            name_of(w) for w in first.layers if (kind := converting_class(w)) and reader_of(kind)
        ]
        advice = f" Each has learned its own statistics. {_IN_POLICY}, or with VecNormalize."
        raise ValueError(
            f"The environments 0 and {position} disagree in their wrappers {names}."
            f"{advice if learns else ''} To export with those of one of them, pass it as env=."
        )
