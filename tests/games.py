"""Small games of both kinds whose players come, go and take extra turns at random.

All that happens follows from an episode's ``story`` and the moves, so it can be played again. An
observation is the player's number, the story, the time, and the sum of all moves so far.
"""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import AECEnv, ParallelEnv

OPTIONS, ROW = 4, Box(0, np.inf, (4,))


class _Rules:
    def __init__(self, players=3, masks="info", risk=0.2):
        self.possible_agents = [f"p{n}" for n in range(players)]
        self.metadata, self.render_mode = {"name": "drawn"}, None
        self.masks, self.risk, self.episodes = masks, risk, []
        self._stories, self._buffers = np.random.default_rng(0), {}

    def observation_space(self, name):
        return Dict(row=ROW, action_mask=MultiBinary(OPTIONS)) if self.masks == "key" else ROW

    def action_space(self, name):
        return Discrete(OPTIONS, start=1)

    def _begin(self, seed, options):
        if seed is not None:
            self._stories = np.random.default_rng(seed)
        self.story = (options or {}).get("story", int(self._stories.integers(2**20)))
        self.rng, self.time, self.total = np.random.default_rng(self.story), 0, 0
        self.episodes.append((self.story, []))
        self.late = [name for name in self.possible_agents if self.rng.random() < 0.3][:-1]
        self.agents = [name for name in self.possible_agents if name not in self.late]

    def _mask(self, name):
        number = self.possible_agents.index(name)
        forbidden = (number + self.time + np.arange(2)) % OPTIONS if self.masks else []
        return np.int8([option not in forbidden for option in range(OPTIONS)])

    def _info(self, name):
        return {"action_mask": self._mask(name)} if self.masks == "info" else {}

    def observe(self, name):
        row = self._buffers.setdefault(name, np.zeros(4, np.float32))  # Reused, as simulators do.
        row[:] = self.possible_agents.index(name), self.story, self.time, self.total
        return {"row": row, "action_mask": self._mask(name)} if self.masks == "key" else row

    def _move(self, moves):
        """The rewards, terminations and truncations. A player may have joined."""
        assert all(self._mask(name)[move - 1] for name, move in moves.items())
        self.episodes[-1][1].append(moves)
        self.time, self.total = self.time + 1, self.total + sum(moves.values())
        draws = dict(
            zip(self.agents, self.rng.random((len(self.agents), 2)) < self.risk, strict=True)
        )
        if self.late and self.rng.random() < 0.5:
            self.agents = [*self.agents, self.late.pop()]
            draws[self.agents[-1]] = (False, False)
        rewards = {name: float(self.rng.integers(-3, 4) + self.total % 2) for name in self.agents}
        return rewards, *({name: bool(draw[n]) for name, draw in draws.items()} for n in (0, 1))

    def state(self):
        return np.float32([self.story, self.time])


class Together(_Rules, ParallelEnv):
    def reset(self, seed=None, options=None):
        self._begin(seed, options)
        return self._for_each(self.observe), self._for_each(self._info)

    def _for_each(self, function):
        return {name: function(name) for name in self.agents}

    def step(self, moves):
        assert list(moves) == self.agents, "a move of a dead player, or none of a living one"
        rewards, terminated, truncated = self._move(moves)
        observations, infos = self._for_each(self.observe), self._for_each(self._info)
        self.agents = [name for name in self.agents if not (terminated[name] or truncated[name])]
        return observations, rewards, terminated, truncated, infos


class InTurns(_Rules, AECEnv):
    def reset(self, seed=None, options=None):
        self._begin(seed, options)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self._skip_agent_selection = None
        self._pass_on()

    def _pass_on(self):
        self.infos = {name: self._info(name) for name in self.agents}
        living = [n for n in self.agents if not (self.terminations[n] or self.truncations[n])]
        self.agent_selection = (living or self.agents)[
            self.rng.integers(len(living or self.agents))
        ]

    def step(self, move):
        name = self.agent_selection
        if self.terminations[name] or self.truncations[name]:
            self._was_dead_step(move)  # It refuses any move but None.
            return
        self.rewards, self.terminations, self.truncations = self._move({name: move})
        self._cumulative_rewards[name] = 0
        self._cumulative_rewards = {n: self._cumulative_rewards.get(n, 0) for n in self.agents}
        self._accumulate_rewards()
        self._pass_on()
        self._deads_step_first()


def _seen(game, name):
    observation = game.observe(name)
    row = observation["row"] if game.masks == "key" else observation
    return row.tolist(), game._mask(name).tolist()


def own_loop(game, story, moves):
    """For each player, each ``(seen, reward, terminated, truncated)`` of PettingZoo's loop."""
    shown, moves = {}, iter(moves)
    game.reset(options={"story": story})
    if isinstance(game, AECEnv):
        for name in game.agent_iter():
            _, reward, terminated, truncated, _ = game.last()
            shown.setdefault(name, []).append((_seen(game, name), reward, terminated, truncated))
            move = {name: None} if terminated or truncated else next(moves, None)
            if move is None:
                break
            game.step(move[name])
        return shown
    shown = {name: [(_seen(game, name), 0, False, False)] for name in game.agents}
    for joint in moves:
        _, *results, _ = game.step(joint)
        for name in results[0]:
            shown.setdefault(name, []).append((_seen(game, name), *(r[name] for r in results)))
    return shown
