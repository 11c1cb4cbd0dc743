"""Drawn stacks around a batch give what ``DummyVecEnv`` gives, returns too, or are refused."""

import re
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import vector
from hypothesis import event, example, given
from hypothesis import strategies as st
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor

import gym_specs as gs
from gym_specs import sb3
from tests.batches import GYMNASIUM_NAMES, HAS_MODES, Unknown, batch_of

ROWS, STEPS = 2, 24
REFUSALS = re.compile(
    "VecMonitor would count|is idle, and SAC|goes wrong when only some rows|reuses its observation"
    "|but not the last ones"
)


class Drifting(gym.Env):
    """Ends at random, in either way or in both, and may show one array again and again."""

    observation_space, action_space = Box(-99, 99, (2,)), Box(-1, 1)

    def __init__(self, reuses):
        self.place, self.show = np.zeros(2, np.float32), np.asarray if reuses else np.copy

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[:] = self.np_random.random(2)
        return self.show(self.place), {}

    def step(self, action):
        self.place += action + self.np_random.random(2, np.float32)
        ends = (self.np_random.random(2) < 0.2).tolist()
        return self.show(self.place), float(self.np_random.integers(9)), *ends, {}


def halved(x):
    return x / 2


# Each wrapper of one environment, with the vector wrapper that does the same, if there is one.
WRAPPERS = {
    "monitor": (Monitor, None),
    "time limit": (partial(wrappers.TimeLimit, max_episode_steps=3), None),
    "statistics": (wrappers.RecordEpisodeStatistics, vector.RecordEpisodeStatistics),
    "clipped": (
        partial(wrappers.ClipReward, max_reward=2),
        partial(vector.ClipReward, max_reward=2),
    ),
    "halved": (
        partial(wrappers.TransformObservation, func=halved, observation_space=None),
        partial(vector.TransformObservation, func=halved),
    ),
    "scaled": (
        partial(gs.ScaleObservation, scaler="min_max"),
        partial(gs.wrappers.vector.ScaleObservation, scaler="min_max"),
    ),
    "unknown": (gym.Wrapper, Unknown),
}
OUTSIDE = [lambda env: env, VecMonitor, partial(VecFrameStack, n_stack=2)]


def wrapped(env, names, form=0):
    for name in names:
        env = WRAPPERS[name][form](env)
    return env


def plain(observation):
    return np.array(observation["observation"] if isinstance(observation, dict) else observation)


def transitions_of(env, adapted=None):
    """For each row, those of its real steps. Its actions follow from how many it has made."""
    env.seed(0)
    rows, batch = [[] for _ in range(ROWS)], env.reset()
    for _ in range(STEPS):
        before = plain(batch)
        batch, rewards, dones, infos = env.step(np.float32([[np.cos(len(row))] for row in rows]))
        for n, info in enumerate(infos):
            if adapted is not None and adapted.were_idle[n]:
                assert (rewards[n], dones[n], "episode" in info) == (0, True, False)
                continue
            after = plain(info["terminal_observation"]) if dones[n] else plain(batch)[n]
            report = [info.get("episode", {}).get(key, -1) for key in "rl"]
            flags = [dones[n], info.get("TimeLimit.truncated", False)]
            rows[n].append([*before[n], *after, rewards[n], *flags, *report])
    return rows


@st.composite
def stacks(draw):
    """A mode, the wrappers around each environment, and those around the batch."""
    mode = draw(st.sampled_from(list(GYMNASIUM_NAMES) if HAS_MODES else ["next_step"]))
    names = draw(st.lists(st.sampled_from(list(WRAPPERS)), max_size=4, unique=True))
    if {"monitor", "statistics"} <= set(names):  # Gymnasium refuses a second report.
        names.remove("monitor")
    count = draw(st.integers(0, len(names)))
    outer = [name for name in names[count:] if WRAPPERS[name][1]]
    if mode == "same_step" and "halved" in outer:  # And this.
        outer.remove("halved")
    return mode, names[:count], outer


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
@pytest.mark.filterwarnings("error::UserWarning")
@given(
    stack=stacks(),
    kind=st.sampled_from([SyncVectorEnv] * 5 + [AsyncVectorEnv]),
    reuses=st.booleans(),
    outside=st.sampled_from(OUTSIDE),
    algorithm=st.sampled_from([None, "PPO", "SAC"]),
    idle_rows=st.sampled_from([None, "keep", "skip"]),
)
@example(
    stack=("next_step", ["monitor", "clipped", "time limit"], []),
    kind=SyncVectorEnv,
    reuses=False,
    outside=OUTSIDE[0],
    algorithm="PPO",
    idle_rows=None,
)
def test_drawn_stacks(stack, kind, reuses, outside, algorithm, idle_rows):
    def single():
        env = wrapped(Drifting(reuses=False), [*inner, *outer])
        return env if {"monitor", "statistics"} & {*inner, *outer} else Monitor(env)

    mode, inner, outer = stack
    expected = transitions_of(outside(DummyVecEnv([single] * ROWS)))
    batch = batch_of(lambda: wrapped(Drifting(reuses), inner), mode, ROWS, kind)
    try:
        adapted = sb3.adapt(wrapped(batch, outer, 1), algorithm=algorithm, idle_rows=idle_rows)
        got = transitions_of(outside(adapted), adapted)
    except ValueError as error:
        if not (refusal := REFUSALS.search(str(error))):
            raise
        event(f"refused: {refusal[0]}")
        return
    finally:
        batch.close()
    for own, oracle in zip(got, expected, strict=True):
        assert len(own) >= STEPS / 2
        np.testing.assert_allclose(own, oracle[: len(own)], atol=1e-6)
