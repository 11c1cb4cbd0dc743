"""The one walk from a wrapper to what lies inside it, and the questions to worker processes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from gym_specs.convert._internal import AnyEnv, is_batch, is_sb3
from gym_specs.stack import _gymnasium, _others, _sb3  # noqa: F401 (they register their entries)
from gym_specs.stack._entry import Entry, Match, match, match_class
from gym_specs.stack._parts import Vectorizing
from gym_specs.stack._pettingzoo import PlayerView, subject_of

_PACKAGES = ("gym_specs", "gymnasium", "minigrid", "rl_zoo3", "sb3_contrib", "stable_baselines3")


def is_vec_env(env: object) -> bool:
    """Whether it is one of SB3's vector environments, or a wrapper of one."""
    return is_sb3(env, "VecEnv")


def wrapped_by(env: Any) -> Any:
    """What a wrapper wraps. None for anything else, also for a vector environment."""
    if isinstance(env, (gym.Wrapper, gym.vector.VectorWrapper)):
        return env.env
    if isinstance(env, PlayerView):
        return env.inner
    return env.venv if is_sb3(env, "VecEnvWrapper") else None


def unwrap(env: AnyEnv) -> list[Any]:
    """The wrappers from the outside in, and last the environment or vector environment in them."""
    found = [env]
    while (inner := wrapped_by(found[-1])) is not None:
        found.append(inner)
    return found


def walk(env: AnyEnv, ignore: tuple[type, ...], single: gym.Env | None) -> list[tuple[Any, Match]]:
    """Every layer with its entry, from the outside in, down to one environment or to workers.

    ``single`` takes the place of the environments inside the innermost vector environment.
    """
    *wrappers, base = unwrap(env)
    found = []
    for wrapper in wrappers:
        own = match(subject_of(wrapper), ignore)
        found.append((wrapper, own))
        found += [(inner, match(inner, ignore)) for inner in own.entry.single_wrappers(wrapper)]
    own = _match_of_base(base, ignore)
    found.append((base, own))
    inner = next(iter(own.entry.members(base)), None)
    if single is not None and own.entry.narrows and not is_batch(inner):
        inner, single = single, None
    return found if inner is None else found + walk(inner, ignore, single)


def _match_of_base(env: object, ignore: tuple[type, ...]) -> Match:
    """A simulator's own ``step`` is no conversion, but that of what holds environments may be."""
    own = match(env, ignore)
    if own.entry.narrows:
        return own
    if is_vec_env(env):
        return own._replace(entry=Vectorizing)
    return Match(Vectorizing if is_batch(env) else Entry, type(env), is_exact=True)


def all_inside(env: Any) -> Iterator[Any]:
    """Every wrapper and environment that this process has inside one, each before its own inside.

    It also looks into an environment that keeps another as ``env``, as an adapter does.
    """
    yield env
    # By ``vars``, since some wrappers pass any other lookup inwards.
    inner = [vars(env)[name] for name in ("env", "venv") if name in vars(env)]
    for member in inner or match(env).entry.members(env):
        if hasattr(member, "observation_space"):
            yield from all_inside(member)


def known_wrapper_classes() -> list[type]:
    """The converting classes of known packages that are loaded, each before its bases."""
    found: dict[type, None] = {}

    def visit(kind: type[gym.Wrapper]) -> None:
        for subclass in kind.__subclasses__():
            visit(subclass)
        is_known = kind.__module__.partition(".")[0] in _PACKAGES
        # A worker gets the class by its name.
        is_named = getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind
        if is_known and is_named and match_class(kind).entry.converts:
            found[kind] = None

    visit(gym.Wrapper)
    return list(found)


def classes_in_workers(env: Any, among: Iterable[type] | None = None) -> list[type] | None:
    """The known classes that the workers have, or None if there are no workers to ask.

    An unknown class shows as its base.
    """
    if not _has_free_workers(env):
        return None
    asked = known_wrapper_classes() if among is None else among
    return [kind for kind in asked if any(env.env_is_wrapped(kind))]


def ask_workers(env: Any, question: Callable[[gym.Env], bool]) -> list[bool]:
    """What a function says of the environment in each worker of a ``SubprocVecEnv``, if any."""
    return env.env_is_wrapped(_Question(question)) if _has_free_workers(env) else []


def _has_free_workers(env: Any) -> bool:
    return is_sb3(env, "SubprocVecEnv") and not (env.closed or env.waiting)


@dataclass
class _Question:
    """Stands for a class in ``env_is_wrapped``, the one call that shows us a worker's wrappers."""

    function: Callable[[gym.Env], bool]
    is_answered: bool = False

    def __instancecheck__(self, env: gym.Env) -> bool:
        if self.is_answered:  # SB3 goes on to ask for each wrapper further inside.
            return False
        self.is_answered = True
        try:
            return self.function(env)
        except Exception:  # An error would end the worker.
            return False


def without_bases(kinds: list[type]) -> list[type]:
    """A base class counts only where no subclass explains it."""
    return [k for k in kinds if not any(other is not k and issubclass(other, k) for other in kinds)]
