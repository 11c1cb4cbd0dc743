"""Any observation, made acceptable to stock SB3."""

from __future__ import annotations

from collections.abc import Mapping

import gymnasium as gym

from gym_specs import _config, _tree, wrappers
from gym_specs._tree import Key
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline import is_flat
from gym_specs.pipeline.padding import MaxLength, resolve_sizes
from gym_specs.specs import Spec
from gym_specs.specs._internal import TagsOption, varies
from gym_specs.stack import observation_spec
from gym_specs.wrappers._adapt._findings import doubt, is_empty, refusal, unused_mask
from gym_specs.wrappers._flatten_keys import paths_to_drop


def check_environment(env: object) -> None:
    """Refuse anything but one Gymnasium environment."""
    if isinstance(env, gym.Env):
        return
    if any(kind.__module__.startswith("pettingzoo.") for kind in type(env).__mro__):
        raise TypeError(
            f"{type(env).__name__} is a PettingZoo environment, which has several agents, and "
            "adapt takes one gymnasium.Env. Use sb3.adapt_agents, with a function that makes it."
        )
    raise TypeError(
        f"Expected a gymnasium.Env or a VectorEnv, got {type(env).__name__}. Adapt each "
        "environment before you vectorize with SB3, as in make_vec_env(..., wrapper_class=adapt)."
    )


def adapt_observation(
    env: gym.Env,
    tags: TagsOption,
    drop: Key | list[Key],
    text_length: int,
    max_length: MaxLength,
    selects: Key | Mapping[Key, Key],
) -> gym.Env:
    """The environment inside just those observation wrappers that it needs."""
    text_length = _config.integer("text_length", text_length, 1)
    if tags is not None:
        env = wrappers.TagObservation(env, tags)
    drop = _with_empty_leaves(declared_spec(env), () if drop is None else drop)
    if drop not in ((), []) or not is_flat(declared_spec(env)):
        env = wrappers.FlattenKeys(env, drop)
    if unused := unused_mask(env):
        _config.warn(f"{unused.where}: {unused.problem} Use {' or '.join(unused.fixes)}.")
    spec = declared_spec(env)
    _check_leaves(observation_spec(env))
    if any(varies(leaf) for _, leaf in _tree.leaves(spec)):
        env = wrappers.PadObservation(env, max_length, text_length)
        spec = declared_spec(env)
    else:
        resolve_sizes(spec, max_length)  # A path in it names nothing here, which is an error.
    if selects is not None:
        env = wrappers.SelectElements(env, selects)
    for kind, options in (
        (wrappers.FlattenIndices, {}),
        (wrappers.UnsqueezeScalars, {}),
        (wrappers.EncodeText, {"text_length": text_length}),
        (wrappers.ArrangeImages, {}),
    ):
        if kind._is_needed_by(spec):
            env = kind(env, **options)
    return env


def _with_empty_leaves(spec: Spec, drop: Key | list[Key]) -> Key | list[Key]:
    """``drop=``, and the Boxes without elements, on which SB3's predict fails."""
    empty = [path for path, leaf in _tree.leaves(spec) if is_empty(leaf)]
    if not empty:
        return drop
    dropped = paths_to_drop(spec, drop)
    kept = (p for p in spec.paths() if not any(p[: len(d)] == d for d in (*dropped, *empty)))
    if next(kept, None) is None:
        _config.warn(
            "The observation holds no number at all, and SB3's predict fails on that. Show one "
            "constant, such as a Box(0, 0, (1,))."
        )
        return drop
    return [*dropped, *(path for path in empty if path not in dropped)]


def _check_leaves(spec: Spec) -> None:
    doubts = []
    for path, leaf in _tree.leaves(spec):
        if reason := refusal(path, leaf):
            with _tree.at(path):
                raise TypeError(f"{reason.problem} Use {' or '.join(reason.fixes)}.")
        if guess := doubt(path, leaf):
            doubts.append(f"{guess.where}: {guess.problem} Say which:")
            doubts.extend(f"  {fix}" for fix in guess.fixes)
    if doubts:
        _config.warn("\n".join(doubts))
