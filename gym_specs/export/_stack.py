"""The one reader that turns a stack of wrappers into two pipelines."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import gymnasium as gym
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize

from gym_specs import _tree, specs
from gym_specs._arrays import as_array
from gym_specs._tree import Value
from gym_specs.convert import action_spec, from_space, to_space
from gym_specs.convert._internal import before_normalizing, layers, normalized_paths
from gym_specs.export._layers import Layer, converting_class, name_of
from gym_specs.export._omissions import (
    check_against_own,
    check_against_workers,
    check_scaling_is_kept,
    warn_of_missing_vec_normalize,
)
from gym_specs.export._readers import READERS
from gym_specs.export._readers._reading import Reading, casts, dtype_of
from gym_specs.pipeline import CHANNELS_TO_FRONT, Chain, Leafwise, Pipeline, Step
from gym_specs.specs import Spec
from gym_specs.specs._internal import Numeric, leaf_shapes, looks_like_image

_IN_POLICY = "Scale inside the policy instead, with sb3.policy_kwargs(env, scaler=...)"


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


def read_stack(
    model: BaseAlgorithm, env: Layer | None, outside: type | None, ignore: Iterable[type]
) -> Stack:
    """Read the wrappers of ``env``, or of the model's own. None of them is changed or stepped."""
    own = model.get_env()
    if env is None and own is None:
        raise ValueError(
            "This model has no environment. Pass env=, with every wrapper that it was trained "
            "behind and their statistics."
        )
    if not isinstance(env, (gym.Env, VecEnv, type(None))):
        raise TypeError(f"env must be a gymnasium.Env or a VecEnv, got {env!r}.")
    # The wrappers of a model that has not trained yet have rightly seen nothing.
    reader = _StackReader(outside, ignore, allows_blank=env is None and not model.num_timesteps)
    vec_env = env if isinstance(env, VecEnv) else own
    single = env if isinstance(env, gym.Env) else None
    if vec_env is None:
        assert single is not None
        stack = _vectorized(reader.read_single(single))
    else:
        stack = reader.read_vectorized(vec_env, single)
    stack = _fitted_to(model, stack)
    if env is not None and own is not None:
        reader.compare(env, own)
    check_scaling_is_kept(model, stack.layers)
    warn_of_missing_vec_normalize(model, stack.layers[-1])
    return stack


class _StackReader:
    """Reads wrappers from the inside out, under the options of one export."""

    def __init__(self, outside: type | None, ignore: Iterable[type], allows_blank: bool) -> None:
        self._ignore = tuple(ignore) if isinstance(ignore, Iterable) else (ignore,)
        self._outside = () if outside is None else (outside,)
        for option, given in (("outside", self._outside), ("ignore", self._ignore)):
            if not all(isinstance(kind, type) for kind in given):
                raise TypeError(f"{option}= takes wrapper classes, such as Monitor, got {given}.")
        self._allows_blank = allows_blank
        self._is_behind_workers = False

    def read_vectorized(self, vec_env: VecEnv, single: gym.Env | None) -> Stack:
        """``single`` takes the place of the environments that the ``VecEnv`` holds."""
        *wrappers, base = self._down_to_the_start(vec_env)
        assert isinstance(base, VecEnv)
        if isinstance(base, self._outside):
            stack = _bare(base, _shown_by(base))
        else:
            stack = _vectorized(self._read_inside(base, single))
            stack = replace(stack, layers=(*stack.layers, base))
        return self._wrapped(stack, wrappers)

    def read_single(self, env: gym.Env, holder: VecEnv | None = None) -> Stack:
        *wrappers, bare = self._down_to_the_start(env)
        if self._outside and not isinstance(bare, self._outside):
            raise ValueError(
                f"outside={self._outside[0].__name__} is none of the wrappers, which are "
                f"{[name_of(wrapper) for wrapper in wrappers]}."
            )
        shares_space = holder is not None and holder.observation_space is bare.observation_space
        stack = _bare(bare, before_normalizing(holder if shares_space else bare))
        return self._wrapped(stack, wrappers)

    def compare(self, env: Layer, own: VecEnv) -> None:
        check_against_own(env, own, self._outside, self._ignore)

    def _down_to_the_start(self, env: Layer) -> list[Layer]:
        found = []
        for layer in layers(env):
            found.append(layer)
            if isinstance(layer, self._outside):
                break
        return found

    def _read_inside(self, base: VecEnv, single: gym.Env | None) -> Stack:
        kind = converting_class(base, (DummyVecEnv, SubprocVecEnv), isinstance(base, self._ignore))
        if kind is DummyVecEnv and single is None:
            assert isinstance(base, DummyVecEnv)
            first, *others = (self.read_single(env, base) for env in base.envs)
            for position, other in enumerate(others, 1):
                _check_copies_agree(first, other, position)
            return first
        if kind not in (DummyVecEnv, SubprocVecEnv, None):
            raise _unknown(base)
        if single is None:
            raise ValueError(
                f"{name_of(base)} hides the wrappers of its environments. Pass env=, one plain "
                "gymnasium.Env that is built as they were. The model's own VecEnv wrappers are "
                "kept."
            )
        self._is_behind_workers = kind is not DummyVecEnv
        stack = self.read_single(single, base)
        self._is_behind_workers = False
        _check_same_spaces(from_space(single.observation_space), single, base)
        check_against_workers(single, base)
        return stack

    def _wrapped(self, stack: Stack, wrappers: list[Layer]) -> Stack:
        for wrapper in reversed(wrappers):
            kind = converting_class(wrapper, READERS, isinstance(wrapper, self._ignore))
            if kind is not None:
                if kind not in READERS:
                    raise self._outermost_unknown(wrappers)
                reading = READERS[kind](wrapper, stack.observations.target)
                self._check_statistics(wrapper, reading)
                stack = _extended(stack, reading)
            stack = replace(stack, layers=(*stack.layers, wrapper))
            _check_shapes(stack, wrapper)
        return stack

    def _outermost_unknown(self, wrappers: list[Layer]) -> TypeError:
        """That is the one for which ``outside=`` settles the matter."""
        kinds = (converting_class(w, READERS, isinstance(w, self._ignore)) for w in wrappers)
        pairs = zip(wrappers, kinds, strict=True)
        return _unknown(next(w for w, kind in pairs if kind is not None and kind not in READERS))

    def _check_statistics(self, wrapper: Layer, reading: Reading) -> None:
        if reading.learns and self._is_behind_workers:
            raise ValueError(
                f"{name_of(wrapper)} learns its statistics inside the worker processes, and those "
                f"of env= are not theirs. {_IN_POLICY}, or with VecNormalize."
            )
        if reading.is_blank and not (self._allows_blank and reading.observation_steps):
            raise ValueError(
                f"{name_of(wrapper)} has seen no observation, so its statistics are not those of "
                f"the training. Export with the wrapper that learned them. {_IN_POLICY}, to have "
                "them saved with the model."
            )


