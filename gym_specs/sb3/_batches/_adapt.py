"""``adapt``, with a ``VecEnv`` for a batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from gym_specs import _config
from gym_specs._tree import Key
from gym_specs.convert._internal import is_batch
from gym_specs.pipeline.padding import MaxLength
from gym_specs.pretrained._internal import ModelsByKey
from gym_specs.sb3._batches._idle import check_idle_rows
from gym_specs.sb3._batches._vec_env import BatchVecEnv
from gym_specs.specs._internal import TagsOption
from gym_specs.wrappers._internal import (
    DEFAULT_LEVELS,
    ActionBounds,
    Depends,
    Distinct,
    Each,
    LevelCounts,
    may_tune_entropy,
)
from gym_specs.wrappers._internal import adapt as adapt_without_sb3


def adapt(
    env: gym.Env | gym.vector.VectorEnv,
    tags: TagsOption = None,
    drop: Key | list[Key] = (),
    *,
    text_length: int = 256,
    algorithm: type | str | None = None,
    num_intervals: LevelCounts = DEFAULT_LEVELS,
    action_bounds: ActionBounds = None,
    mask: str | None = None,
    max_length: MaxLength = None,
    selects: Key | Mapping[Key, Key] = None,
    pretrained: ModelsByKey | None = None,
    depends: Depends = None,
    distinct: Distinct = False,
    each: Each = None,
    simplex: bool | Key = False,
    autoreset: str | None = None,
    final_observations: bool = True,
    idle_rows: str | None = None,
) -> Any:
    """:func:`gym_specs.adapt`, which has the other arguments. A batch becomes a ``VecEnv``.

    SB3 then gets no transition that did not happen, in any mode of autoreset. With "next_step",
    the observation gains the leaf "idle": see :doc:`batches`.

    :param final_observations: False says that a simulator which resets in the same step gives no
        last observations. Time limits then count as ends.
    :param idle_rows: by default, an idle row is an error where it could mislead the tuning of
        entropy. "keep" allows it, for a fixed ``ent_coef``, an evaluation or an older model. "skip"
        says that the learner leaves such rows out, as those of ``sb3.make`` do. The leaf "idle"
        is then there only if one can occur.
    :returns: the wrapped environment or ``env`` itself, and for a batch a ``VecEnv``.
    :raises ValueError: also if a batch does not state its mode, and ``autoreset`` is not given.

    >>> sb3.adapt(gym.make_vec("CartPole-v1", 64)).reset()["observation"].shape
    (64, 4)
    """
    check_idle_rows(idle_rows)
    has_finals = _config.flag("final_observations", final_observations)
    if not (has_finals or is_batch(env)):
        raise TypeError(f"final_observations= is for a batch, got {env}. Leave it out.")
    adapted = adapt_without_sb3(
        env,
        tags,
        drop,
        text_length=text_length,
        algorithm=algorithm,
        num_intervals=num_intervals,
        action_bounds=action_bounds,
        mask=mask,
        max_length=max_length,
        selects=selects,
        pretrained=pretrained,
        depends=depends,
        distinct=distinct,
        each=each,
        simplex=simplex,
        autoreset=autoreset,
    )
    if not is_batch(env):
        return adapted
    return BatchVecEnv(adapted, has_finals, may_tune_entropy(algorithm), idle_rows)
