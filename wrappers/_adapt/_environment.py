"""Any environment, made acceptable to stock SB3 and to our own networks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import torch
from gymnasium.vector import VectorEnv

from gym_specs import _config, stack, wrappers
from gym_specs._host._spaces import Config
from gym_specs._ids import is_game
from gym_specs._tree import Key
from gym_specs.convert._internal import declared_spec, is_batch
from gym_specs.pipeline.padding import MaxLength
from gym_specs.pretrained._internal import ModelsByKey
from gym_specs.specs._internal import TagsOption
from gym_specs.wrappers._action_forms import (
    DEFAULT_LEVELS,
    ActionBounds,
    LevelCounts,
    changes_nothing,
)
from gym_specs.wrappers._adapt._action_findings import rescaling_problem
from gym_specs.wrappers._adapt._algorithms import (
    Q_LEARNERS,
    form_for,
    name_of,
    note_algorithm,
    require_masking,
    require_structure,
)
from gym_specs.wrappers._adapt._observation import adapt_observation, padded_spec
from gym_specs.wrappers._adapt._structure import (
    Depends,
    Distinct,
    Each,
    Wishes,
    selects_of,
    structure_of,
)
from gym_specs.wrappers._batch._adapted import AdaptedBatch
from gym_specs.wrappers._batch._simulator import Autoreset
from gym_specs.wrappers._embed_observation import refuse_frames_as_colours
from gym_specs.wrappers._flatten_action import PackingShell, is_uniform
from gym_specs.wrappers._observations import paths_to_drop


def adapt(
    env: gym.Env | VectorEnv,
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
) -> Any:
    """Wrap an environment in just what a policy needs to read it right, which may be nothing.

    The result suits SB3 and :mod:`gym_specs.nn` alike. A batch of environments gives a
    ``VectorEnv`` that converts all rows at once, and keeps tensors on their device: see
    :doc:`batches`.

    :param env: one Gymnasium environment, or a batch of them.
    :param tags: what leaves mean, as for :func:`~gym_specs.from_space`.
    :param drop: a key, or a list of keys and paths, to leave out.
    :param text_length: the most UTF-8 bytes in a string of a foreign space.
    :param algorithm: the class that will learn, such as ``SAC``, or its name. The action gets a
        form that it takes, as :doc:`actions` lists them. The default suits PPO and A2C.
    :param num_intervals: how many evenly spaced levels a continuous number gets, for an algorithm
        that takes only choices: an int, or one for each continuous dimension. With any other
        algorithm another value than the default is an error.
    :param action_bounds: ``(low, high)``, for the action's bounds that are infinite or stand for
        none. Real bounds stay.
    :param mask: where the action mask is: a key of the observation, else a method that needs no
        arguments, else a key of ``info``. The observation gains the leaf "action_mask", and no
        forbidden action reaches the environment.
    :param max_length: the most elements of a Sequence, which is padded to that: an int for all, or
        ``{path: n}``. A Graph takes ``n`` for both its nodes and its edges, or ``(nodes, edges)``.
    :param pretrained: for a path or a tag, a frozen model that makes a vector of that image or
        string: its name on the Hugging Face hub, a folder or a module. See :doc:`pretrained`.
    :param selects: the path of a Sequence, a Graph or a Box of rows whose element the action
        chooses, or ``{action path: observation path}``. ``SpecPolicy`` and ``ActionHead`` then
        score each one by itself.
    :param depends: ``{part: its parent, or a list of them}``, or "all". The part is drawn after its
        parents, and its mask has a leading axis for each: see :doc:`structure`.
    :param distinct: True, or a list of choices with equal options. They never repeat one.
    :param each: the path of the elements for each of which the action has an entry, or
        ``{action path: observation path}``.
    :param simplex: True, or the path of a part: it holds weights that sum to 1, as for
        :class:`SimplexAction`.
    :param autoreset: for a batch whose simulator does not say when it resets a row: "next_step",
        "same_step" or "disabled".
    :returns: the wrapped environment, or ``env`` itself.
    :raises TypeError: for a leaf that SB3 cannot take in any form, a Sequence or a Graph without
        ``max_length``, or an unknown class of algorithm.
    :raises ValueError: for an action without bounds, or too large for the algorithm, for an
        unknown name of one, a mask that it cannot obey, an observation without a number, and for
        padding past 2**24 numbers.

    >>> adapt(gym.make("Blackjack-v1")).observation_space
    Dict('0': Discrete(32), '1': Discrete(11), '2': Discrete(2))
    >>> adapt(gym.make("Pendulum-v1"), algorithm="DQN", num_intervals=5).action_space
    Discrete(5)
    """
    if is_batch(env):
        adapt_one = partial(
            adapt,
            tags=tags,
            pretrained=pretrained,
            drop=drop,
            text_length=text_length,
            algorithm=algorithm,
            num_intervals=num_intervals,
            action_bounds=action_bounds,
            mask=mask,
            max_length=max_length,
            selects=selects,
            depends=depends,
            distinct=distinct,
            each=each,
            simplex=simplex,
        )
        batch = _checked_for(algorithm, AdaptedBatch(env, adapt_one, autoreset))
        if pretrained is not None and batch.simulator.has_rows:
            with batch.simulator.one_environment() as one:
                refuse_frames_as_colours(one, pretrained)
        note_algorithm(batch, algorithm)
        return batch
    _check_environment(env)
    assert isinstance(env, gym.Env)
    if autoreset is not None:
        raise TypeError(f"autoreset= is for a batch, and {env} is one environment. Leave it out.")
    if simplex is not False and simplex is not None:
        env = wrappers.SimplexAction(env, None if simplex is True else simplex)
    wishes, config = Wishes(depends, distinct, each, selects, mask is not None, action_bounds), None
    if wishes.named:
        require_structure(algorithm, wishes.named)
        padded = padded_spec(env, drop, mask, max_length, text_length)
        if (structure := structure_of(env, padded, wishes)) is not None:
            config, selects = structure.to_config(), selects_of(structure)
    if mask is not None:
        if isinstance(algorithm, type):  # A name may stand only for a form of action.
            require_masking(name_of(algorithm))
        env = reader = wrappers.ReadMask(env, mask, config)
        if reader.key:  # It comes back as the leaf "action_mask", which is no feature.
            dropped = paths_to_drop(declared_spec(env), () if drop is None else drop)
            drop = [*dropped, reader.key]
    env = adapt_observation(env, tags, drop, text_length, max_length, selects, pretrained, config)
    env = _adapt_action(env, algorithm, num_intervals, action_bounds, config)
    if mask is not None and config is None:
        env = wrappers.ObserveMask(env)
    note_algorithm(env, algorithm)
    return env


def _checked_for(algorithm: type | str | None, batch: AdaptedBatch) -> AdaptedBatch:
    lacks_last_masks = batch.masks is not None and batch.masks.is_from_method
    if lacks_last_masks and batch.mode is Autoreset.SAME_STEP and name_of(algorithm) in Q_LEARNERS:
        raise ValueError(
            f"The target of {name_of(algorithm)} reads an episode's last mask, and a method cannot "
            "give that once the same step has reset the row. Show the mask in the observation or "
            'in info, or build the batch in the mode "next_step" or "disabled".'
        )
    return batch


def _adapt_action(
    env: gym.Env,
    algorithm: type | str | None,
    num_intervals: LevelCounts,
    action_bounds: ActionBounds,
    structure: Config | None,
) -> gym.Env:
    form = form_for(algorithm)
    if form in ("any", "box") and _config.plain(num_intervals) != DEFAULT_LEVELS:
        raise ValueError(
            f"num_intervals={num_intervals} asks for levels, and numbers stay continuous for "
            f"algorithm={name_of(algorithm)}. Leave it out, or use algorithm=sb3.FactorizedDQN, "
            "whose form PPO takes too."
        )
    if structure is not None and form != "any":
        form = "discrete"  # One flag for each of its members can say what is legal.
    packed = wrappers.PackAction(
        env, form, num_intervals=num_intervals, action_bounds=action_bounds
    )
    if structure is not None:
        return wrappers.ObeyStructure(packed, structure)
    pipeline = packed._pipeline
    # SB3 acts in float32, and an unnamed algorithm may be one that makes NaN of this Box.
    needs_check = pipeline.source.dtype is torch.float16 or (
        algorithm is None and rescaling_problem(pipeline) is not None
    )
    is_checked = not needs_check or stack.read(env).find(PackingShell) is not None
    if changes_nothing(pipeline) and is_checked:
        return env
    if form == "any" and action_bounds is None and is_uniform(pipeline.source):
        return wrappers.FlattenAction(env)  # The same, under the name that env.spec always had.
    return packed


def _check_environment(env: object) -> None:
    """Refuse anything but one Gymnasium environment."""
    if isinstance(env, gym.Env):
        return
    if is_game(env):
        raise TypeError(
            f"{type(env).__name__} is a PettingZoo environment, which has several agents, and "
            "adapt takes one gymnasium.Env. Use sb3.adapt_agents, with a function that makes it."
        )
    raise TypeError(
        f"Expected a gymnasium.Env or a VectorEnv, got {type(env).__name__}. Adapt each "
        "environment before you vectorize with SB3, as in make_vec_env(..., wrapper_class=adapt)."
    )
