"""Saved SpecReplayBuffers: how each is filled, and what it gives after it is loaded."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence

from gym_specs import sb3
from tests.releases.behaviour import plain
from tests.replay import Noise, held, play

# The arguments of each. A directory is relative, so that it can be loaded anywhere.
BUFFERS = {"in_memory": {"n_steps": 3, "gamma": 0.5}, "in_files": {"directory": "replay_files"}}


def filled(name):
    """A leaf of every layout, after a turn of the ring."""
    jobs, vector = Sequence(Box(1, 2, (2,))), Box(0, 1, (6,))
    space = Dict(frames=vector, jobs=jobs, seen=MultiBinary(200), state=vector, turn=Discrete(3))
    env = sb3.adapt(Noise(space), max_length=40)
    spaces = Dict({**env.observation_space, "frames": Box(0, 1, (18,))})
    buffer = sb3.SpecReplayBuffer(24, spaces, env.action_space, "cpu", **BUFFERS[name])
    frames = np.linspace(0, 1, 6 * 43, dtype=np.float32)
    for step, (before, after) in enumerate(play([], env, 40)):
        before = {**before, "frames": frames[6 * step :][:18]}
        after = {**after, "frames": frames[6 * step + 6 :][:18]}
        info = {"TimeLimit.truncated": step == 29}
        buffer.add(before, after, [step % 3], [step], [step in (19, 29)], [info])
    return buffer


def of_buffer(buffer):
    """What it holds and samples, and what it holds once it has taken some of that again."""
    saved, samples = held(buffer), buffer._get_samples(np.arange(buffer.count))
    for row in range(9):
        before, after = (
            {key: leaf[row] for key, leaf in side.items()}
            for side in (saved.observations, saved.next_observations)
        )
        buffer.add(before, after, [0], [1], [False], [{}])
    return plain({"saved": tuple(saved), "samples": tuple(samples), "later": tuple(held(buffer))})
