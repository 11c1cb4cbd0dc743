"""``fill_buffer``: recorded episodes, stored as if the model had played them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from gym_specs import _tree
from gym_specs._tree import Value
from gym_specs.export import Conversion
from gym_specs.export._internal import StrictReader
from gym_specs.sb3._games._games import Games
from gym_specs.sb3._make._model import Made
from gym_specs.sb3._replay._buffer import SpecReplayBuffer, Transitions
from gym_specs.stack import Stack

_CHANGING_REWARDS = (
    gym.RewardWrapper,
    gym.vector.VectorRewardWrapper,
    gym.wrappers.NormalizeReward,
    gym.wrappers.vector.NormalizeReward,
    VecNormalize,
)
_DELAYING_REWARDS = "DelayedRewardWrapper"  # Of rl-zoo.


def fill_buffer(
    model: OffPolicyAlgorithm,
    dataset: Any,
    *,
    mask: str | None = None,
    env: gym.Env | None = None,
    outside: type | None = None,
    ignore: Iterable[type] = (),
) -> int:
    """Add a Minari dataset to a model's :class:`SpecReplayBuffer`, through the model's wrappers.

    :param dataset: episodes of the bare environment.
    :param mask: the key of the episodes' ``infos`` that holds the action mask. By default it is
        the name by which the model finds its mask.
    :param env: for a model that is not of ``make`` and has workers, one environment like theirs.
    :param outside: a wrapper class. The dataset was recorded behind it and all inside it.
    :param ignore: wrapper classes that change neither observations, actions nor rewards.
    :returns: the number of transitions that it added.
    :raises TypeError: for another buffer, a game, or a wrapper that cannot be reproduced.
    :raises ValueError: for a dataset that is larger than the buffer, or an episode that does not
        fit the environment. Nothing is added then.
    """
    if isinstance(model, Made):
        model._require_env("fill its buffer")
    buffer = getattr(model, "replay_buffer", None)
    if not isinstance(buffer, SpecReplayBuffer):
        raise TypeError(
            f"fill_buffer needs a SpecReplayBuffer, and this model has {type(buffer).__name__}. "
            "Use sb3.make with DQN, SAC or their kin, or replay_buffer_class=sb3.SpecReplayBuffer."
        )
    if not hasattr(dataset, "iterate_episodes"):
        raise TypeError(
            f"Expected a Minari dataset, got {type(dataset).__name__}. Use minari.load_dataset."
        )
    if dataset.total_steps > (capacity := buffer.buffer_size * buffer.n_envs):
        raise ValueError(
            f"The dataset has {dataset.total_steps:,} steps, and the buffer holds {capacity:,}. "
            "Raise buffer_size, or choose episodes with dataset.filter_episodes."
        )
    converter = _Converter(model, _stack_of(model, env, StrictReader(outside, ignore)), mask)
    # All episodes may not fit in memory, so each is converted once to check it, and once to add it.
    for episode in dataset.iterate_episodes():
        try:
            converter.transitions(episode)
        except ValueError as error:
            raise ValueError(f"Episode {episode.id}: {error}") from error
    for episode in dataset.iterate_episodes():
        buffer._add_episode(converter.transitions(episode))
    return int(dataset.total_steps)


def _stack_of(model: OffPolicyAlgorithm, single: gym.Env | None, reader: StrictReader) -> Stack:
    """The wrappers up to any VecNormalize, since a buffer holds what that one is given."""
    normalizer = model.get_vec_normalize_env()
    own = model.get_env() if normalizer is None else normalizer.venv
    if own is None:
        raise ValueError("This model has no environment. Load it with the one that it trains on.")
    if reader.tolerant(own).find(Games) is not None:
        raise TypeError("A Minari dataset has one player, and this model plays a game.")
    given = model._env_to_export(single) if isinstance(model, Made) else single
    return reader.read(own if given is None else given, holder=own)


class _Converter:
    """Turns an episode of the bare environment into what the model would have stored."""

    def __init__(self, model: OffPolicyAlgorithm, stack: Stack, mask_name: str | None) -> None:
        self._model, self._conversion = model, Conversion(stack)
        self._reward_functions = _reward_functions(stack)
        self._mask_route, self._mask_name = stack.shown_mask, mask_name
        if mask_name is not None and self._mask_route is None:
            raise ValueError("This model obeys no mask. Leave mask= out, or give it to make too.")

    def transitions(self, episode: Any) -> Transitions:
        """An episode has one more observation than actions."""
        masks = self._masks(episode)
        seen = self._conversion.encode_observations(episode.observations, masks)
        acted_on = None if masks is None else _tree.map_plain(lambda rows: rows[:-1], masks)
        actions = self._conversion.encode_actions(episode.actions, acted_on)
        if isinstance(self._model.action_space, gym.spaces.Box):
            actions = self._model.policy.scale_action(actions)
        rewards = np.asarray(episode.rewards)
        for function in self._reward_functions:
            rewards = np.array([float(function(reward)) for reward in rewards])
        if not np.isfinite(rewards).all():
            raise ValueError("A reward is NaN or inf. Leave it out with dataset.filter_episodes.")
        terminated = np.asarray(episode.terminations, bool)
        truncated = np.asarray(episode.truncations, bool)
        return Transitions(
            observations=_tree.map_plain(lambda rows: rows[:-1], seen),
            actions=actions,
            next_observations=_tree.map_plain(lambda rows: rows[1:], seen),
            rewards=rewards,
            dones=terminated | truncated,
            timeouts=truncated & ~terminated,
        )

    def _masks(self, episode: Any) -> Value:
        route = self._mask_route
        if route is None:
            return None
        if self._mask_name is None and route.key in dict(_tree.nodes(episode.observations)):
            assert route.key is not None
            return _tree.get(episode.observations, route.key)
        name, infos = self._mask_name or route.source, episode.infos or {}
        if name not in infos:
            raise ValueError(
                f"The model obeys a mask, and the infos have no {name!r}, but {list(infos)}. "
                "Record it with record_infos=True, and name its key as mask=."
            )
        return infos[name]


def _reward_functions(stack: Stack) -> list[Callable[[SupportsFloat], SupportsFloat]]:
    """Those of the wrappers, from the inside out. Any other may depend on the past."""
    functions: list[Callable[[SupportsFloat], SupportsFloat]] = []
    for layer in stack.wrappers:
        if isinstance(layer.env, gym.wrappers.TransformReward):
            functions.append(layer.env.reward)
        elif isinstance(layer.env, _CHANGING_REWARDS) or layer.name == _DELAYING_REWARDS:
            raise TypeError(
                f"{layer.name} changes rewards in a way that fill_buffer cannot repeat. Use "
                "TransformReward, ClipReward or normalize_reward= of make. For a dataset that was "
                f"recorded behind it, pass outside={layer.name}."
            )
    return functions
