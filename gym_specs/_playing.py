"""Episodes of a bare environment or game, played one by one. It needs no torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from reprlib import repr as brief
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from gym_specs import _tree
from gym_specs._host._fit import fits
from gym_specs._host._masks import MASK_KEY, METHOD, FlatMask, method_without_arguments
from gym_specs._host._structure import Structure
from gym_specs._host._structured_masks import mask_layout
from gym_specs._tree import Value
from gym_specs.agent import Agent

# Where an environment has no time limit, an episode is cut after so many steps by default.
MAX_STEPS = 10_000
# Outside these, a sum of rewards is not the real return. They go by name, as SB3's need torch.
_DISTORTING = ("ClipReward", "ClipRewardEnv", "NormalizeReward", "EpisodicLifeEnv")

Info = Mapping[str, Any]


class Episode(NamedTuple):
    """The result of one episode."""

    total: float
    length: int
    was_cut: bool = False


@dataclass(frozen=True)
class Evaluation:
    """The result of :func:`evaluate`.

    :ivar returns: the sum of the rewards of each episode.
    :ivar lengths: the number of steps of each. In a game, those are one seat's moves.
    :ivar cut: how many were cut at ``max_steps``.
    """

    returns: np.ndarray
    lengths: np.ndarray
    cut: int

    @staticmethod
    def _of(episodes: Sequence[Episode]) -> Evaluation:
        returns, lengths, cut = zip(*episodes, strict=True)
        return Evaluation(np.array(returns, float), np.array(lengths), sum(cut))

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def error(self) -> float:
        """The standard error of the mean. It is NaN for one episode."""
        count = len(self.returns)
        return float(self.returns.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan

    def __repr__(self) -> str:
        count = len(self.returns)
        text = f"{self.mean:.6g} over 1 episode"
        if count > 1:
            text = f"{self.mean:.6g} +- {self.error:.3g} over {count} episodes"
        return f"{text}, {self.cut} of them cut" if self.cut else text


def has_time_limit(env: gym.Env) -> bool:
    """Whether it has Gymnasium's ``TimeLimit``."""
    return env.has_wrapper_attr("_max_episode_steps")


def check_fit(agent: Agent, env: gym.Env) -> None:
    """Raise unless ``env`` has the agent's spaces, and the wrappers that were left outside it."""
    found, layer = [], env
    while isinstance(layer, gym.Wrapper):
        found.append(type(layer).__name__)
        layer = layer.env
    if missing := [name for name in agent.info["outside"] if name not in found]:
        raise ValueError(
            f"The agent needs the wrappers {missing} around the environment. Register an id that "
            "has them and give that, or play with load_agent in Python."
        )
    if distorting := [name for name in found if name in _DISTORTING]:
        raise ValueError(
            f"{distorting} would change the agent's returns, and it needs none of them. Leave them "
            "out, or give AtariWrapper clip_reward=False and terminal_on_life_loss=False."
        )
    if twice := [name for name in agent.info["reproduced"] if name in found]:
        raise ValueError(
            f"The environment has the wrappers {twice}, and the agent holds those already. Give "
            "the bare environment."
        )
    for what, ours, theirs in (
        ("observation", agent.observation_space, env.observation_space),
        ("action", agent.action_space, env.action_space),
    ):
        if not fits(ours, theirs):
            raise ValueError(
                f"The agent has the {what} space {ours}, and the environment has {theirs}. Give "
                "the one that it was trained on."
            )
    _check_order(agent, env.action_space)


def _check_order(agent: Agent, action_space: gym.Space) -> None:
    """A flat mask has the order of the action's keys."""
    mask = agent._manifest.mask
    if mask is None or not fits(mask.space, action_space):
        return
    ours, theirs = FlatMask(mask.space).order(), FlatMask(action_space).order()
    if ours != theirs:
        raise ValueError(
            f"The agent reads masks in the order {ours}, and this action has {theirs}. Build its "
            "Dict from a list of pairs, in the agent's order."
        )


def id_of(agent: Agent) -> str:
    """Only an id that is registered already, so that a file cannot have a module imported."""
    info = agent.info
    env_id, advice = info["env_id"], "Name it: as ENV_ID after the file, or as env= in Python"
    if env_id is None:
        raise ValueError(f"The file names no environment. {advice}.")
    if ":" in env_id or env_id not in gym.registry:
        raise ValueError(
            f"The file names {env_id!r}, which is not registered. {advice}, and as module:Id if a "
            "module must register it."
        )
    if info["env_had_arguments"]:
        raise ValueError(
            f"The agent was trained on {env_id!r} with arguments that the file does not hold. "
            f"Register that environment under an id of its own. {advice}."
        )
    return env_id


