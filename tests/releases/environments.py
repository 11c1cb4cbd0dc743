"""Environments that show the same on every version of Gymnasium. Stored pickles name them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from pettingzoo import AECEnv, ParallelEnv


class Mission(spaces.Space):
    """A foreign space of strings, like MiniGrid's."""

    TEXTS = ("go left", "öffne die Tür", "pick up the key", "wait")

    def __init__(self):
        super().__init__(dtype=str)

    def sample(self, mask=None, probability=None):
        return self.TEXTS[self.np_random.integers(len(self.TEXTS))]

    def contains(self, x):
        return x in self.TEXTS

    def __eq__(self, other):
        return isinstance(other, Mission)


def ordered(**members):
    return spaces.Dict(list(members.items()))


def box(low, high, dtype=np.float32):
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def unbounded(*shape):
    return spaces.Box(-np.inf, np.inf, shape)


def arm():
    return spaces.Tuple([box([-1, 0], [3, 50]), unbounded(3), spaces.Discrete(3, start=-1)])


OBSERVATIONS = {
    "everything": lambda: ordered(
        view=ordered(small=image(9, 5, 3), large=image(36, 40, 3)),
        arm=arm(),
        grid=image(5, 5, 3),
        word=spaces.Text(6, charset="zebra 1"),
        mission=Mission(),
        dials=spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
        flags=spaces.MultiBinary(3),
        heat=box(-10, 40),
        debug=unbounded(2),
    ),
    "nested": lambda: ordered(z=box([0], [8]), arm=arm(), debug=unbounded(2)),
    "flat": lambda: ordered(speed=unbounded(2), angle=box([-1, 0], [3, 50])),
    "odd_keys": lambda: spaces.Dict([("a.b", box([0], [4])), ("type", unbounded(2))]),
    "camera": lambda: ordered(camera=image(9, 5, 3), heat=box(-10, 40), speed=unbounded(2)),
    "two_images": lambda: ordered(last=image(36, 40, 3), first=image(3, 9, 9)),
    "image_and_state": lambda: ordered(camera=image(36, 40, 3), speed=unbounded(2)),
    "goals": lambda: ordered(
        observation=unbounded(2),
        achieved_goal=spaces.Discrete(5, start=10),
        desired_goal=spaces.Discrete(5, start=10),
    ),
    "varying": lambda: ordered(
        cars=spaces.Sequence(box([0], [9])), either=spaces.OneOf([spaces.Discrete(2), unbounded(2)])
    ),
    "bounded": lambda: box([-1, -1, -8], [1, 1, 8]),
    "unbounded": lambda: unbounded(3),
    "single": lambda: unbounded(1),
    "pair": lambda: spaces.Tuple([box([-1, 0], [3, 50]), unbounded(3)]),
    "scalar": lambda: box(-10, 40),
    "start": lambda: spaces.Discrete(4, start=10),
    "text": lambda: spaces.Text(6, charset="zebra 1"),
    "mission": Mission,
    "channels_last": lambda: image(36, 40, 3),
    "channels_first": lambda: image(3, 36, 40),
    "almost_large": lambda: image(35, 40, 3),
    "planes": lambda: image(12, 8, 8),
    "small": lambda: image(9, 5, 3),
    "gray": lambda: image(9, 6),
    "depth": lambda: spaces.Box(0, 4, (9, 5, 1)),
    "own_mask": lambda: ordered(speed=unbounded(2), legal=box([0.1, 0, 0], [1, 0, 1])),
    "board": lambda: ordered(action_mask=spaces.MultiBinary(3), observation=unbounded(2)),
    "rows": lambda: unbounded(4, 2),
    "cars": lambda: spaces.Sequence(unbounded(2)),
    "network": lambda: spaces.Graph(unbounded(2), box([0], [4])),
    "either": lambda: spaces.OneOf([box([0], [9]), unbounded(2)]),
    "jobs": lambda: ordered(
        jobs=spaces.Sequence(ordered(size=unbounded(2), kind=spaces.Discrete(3, start=1))),
        speed=unbounded(2),
    ),
    "plant": lambda: ordered(
        network=spaces.Graph(unbounded(2), box([0], [4])),
        either=spaces.OneOf([spaces.Discrete(2), unbounded(2)]),
        words=spaces.Sequence(spaces.Text(3, charset="ab")),
    ),
}
ACTIONS = {
    "index": lambda: spaces.Discrete(3),
    "start": lambda: spaces.Discrete(4, start=10),
    "box": lambda: box([-2, 0], [2, 5]),
    "indices": lambda: ordered(
        tool=spaces.Discrete(3, start=-1),
        grip=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 4], start=[5, 0])]),
    ),
    "boxes": lambda: ordered(steer=box([-1], [1]), gas=spaces.Tuple([box([0, 2], [1, 6])])),
    "mixed": lambda: ordered(steer=box([-1], [1]), gear=spaces.Discrete(3, start=1)),
    "job_or_wait": lambda: spaces.OneOf([spaces.Discrete(3), box([0], [2])]),
}


