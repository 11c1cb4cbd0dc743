"""Environment ids that come wrapped."""

from __future__ import annotations

import copy as _copy
import dataclasses as _dataclasses
import importlib as _importlib
import inspect as _inspect
from collections.abc import Mapping
from typing import Any

import gymnasium as _gym
from gymnasium.envs.registration import EnvSpec as _EnvSpec
from gymnasium.envs.registration import WrapperSpec as _WrapperSpec

__all__ = ["register_env"]

# Each id, and whether its action is multi-discrete, as it is past 4,096 flat actions. Users'
# programs name these ids, so this only grows.
_CONTINUOUS = {
    "MountainCarContinuous-v0": False,
    "Pendulum-v1": False,
    "BipedalWalker-v3": True,
    "BipedalWalkerHardcore-v3": True,
    "CarRacing-v3": False,
    "LunarLanderContinuous-v3": False,
    "Ant-v5": True,
    "HalfCheetah-v5": True,
    "Hopper-v5": False,
    "Humanoid-v5": True,
    "HumanoidStandup-v5": True,
    "InvertedDoublePendulum-v5": False,
    "InvertedPendulum-v5": False,
    "Pusher-v5": True,
    "Reacher-v5": False,
    "Swimmer-v5": False,
    "Walker2d-v5": True,
}
_WRAPPERS = {"discretize": "DiscretizeAction", "scale": "ScaleObservation"}


def register_env(
    id: str,
    base_id: str,
    *,
    discretize: Mapping[str, Any] | None = None,
    scale: Mapping[str, Any] | None = None,
) -> None:
    """Register ``base_id`` inside :class:`DiscretizeAction` and :class:`ScaleObservation`.

    ``gymnasium.make`` sends an argument to the wrapper that takes it, and the rest to the base.

    :param id: the new id.
    :param base_id: a registered id, or ``module:Id``.
    :param discretize: the arguments of :class:`DiscretizeAction`. None leaves it out.
    :param scale: the arguments of :class:`ScaleObservation`. None leaves it out.
    :raises TypeError: for an argument that its wrapper does not take.
    :raises gymnasium.error.Error: for an unknown ``base_id``.

    >>> register_env("demo/Swing-v0", "Pendulum-v1", discretize={"sampler": "linspace"}, scale={})
    >>> gym.make("demo/Swing-v0", num_intervals=3, g=9.8).action_space
    Discrete(3)
    """
    _register(id, base_id, _checked("discretize", discretize), _checked("scale", scale))


def _register(
    id: str, base_id: str, discretize: dict[str, Any] | None, scale: dict[str, Any] | None
) -> None:
    base = _base_spec(base_id)
    shows_tensors = scale is not None and scale.get("device") is not None
    # env.spec stores the names of both entry points.
    entry_point, wrappers = "gym_specs.registration:_make", base.additional_wrappers
    if wrappers:  # They must see the time limit, which gymnasium.make adds, and ours come last.
        entry_point = "gym_specs.registration:_make_bare"
        wrappers += (_WrapperSpec("gym_specs", "gym_specs.registration:_wrap_last", {}),)
    _gym.register(
        id,
        entry_point=entry_point,
        additional_wrappers=wrappers,
        reward_threshold=base.reward_threshold,
        nondeterministic=base.nondeterministic,
        max_episode_steps=base.max_episode_steps,
        order_enforce=base.order_enforce,
        disable_env_checker=base.disable_env_checker or shows_tensors,  # It expects arrays.
        kwargs={"base_id": base_id, "discretize": discretize, "scale": scale},
    )


def _wrapper(name: str) -> Any:
    """Imported late: our ids are registered where there is no torch, too."""
    return getattr(_importlib.import_module("gym_specs.wrappers"), _WRAPPERS[name])


def _options(name: str) -> list[str]:
    """The arguments that a wrapper takes after ``env``."""
    return list(_inspect.signature(_wrapper(name)).parameters)[1:]


