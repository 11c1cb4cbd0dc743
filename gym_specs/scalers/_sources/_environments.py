"""What ``fit_with_env`` reads of an environment, in the form that a scaler knows."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium as gym
from gymnasium.vector.utils import iterate

from gym_specs import _tree, specs
from gym_specs._arrays import all_to_device
from gym_specs._tree import Function, Value
from gym_specs.convert import from_space
from gym_specs.convert._internal import (
    AnyEnv,
    single_action_space,
)
from gym_specs.pipeline import UnadaptedForm, idle_key, take_routes, without_idle_rows
from gym_specs.pipeline.padding import (
    PaddedValue,
    padded_values,
    unpadded,
    unpadded_routes,
    unpadded_spec,
)
from gym_specs.scalers._sources import _datasets
from gym_specs.scalers._sources._rollouts import (
    AllowedActions,
    Choices,
    RandomActions,
    random_batches_of_gymnasium,
    random_batches_of_sb3,
    random_observations,
)
from gym_specs.specs import Spec
from gym_specs.specs._internal import spec_at, spec_parts
from gym_specs.stack import all_inside, read

if TYPE_CHECKING:
    from gym_specs.scalers._base import ObservationScaler

_ACTION_WRAPPERS = (gym.ActionWrapper, gym.vector.VectorActionWrapper)


class Source:
    """What environments give a scaler to fit on: the spec of each leaf, and batches.

    A policy's scaler knows observations as they were before ``adapt``. If it does not suit them as
    they are, and suits them in that form, they are put back.
    """

    def __init__(self, scaler: ObservationScaler, envs: list[Any], field: str) -> None:
        self._scaler, self._envs, self._field = scaler, envs, field
        self._restore: Function = _tree.unchanged
        # Asked only if steps are needed, since it may refuse a mask.
        self._allowed: Callable[[], Choices | None] = lambda: None
        self._padded: dict[str, PaddedValue] = {}
        if field == "actions":
            self._spec = _spec_of(single_action_space(envs[0]))
        elif _is_of_old_gym(envs[0].observation_space):
            self._spec = _spec_of(envs[0].observation_space)
        else:
            stack = read(envs[0])
            self._spec = stack.spec
            self._allowed = partial(
                AllowedActions.of, single_action_space(envs[0]), self._spec, stack.masks
            )
            if not _suits(scaler, self._spec):
                self._try_unadapted_form()

    def _try_unadapted_form(self) -> None:
        flat = self._spec.clone()
        routes = take_routes(flat)
        padded = padded_values(flat, routes)
        own = UnadaptedForm(unpadded_spec(flat, padded), unpadded_routes(routes, padded)).pipeline
        if _suits(self._scaler, own.source):
            self._spec, self._restore, self._padded = own.source, own.decode, padded

    def spec_at(self, path: _tree.Path) -> Spec:
        """The spec of the leaf at a scaler's path."""
        return spec_at(self._spec, path)

    def batches(self, steps: int, seed: int) -> Iterator[Value]:
        """The values of ``steps`` random steps in each environment."""
        if self._field == "actions":
            actions = RandomActions(single_action_space(self._envs[0]), seed)
            yield from _datasets.stacked(self._scaler, (actions.sample() for _ in range(steps)))
            return
        for offset, env in enumerate(self._envs):
            yield from self._batches_of(env, steps, seed + offset)

    def _batches_of(self, env: Any, steps: int, seed: int) -> Iterator[Value]:
        choices = self._allowed()
        if hasattr(env, "env_method"):
            key = idle_key(read(env).spec)
            for batch in random_batches_of_sb3(env, steps, seed, choices):
                yield self._restore_batch(batch if key is None else without_idle_rows(batch, key))
        elif hasattr(env, "num_envs"):
            for batch, are_new in random_batches_of_gymnasium(env, steps, seed, choices):
                if are_new is None:
                    yield self._restore_batch(batch)
                else:
                    singles = iterate(env.observation_space, all_to_device(batch, None))
                    yield from self._stacked(itertools.compress(singles, are_new))
        else:
            yield from self._stacked(random_observations(env, steps, seed, choices=choices))

    def _stacked(self, observations: Iterator[Value]) -> Iterator[Value]:
        return _datasets.stacked(self._scaler, map(self._restore_one, observations))

    def _restore_one(self, observation: Value) -> Value:
        return self._restore(unpadded(observation, self._padded) if self._padded else observation)

    def _restore_batch(self, batch: Value) -> Value:
        if not self._padded:
            return self._restore(batch)
        # Without their padding, the values have no shape in common.
        singles = (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))
        return self._scaler._batch_of([self._restore_one(single) for single in singles])


def _suits(scaler: ObservationScaler, spec: Spec) -> bool:
    """Whether a spec has each leaf to be fitted, in the shape that its users require."""
    for path, leaf in scaler._fitted().items():
        try:
            part = spec_at(spec, path)
        except KeyError:
            return False
        required = {constraint.shape for constraint in leaf._statistics.constraints}
        if spec_parts(part) is not None or required - {part._shape}:
            return False
    return True


def source_of(scaler: ObservationScaler, env: AnyEnv, field: str) -> Source:
    """The source for ``fit_with_env``. It lies inside any wrapper that applies this scaler."""
    _datasets.check_field(field, ("observations", "actions"))
    wrappers = [inner for inner in all_inside(env) if _applies(inner, scaler)]
    if field == "observations" and any(isinstance(w, _ACTION_WRAPPERS) for w in wrappers):
        raise ValueError(
            "This scaler scales the environment's actions, and would be fitted on the "
            'observations. Pass field="actions".'
        )
    envs = [wrapper.env for wrapper in wrappers] or [env]
    _datasets.check_spaces(scaler, envs[0], field)
    return Source(scaler, envs, field)


def _applies(env: Any, scaler: ObservationScaler) -> bool:
    """Whether it is a wrapper whose own ``scaler`` is this one."""
    return "env" in vars(env) and hasattr(type(env), "scaler") and env.scaler is scaler


def _is_of_old_gym(space: object) -> bool:
    return type(space).__module__.partition(".")[0] == "gym"


def _spec_of(space: Any) -> Spec:
    """As ``from_space``, and for the spaces of the old ``gym``, which d3rlpy's wrappers have."""
    if not _is_of_old_gym(space):
        return from_space(space)
    if hasattr(space, "low"):
        return from_space(gym.spaces.Box(space.low, space.high, dtype=space.dtype))
    if hasattr(space, "spaces"):
        return from_space(_tree.each(_spec_of, space.spaces))
    return specs.NonTensor()  # Only a Box has bounds to read.