def play_episode(
    agent: Agent,
    env: gym.Env,
    seed: int | None,
    max_steps: int | None,
    deterministic: bool = True,
    on_frame: Callable[[], None] | None = None,
) -> Episode:
    """One episode of an agent. ``on_frame`` is called after the reset and after each step."""
    agent.reset()
    observation, info = env.reset(seed=seed)
    mask_for, total, length, is_over = _mask_source(agent, env, info), 0.0, 0, False
    while True:
        if on_frame is not None:
            on_frame()
        if is_over and isinstance(report := info.get("episode"), Mapping):  # A Monitor's.
            total = float(report.get("r", total))
        if is_over or length == max_steps:
            return Episode(total, length, was_cut=not is_over)
        action = agent(observation, mask_for(info), deterministic=deterministic)
        observation, reward, terminated, truncated, info = env.step(action)
        total, length, is_over = total + float(reward), length + 1, terminated or truncated


def _mask_source(agent: Agent, env: gym.Env, first_info: Info) -> Callable[[Info], Value]:
    """As ``mask=`` of ``adapt`` finds it. Without a name of its own, the usual two are tried."""
    mask = agent._manifest.mask
    if mask is None or mask.key is not None:
        return lambda info: None
    names: list[Any] = [METHOD, MASK_KEY] if mask.source in (None, METHOD) else [mask.source]
    for name in names:
        if (method := method_without_arguments(env, name)) is not None:
            return lambda info: method()
        if name in first_info:
            return lambda info: info[name]
    raise ValueError(
        f"The agent needs a mask, and the environment has no method and no key of info in {names}. "
        "Give the environment that it was trained on."
    )


class Player(Protocol):
    """Plays one seat for one game: takes that seat's observation and mask, and gives its move."""

    def __call__(self, observation: Value, mask: Value, /) -> Value: ...


# Makes the player of one seat for a new game, given that seat's spaces.
PlayerFactory = Callable[[gym.Space, gym.Space], Player]


def agent_players(agent: Agent, deterministic: bool) -> PlayerFactory:
    """Each has a memory of its own, and all share the agent's network and its generator."""

    def new_player(observation_space: gym.Space, action_space: gym.Space) -> Player:
        check_seat(agent, observation_space, action_space)
        own, takes_mask = agent._for_a_new_game(), agent._manifest.mask is not None
        return lambda seen, mask: own(
            seen, mask if takes_mask else None, deterministic=deterministic
        )

    return new_player


def check_seat(agent: Agent, observation_space: gym.Space, action_space: gym.Space) -> None:
    """Raise unless an agent can be the player that has these spaces."""
    if not _fits_spaces(agent, observation_space, action_space):
        raise ValueError(
            f"This player has {observation_space} -> {action_space}, and gets {agent!r}. Give it "
            "an agent that was trained for its seat."
        )
    _check_order(agent, action_space)


def check_move(layout: FlatMask, action: Value, observation: Value, mask: Value) -> None:
    """Raise unless a player's mask allows its move."""
    if not layout.allows(layout.read(mask), action, observation):
        raise ValueError(
            f"This player made the illegal move {brief(action)} under the mask {brief(mask)}. Let "
            "it obey the mask, or train it with one."
        )


def _fits_spaces(agent: Agent, observation_space: gym.Space, action_space: gym.Space) -> bool:
    sees = fits(agent.observation_space, observation_space)
    return sees and fits(agent.action_space, action_space)


def seats_for(agent: Agent, game: Any) -> list[Hashable]:
    """The players of a game whose spaces are the agent's."""
    spaces = {n: (game.observation_space(n), game.action_space(n)) for n in game.possible_agents}
    if seats := [name for name in spaces if _fits_spaces(agent, *spaces[name])]:
        return seats
    raise ValueError(f"{agent!r} fits no player of this game, which has {spaces}.")


def mask_name_of(agent: Agent) -> str:
    """The name under which a game gave its masks in the agent's training."""
    mask = agent._manifest.mask
    return MASK_KEY if mask is None or mask.source is None else mask.source


def mask_layouts(
    game: Any, seats: Sequence[Hashable], structure: Structure | None, weights: _tree.Path | None
) -> dict[Hashable, FlatMask]:
    """What reads each player's masks. Those with the spaces of these seats keep their rules."""

    def spaces_of(name: Hashable) -> tuple[gym.Space, gym.Space]:
        return game.observation_space(name), game.action_space(name)

    alike = list(map(spaces_of, seats))
    return {
        name: mask_layout(game.action_space(name), structure, weights)
        if spaces_of(name) in alike
        else FlatMask(game.action_space(name))
        for name in game.possible_agents
    }


