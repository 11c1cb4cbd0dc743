"""Batches out of an environment, by seeded random steps."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import iterate

from gym_specs import _tree, specs
from gym_specs.convert import from_space
from gym_specs.scalers import _datasets
from gym_specs.scalers._paths import spec_at
from gym_specs.specs import Spec

if TYPE_CHECKING:
    from gym_specs.scalers._base import ObservationScaler


class Source:
    """What an environment gives a scaler to fit on: the spec of each leaf, and batches."""

    def __init__(self, scaler: ObservationScaler, envs: list[Any], field: str) -> None:
        self._scaler, self._envs, self._field = scaler, envs, field
        name = "action_space" if field == "actions" else "observation_space"
        self._space = getattr(envs[0], "single_" + name, None) or getattr(envs[0], name)
        self._spec = _spec_of(self._space)

    def spec_at(self, path: _tree.Path) -> Spec:
        """The spec of the leaf at a scaler's path."""
        return spec_at(self._spec, path)

    def batches(self, steps: int, seed: int) -> Iterator[Any]:
        """The values of ``steps`` random steps in each environment."""
        if self._field == "actions":
            actions = _seeded(self._space, seed)
            return _datasets.stacked(self._scaler, (actions.sample() for _ in range(steps)))
        return itertools.chain.from_iterable(
            _random_batches(self._scaler, env, steps, seed + offset)
            for offset, env in enumerate(self._envs)
        )


def source_of(scaler: ObservationScaler, env: Any, field: str) -> Source:
    """The source for ``fit_with_env``. It lies inside any wrapper that applies this scaler."""
    _datasets.check_field(field, ("observations", "actions"))
    wrappers = list(_wrappers_with(scaler, env))
    if field == "observations" and any(isinstance(w, _ACTION_WRAPPERS) for w in wrappers):
        raise ValueError(
            "This scaler scales the environment's actions, and would be fitted on the "
            'observations. Pass field="actions".'
        )
    envs = [wrapper.env for wrapper in wrappers] or [env]
    _datasets.check_spaces(scaler, envs[0], field)
    return Source(scaler, envs, field)


_ACTION_WRAPPERS = (gym.ActionWrapper, gym.vector.VectorActionWrapper)


def _wrappers_with(scaler: ObservationScaler, env: Any) -> Iterator[Any]:
    """The wrappers in this process whose ``scaler`` is this one."""
    attributes = vars(env)  # Some wrappers pass any other lookup inwards.
    if "env" in attributes and hasattr(type(env), "scaler") and env.scaler is scaler:
        yield env
        return
    inner = [attributes[name] for name in ("env", "venv") if name in attributes]
    for layer in (*inner, *attributes.get("envs", ())):
        if hasattr(layer, "observation_space"):
            yield from _wrappers_with(scaler, layer)


def _spec_of(space: Any) -> Spec:
    """As ``from_space``, and for the spaces of the old ``gym``, which d3rlpy's wrappers have."""
    if type(space).__module__.partition(".")[0] != "gym":
        return from_space(space)
    if hasattr(space, "low"):
        return from_space(gym.spaces.Box(space.low, space.high, dtype=space.dtype))
    if hasattr(space, "spaces"):
        return from_space(_tree.each(_spec_of, space.spaces))
    return specs.NonTensor()  # Only a Box has bounds to read.


def _seeded(space: Any, seed: int) -> Any:
    private = copy.deepcopy(space)
    private.seed(seed)
    return private


def random_observations(
    env: Any, steps: int, seed: int, track: Callable[[range], Iterable[int]] = iter
) -> Iterator[Any]:
    """The first observation of each episode and the one after each step, as private copies."""
    actions = _seeded(env.action_space, seed)
    yield copy.deepcopy(env.reset(seed=seed)[0])
    for _ in track(range(steps)):
        observation, _, terminated, truncated, _ = env.step(actions.sample())
        yield copy.deepcopy(observation)
        if not hasattr(env, "num_envs") and (terminated or truncated):
            yield copy.deepcopy(env.reset()[0])


def _random_batches(scaler: ObservationScaler, env: Any, steps: int, seed: int) -> Iterator[Any]:
    if hasattr(env, "env_method"):
        return _batches_of_sb3(env, steps, seed)
    if hasattr(env, "num_envs"):
        return _batches_of_gymnasium(scaler, env, steps, seed)
    return _datasets.stacked(scaler, random_observations(env, steps, seed))


def _batches_of_sb3(envs: Any, steps: int, seed: int) -> Iterator[Any]:
    actions = _seeded(envs.action_space, seed)
    envs.seed(seed)
    yield envs.reset()
    for _ in range(steps):
        yield envs.step(np.stack([actions.sample() for _ in range(envs.num_envs)]))[0]


def _batches_of_gymnasium(
    scaler: ObservationScaler, envs: Any, steps: int, seed: int
) -> Iterator[Any]:
    actions = _seeded(envs.action_space, seed)
    mode = envs.metadata.get("autoreset_mode")
    resets_itself = getattr(mode, "value", mode) != "Disabled"
    yield envs.reset(seed=seed)[0]
    for _ in range(steps):
        observations, _, terminated, truncated, _ = envs.step(actions.sample())
        yield observations
        ended = np.logical_or(terminated, truncated)
        if not resets_itself and ended.any():
            observations = envs.reset(options={"reset_mask": ended})[0]
            singles = iterate(envs.observation_space, observations)
            yield scaler._batch_of(list(itertools.compress(singles, ended)))
