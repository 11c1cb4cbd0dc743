"""The one walk over a stack of wrappers, Gymnasium's and SB3's alike."""

import copy
from typing import Any, Protocol

import gymnasium as gym

_VECTORIZERS = ("gymnasium.VectorizeTransformObservation", "gymnasium.VectorizeTransformAction")


class AnyEnv(Protocol):
    """A Gymnasium environment or vector environment, or one of SB3's ``VecEnv``."""

    @property
    def observation_space(self) -> gym.Space: ...

    @property
    def action_space(self) -> gym.Space: ...


def require_env(env: object) -> None:
    """Refuse what has no spaces, such as the id of an environment."""
    if not hasattr(env, "observation_space"):
        raise TypeError(f"Expected an environment or a VecEnv, got {env!r}. Use gymnasium.make.")


def single_observation_space(env: AnyEnv) -> gym.Space:
    """The space of one observation, also of a vector environment."""
    return _single(env, "observation_space")


def single_action_space(env: AnyEnv) -> gym.Space:
    """The space of one action, also of a vector environment."""
    return _single(env, "action_space")


def _single(env: AnyEnv, name: str) -> gym.Space:
    # SB3's vector wrappers pass an unknown attribute on, past those that change the space.
    if is_sb3(env, "VecEnvWrapper") and f"single_{name}" not in vars(env):
        space = getattr(env, name)
        # An old VecNormalize comes back from its pickle with the spaces of the retired gym.
        is_of_old_gym = type(space).__module__.startswith("gym.")
        return _single(env.venv, name) if is_of_old_gym else space  # type: ignore[attr-defined]
    if isinstance(env, gym.Wrapper) and is_batch(env):
        return env.get_wrapper_attr(f"single_{name}")
    return getattr(env, f"single_{name}", getattr(env, name))


def is_batch(env: object) -> bool:
    """Whether it is a ``VectorEnv``, or a ``gymnasium.Env`` that says it is one, as Isaac Lab's."""
    if isinstance(env, gym.vector.VectorEnv):
        return True
    return isinstance(env, gym.Env) and bool(getattr(env.unwrapped, "is_vector_env", False))


def layers(env: AnyEnv) -> list[Any]:
    """The wrappers from the outside in, and last what they wrap. A ``VecEnv`` ends the walk."""
    found = vec_layers(env)
    while isinstance(found[-1], (gym.Wrapper, gym.vector.VectorWrapper)):
        found.append(found[-1].env)
    return found


def visible_layers(env: AnyEnv) -> list[Any]:
    """The layers down to one environment, as far as this process has them. Workers hide theirs."""
    found = [single for layer in layers(env) for single in as_single(layer)]
    if is_sb3(found[-1], "DummyVecEnv") or isinstance(found[-1], gym.vector.SyncVectorEnv):
        return [*found, *visible_layers(found[-1].envs[0])]
    if is_ours(found[-1], "BatchVecEnv"):
        return [*found, *visible_layers(found[-1].batch)]
    return found


def as_single(layer: Any) -> list[Any]:
    """The single wrappers that a vector wrapper applies to every row, or else the layer itself."""
    if is_ours(layer, "AdaptedBatch"):
        return layers(layer.template)[:-1]
    for kind in type(layer).__mro__:
        if class_name(kind) in _VECTORIZERS:
            return [_with_spaces_of(layer)]
        if vars(kind).keys() & {"step", "reset", "observations", "actions"}:
            break
    return [layer]


def _with_spaces_of(vectorizer: Any) -> gym.Wrapper:
    """Gymnasium builds the single wrapper around a stand-in that lacks one of the two spaces."""
    single = copy.copy(vectorizer.wrapper)
    single.observation_space = vectorizer.single_observation_space
    single.action_space = vectorizer.single_action_space
    return single


def vec_layers(env: AnyEnv) -> list[Any]:
    """As :func:`layers`, for SB3's vector wrappers alone."""
    found: list[Any] = [env]
    # By the attribute, since nothing here imports SB3.
    while hasattr(found[-1], "venv") and not isinstance(found[-1], gym.Env):
        found.append(found[-1].venv)
    return found


def class_name(kind: type) -> str:
    """A class's package and name, by which we know another library's class without importing it."""
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def is_sb3(thing: object, name: str) -> bool:
    """Whether it is an instance of SB3's class of this name."""
    return f"stable_baselines3.{name}" in map(class_name, type(thing).__mro__)


def is_ours(thing: object, name: str) -> bool:
    """Whether it is an instance of our class of this name, which a higher layer defines."""
    return f"gym_specs.{name}" in map(class_name, type(thing).__mro__)
