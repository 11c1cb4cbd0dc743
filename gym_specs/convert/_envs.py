"""The spaces of one environment, wrapper or batch, of Gymnasium or SB3 alike."""

from typing import Protocol

import gymnasium as gym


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


def class_name(kind: type) -> str:
    """A class's package and name, by which we know another library's class without importing it."""
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def is_sb3(thing: object, name: str) -> bool:
    """Whether it is an instance of SB3's class of this name."""
    return f"stable_baselines3.{name}" in map(class_name, type(thing).__mro__)