def draw(space, random):
    """A member of a space, from a ``RandomState``: NumPy never changes that stream."""
    if isinstance(space, spaces.Dict):
        return {key: draw(space[key], random) for key in sorted(space.keys())}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(member, random) for member in space)
    if isinstance(space, spaces.Sequence):
        return tuple(draw(space.feature_space, random) for _ in range(random.randint(1, 4)))
    if isinstance(space, spaces.OneOf):
        branch = random.randint(len(space.spaces))
        return branch, draw(space.spaces[branch], random)
    if isinstance(space, spaces.Graph):
        nodes = np.stack([draw(space.node_space, random) for _ in range(random.randint(2, 4))])
        edges = np.stack([draw(space.edge_space, random) for _ in range(random.randint(1, 4))])
        links = random.randint(len(nodes), size=(len(edges), 2)).astype(np.int32)
        return spaces.GraphInstance(nodes, edges, links)
    if isinstance(space, Mission):
        return space.TEXTS[random.randint(len(space.TEXTS))]
    if isinstance(space, spaces.Text):
        length = random.randint(1, space.max_length + 1)
        return "".join(random.choice(sorted(space.character_set), length))
    if isinstance(space, spaces.Discrete):
        return np.int64(space.start + random.randint(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return (space.start + random.randint(space.nvec)).astype(space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return random.randint(2, size=space.shape).astype(space.dtype)
    low = np.where(np.isfinite(space.low), space.low, -3).astype(float)
    high = np.where(np.isfinite(space.high), space.high, 9).astype(float)
    # Short repeats keep the stored images small.
    shares = np.resize(random.randint(64, size=61) / 64, space.shape)
    return np.asarray(low + shares * (high - low)).astype(space.dtype)


class Scripted(gym.Env):
    """Its n-th observation depends on n alone. ``received`` is the last action."""

    def __init__(self, observation="bounded", action="index"):
        self.observation_space = OBSERVATIONS[observation]()
        self.action_space = ACTIONS[action]()
        self.shown, self.received = 0, None

    def _observe(self):
        self.shown += 1
        return draw(self.observation_space, np.random.RandomState(self.shown))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        assert action in self.action_space, action
        self.received = action
        return self._observe(), float(self.shown % 3), self.shown % 7 == 0, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 100 * achieved_goal + desired_goal


class Masked(Scripted):
    """Its method ``legal`` forbids one option of each choice, in turn, but never the first."""

    def legal(self, space=None):
        space = self.action_space if space is None else space
        if isinstance(space, spaces.Dict):
            return {key: self.legal(member) for key, member in space.items()}
        if isinstance(space, spaces.OneOf):
            return tuple(map(self.legal, space.spaces))
        if isinstance(space, spaces.Box):
            return None
        return (np.arange(space.n) != 1 + self.shown % (space.n - 1)).astype(np.int8)


class MaskedInInfo(Masked):
    """Its mask is also the key "allowed" of ``info``."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"allowed": self.legal()}

    def step(self, action):
        return *super().step(action)[:4], {"allowed": self.legal()}


class MaskedInObservation(Masked):
    """Its mask replaces the key "action_mask" of the observation."""

    def _observe(self):
        return {**super()._observe(), "action_mask": self.legal()}


def stacked(space, rows):
    """Members of a space, as a vector environment stacks them."""
    return concatenate(space, rows, create_empty_array(space, len(rows)))


class SameStepBatch(gym.vector.VectorEnv):
    """Rows of :class:`Masked`, each of which is reset in the step that ends its episode."""

    def __init__(self, observation, action, size):
        self.rows = [Masked(observation, action) for _ in range(size)]
        for position, row in enumerate(self.rows):
            row.shown = 3 * position
        self.num_envs, self.metadata, self.received = size, {"autoreset_mode": "same_step"}, None
        self.single_observation_space = self.rows[0].observation_space
        self.single_action_space = self.rows[0].action_space
        self.observation_space = batch_space(self.single_observation_space, size)
        self.action_space = batch_space(self.single_action_space, size)

    def legal(self):
        return [row.legal() for row in self.rows]

    def reset(self, *, seed=None, options=None):
        return stacked(self.single_observation_space, [row.reset()[0] for row in self.rows]), {}

    def step(self, actions):
        self.received = actions
        pairs = zip(self.rows, iterate(self.action_space, actions), strict=True)
        shown, rewards, ended, _, _ = map(list, zip(*(r.step(a) for r, a in pairs), strict=True))
        ended, finals = np.array(ended), np.full(self.num_envs, None)
        for position in np.flatnonzero(ended):
            finals[position], shown[position] = shown[position], self.rows[position].reset()[0]
        info = {"final_obs": finals, "_final_obs": ended} if ended.any() else {}
        observations = stacked(self.single_observation_space, shown)
        return observations, np.array(rewards), ended, np.zeros_like(ended), info


class ScriptedVector(gym.vector.VectorEnv):
    """The like for vector wrappers: pickles of Gymnasium's own do not cross its versions."""

    def __init__(self):
        self.num_envs, self.shown, self.received = 2, 0, None
        self.single_observation_space, self.single_action_space = unbounded(3), ACTIONS["box"]()
        self.observation_space = batch_space(self.single_observation_space, 2)
        self.action_space = batch_space(self.single_action_space, 2)

    _observe = Scripted._observe

    def reset(self, *, seed=None, options=None):
        return self._observe(), {}

    def step(self, actions):
        self.received = actions
        return self._observe(), np.zeros(2), np.zeros(2, bool), np.zeros(2, bool), {}


class ScriptedGame(ParallelEnv):
    """A game of one player, whose state is the number of observations so far."""

    possible_agents, metadata, render_mode = ("only",), {"name": "scripted"}, None

    def __init__(self):
        self._env, self.agents = Scripted("flat"), []

    def observation_space(self, agent):
        return self._env.observation_space

    def action_space(self, agent):
        return self._env.action_space

    def state(self):
        return np.float32([self._env.shown, 1])

    def reset(self, seed=None, options=None):
        self.agents = ["only"]
        return tuple({"only": part} for part in self._env.reset())

    def step(self, actions):
        return tuple({"only": part} for part in self._env.step(actions["only"]))


class ScriptedTurns(AECEnv):
    """A game in which two players take turns at one :class:`MaskedInObservation`."""

    possible_agents, metadata, render_mode = ("first", "second"), {"name": "turns"}, None

    def __init__(self):
        self._env = MaskedInObservation("board")

    def observation_space(self, agent):
        return self._env.observation_space

    def action_space(self, agent):
        return self._env.action_space

    def observe(self, agent):
        return self._observation

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self._show(self._env.reset()[0], 0.0, False)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self.agents.remove(self.agent_selection)
        else:
            self._show(*self._env.step(action)[:3])
        self.agent_selection = "second" if self.agent_selection == "first" else "first"

    def _show(self, observation, reward, has_ended):
        self._observation = observation
        self.rewards = self._cumulative_rewards = dict.fromkeys(self.agents, reward)
        self.terminations = dict.fromkeys(self.agents, has_ended)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}


def make(observation="bounded", action="index", kind=Scripted):
    """A :class:`Scripted` that has an ``env.spec``."""
    spec = EnvSpec(
        "Scripted-v0",
        f"{__name__}:{kind.__name__}",
        order_enforce=False,
        disable_env_checker=True,
        kwargs={"observation": observation, "action": action},
    )
    return gym.make(spec)


def doubled(x):
    return 2 * x


def renamed(observation):
    return {"height" if key == "z" else key: value for key, value in observation.items()}