def random_players(layout: FlatMask, rng: np.random.Generator) -> PlayerFactory:
    """They take each legal option equally often."""

    def move(observation: Value, mask: Value) -> Value:
        return layout.random_action(layout.read(mask), rng, observation)

    return lambda *spaces: move


def has_turns(game: object) -> bool:
    """Whether its players move one after another, and not all at once."""
    return hasattr(game, "agent_iter")


def lineups(game: Any, seats: Sequence[Hashable], has_rival: bool) -> list[list[Hashable]]:
    """The teams that a policy for these seats plays in turn, one in each episode.

    Where all move at once it plays them together, unless that would leave its rival no seat.
    """
    if has_turns(game) or (has_rival and set(seats) == set(game.possible_agents)):
        return [[seat] for seat in seats]
    return [list(seats)]


class Match:
    """Games between a team that shares one policy, and the others.

    :param others: who plays each seat that the team does not have.
    :param layouts: those of :func:`mask_layouts`.
    :param mask: the name of the action mask, in a player's observation or its ``info``.
    """

    def __init__(
        self,
        game: Any,
        ours: PlayerFactory,
        others: Mapping[Hashable, PlayerFactory],
        layouts: Mapping[Hashable, FlatMask],
        mask: str = MASK_KEY,
    ) -> None:
        self._game, self._ours, self._others, self._mask = game, ours, others, mask
        self._layouts = layouts

    def play(
        self,
        team: Sequence[Hashable],
        seed: int | None,
        max_steps: int,
        on_frame: Callable[[], None] | None = None,
    ) -> Episode:
        """One game. Its return is the mean over those of the team who took part."""
        self._players: dict[Hashable, Player] = {}
        for name in self._game.possible_agents:
            new_player = self._ours if name in team else self._others[name]
            with _tree.at((name,)):
                spaces = self._game.observation_space(name), self._game.action_space(name)
                self._players[name] = new_player(*spaces)
        self._moves = dict.fromkeys(self._game.possible_agents, 0)
        self._max_steps, self._was_cut = max_steps, False
        totals: dict[Hashable, float] = {}
        for rewards in self._turns(seed) if has_turns(self._game) else self._rounds(seed):
            if on_frame is not None:
                on_frame()
            for name in rewards.keys() & set(team):
                totals[name] = totals.get(name, 0.0) + float(rewards[name])
        total = sum(totals.values()) / max(len(totals), 1)
        return Episode(total, max(self._moves[name] for name in team), self._was_cut)

    def _turns(self, seed: int | None) -> Iterator[Mapping[Hashable, float]]:
        """What each player has earned, after the reset and after each move."""
        game = self._game
        game.reset(seed=seed)
        yield {}
        for name in game.agent_iter():
            observation, reward, terminated, truncated, info = game.last()
            has_ended = terminated or truncated
            if not has_ended and self._moves[name] >= self._max_steps:
                self._was_cut = True
                yield game._cumulative_rewards  # What each would get at its next turn.
                return
            game.step(None if has_ended else self._move(name, observation, info))
            yield {name: reward}

    def _rounds(self, seed: int | None) -> Iterator[Mapping[Hashable, float]]:
        """As :meth:`_turns`, where all move at once."""
        game, ended = self._game, set[Hashable]()  # A game may go on listing those who have ended.
        observations, infos = game.reset(seed=seed)
        yield {}
        while living := [name for name in game.agents if name not in ended]:
            if max(self._moves.values()) >= self._max_steps:
                self._was_cut = True
                return
            moves = {n: self._move(n, observations[n], infos.get(n, {})) for n in living}
            observations, rewards, terminated, truncated, infos = game.step(moves)
            yield {name: reward for name, reward in rewards.items() if name not in ended}
            ended = {n for n in game.agents if terminated.get(n) or truncated.get(n)}

    def _move(self, name: Hashable, observation: Value, info: Info) -> Value:
        layout, mask = self._layouts[name], self._mask_in(observation, info)
        self._moves[name] += 1
        with _tree.at((name,)):
            if layout.allows_nothing(mask):  # It only waits, and the game ignores its move.
                return layout.sample(layout.read(None), np.random.default_rng(0))
            action = self._players[name](observation, mask)
            check_move(layout, action, observation, mask)
        return action

    def _mask_in(self, observation: Value, info: Info) -> Value:
        for name in (self._mask, MASK_KEY):  # An agent may have had its masks from a method.
            if (key := _tree.find(observation, name)) is not None:
                return _tree.get(observation, key)
            if name in info:
                return info[name]
        return None