def _checked(name: str, given: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """A copy of the arguments for the wrapper of this name."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or not set(given).issubset(_options(name)):
        raise TypeError(f"{name}= must be a dict with keys from {_options(name)}, got {given}.")
    return dict(given)


def _base_spec(base_id: str) -> _EnvSpec:
    """The spec of an id, which may be ``module:Id``."""
    module, _, name = base_id.rpartition(":")
    if module:
        _importlib.import_module(module)
    return _gym.spec(name)


def _make(base_id: str, **kwargs: Any) -> _gym.Env:
    """The entry point of our ids. ``kwargs`` that no wrapper takes go to the base environment."""
    options = _take_options(kwargs)
    env = _wrapped(_gym.make(_without_limit(base_id), **kwargs), options)
    return _Registered(env, {"base_id": base_id, **options, **kwargs})


def _make_bare(base_id: str, **kwargs: Any) -> _gym.Env:
    """The entry point where the base id has wrappers of its own, which leaves out all wrappers."""
    _take_options(kwargs)
    bare = _dataclasses.replace(_without_limit(base_id), additional_wrappers=())
    return _gym.make(bare, **kwargs)


def _wrap_last(env: _gym.Env) -> _gym.Env:
    """Add our wrappers to such an id. They record their arguments, so the id forgets those."""
    spec = env.unwrapped.spec
    assert spec is not None
    return _wrapped(env, _take_options(spec.kwargs))


def _without_limit(base_id: str) -> _EnvSpec:
    """The caller's gymnasium.make adds the time limit and the checkers, once."""
    return _dataclasses.replace(
        _base_spec(base_id), max_episode_steps=None, order_enforce=False, disable_env_checker=True
    )


def _take_options(kwargs: dict[str, Any]) -> dict[str, dict[str, Any] | None]:
    """Take the arguments of each wrapper out of ``kwargs``. None leaves the wrapper out."""
    discretize, scale = kwargs.pop("discretize", None), kwargs.pop("scale", None)
    if scale is None and "scaler" in kwargs:
        scale = {}
    return {
        "discretize": _take_arguments("discretize", discretize, kwargs),
        "scale": _take_arguments("scale", scale, kwargs),
    }


def _wrapped(env: Any, options: dict[str, dict[str, Any] | None]) -> _gym.Env:
    """The environment in our wrappers. ``options`` then holds their arguments as plain data."""
    for name, arguments in options.items():
        if arguments is not None:
            env = _wrapper(name)(env, **arguments)
            options[name] = env._saved_kwargs
    return env


def _take_arguments(
    name: str, registered: Mapping[str, Any] | None, kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    """A wrapper's registered arguments, overridden by its own, which this takes out of kwargs."""
    if registered is None:
        return None
    given = {key: kwargs.pop(key) for key in _options(name) if key in kwargs}
    if "bins" in given or "num_intervals" in given:  # Either name overrides both.
        given = {"bins": None, "num_intervals": None, **given}
    return {**registered, **given}


class _Registered(_gym.Wrapper):
    """Describes itself by its id and plain arguments, which make all the wrappers inside it."""

    def __init__(self, env: _gym.Env, kwargs: dict[str, Any]) -> None:
        super().__init__(env)
        self._kwargs = kwargs

    @property
    def spec(self) -> _EnvSpec | None:  # type: ignore[override]
        spec = self.unwrapped.spec
        if spec is not None:
            # gymnasium.make has put the caller's own arguments here, perhaps a lambda.
            spec.kwargs = self._kwargs
        return _copy.copy(spec)


def _register_continuous_environments() -> None:
    for base_id, multidiscrete in _CONTINUOUS.items():
        if base_id in _gym.registry:  # Gymnasium may retire a version.
            options = {"multidiscrete": multidiscrete}
            _register(f"gym_specs/Discrete{base_id}", base_id, options, None)


_register_continuous_environments()