def _unknown(wrapper: Layer) -> TypeError:
    name = name_of(wrapper)
    return TypeError(
        f"An agent cannot reproduce {name}. If it changes neither observations nor actions, pass "
        f"ignore=[{name}]. Otherwise pass outside={name}, and keep it and all inside it around "
        "the environment that the agent plays."
    )


def _bare(env: Layer, observation: Spec) -> Stack:
    return Stack(Pipeline(observation), Pipeline(action_spec(env)), (), (env,))


def _shown_by(env: VecEnv) -> Spec:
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


def _vectorized(stack: Stack) -> Stack:
    """A ``VecEnv`` keeps observations in the dtypes of their space."""
    steps: dict[_tree.Path, Step] = {}
    dtypes = {}
    for path, declared in _tree.leaves(from_space(stack.layers[-1].observation_space)):
        leaf = _tree.get(stack.observations.target, path)
        if leaf.dtype is not None:
            dtypes[path] = dtype_of(leaf if _is_normalized_image(leaf, declared) else declared)
            steps[path] = Chain(casts(leaf, dtypes[path]))

    def observe(observation: Value, is_first: bool) -> Value:
        return _tree.build(lambda path, leaf: as_array(leaf).astype(dtypes[path]), observation)

    return _extended(stack, Reading([Leafwise(steps)], observe))


def _fitted_to(model: BaseAlgorithm, stack: Stack) -> Stack:
    """Check that the stack ends in the model's spaces, once SB3 has transposed its images."""
    seen = dict(_tree.leaves(from_space(model.observation_space)))
    declared = from_space(stack.layers[-1].observation_space)
    images = [
        path
        for path, leaf in _tree.leaves(declared)
        if looks_like_image(leaf) and path in seen and leaf.shape != seen[path].shape
    ]
    transposing = Leafwise(dict.fromkeys(images, CHANNELS_TO_FRONT))
    _check_same_spaces(transposing.output_spec(declared), stack.layers[-1], model)
    # predict transposes them by itself, so the self-check need not.
    return _extended(stack, Reading([transposing]))


def _is_normalized_image(image: Spec, other: Spec) -> bool:
    """Whether ``other`` can be what VecNormalize wrote over an image in the environment's space."""
    is_float = isinstance(other, Numeric) and other.dtype is torch.float32
    return looks_like_image(image) and is_float and image.shape == other.shape


def _check_same_spaces(observation: Spec, env: Layer, other: VecEnv | BaseAlgorithm) -> None:
    """``observation`` is the spec of what ``env`` shows to ``other``."""
    called = "the model's VecEnv" if isinstance(other, VecEnv) else "the model"
    ours = dict(_tree.leaves(observation))
    theirs = dict(_tree.leaves(from_space(other.observation_space)))
    is_normalized = isinstance(other, VecEnv) or any(
        isinstance(layer, VecNormalize) for layer in layers(env)
    )
    are_same = ours.keys() == theirs.keys() and all(
        to_space(leaf) == to_space(theirs[path])
        or (is_normalized and _is_normalized_image(leaf, theirs[path]))
        for path, leaf in ours.items()
    )
    advice = "Give env= every wrapper that the model was trained behind, in the same order."
    if not are_same:
        raise ValueError(
            f"The environment shows {to_space(observation)}, but {called} has "
            f"{other.observation_space}. {advice}"
        )
    if env.action_space != other.action_space:
        raise ValueError(
            f"The environment takes {env.action_space}, but {called} has {other.action_space}. "
            f"{advice}"
        )


def _check_shapes(stack: Stack, wrapper: Layer) -> None:
    for what, pipeline, space in (
        ("observation", stack.observations, wrapper.observation_space),
        ("action", stack.actions, wrapper.action_space),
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
        names = [name_of(w) for w in first.layers if converting_class(w, READERS) in READERS]
        advice = f" Each has learned its own statistics. {_IN_POLICY}, or with VecNormalize."
        raise ValueError(
            f"The environments 0 and {position} disagree in their wrappers {names}."
            f"{advice if learns else ''} To export with those of one of them, pass it as env=."
        )
