"""SpecReplayBuffer beside SB3's buffers.

`python -m benchmarks replay` times sampling and whole training. `python -m benchmarks.replay bytes`
gives the room of a step, and `python -m benchmarks.replay scale` fills one large buffer. Pong needs
ale-py, and `scale` needs psutil and Linux.
"""

import argparse
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from benchmarks.timing import Case, Race
from gym_specs import _tree, sb3

STEPS = 10_000
EPISODE = 250


class Drawn(gym.Env):
    """Shows something new at every step, so that only the structure can be shared."""

    action_space = spaces.Box(-1, 1, (6,))

    def __init__(self, space, draw=None):
        self.observation_space, self.draw = space, draw or space.sample
        space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        self.steps += 1
        return self.draw(), 0.0, False, self.steps == EPISODE, {}


def pong():
    import ale_py

    gym.register_envs(ale_py)
    return VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4)


def colour_frames():
    space = spaces.Dict(
        pixels=spaces.Box(0, 255, (84, 84, 3), np.uint8), state=spaces.Box(-1, 1, (17,))
    )
    return VecFrameStack(DummyVecEnv([partial(Drawn, space)]), 3)


def graphs():
    """10 to 40 nodes of at most 100, with four edges each."""
    space = spaces.Graph(spaces.Box(-1, 1, (8,)), spaces.Box(-1, 1, (4,)))
    rng = np.random.default_rng(0)

    def draw():
        nodes = int(rng.integers(10, 41))
        return space.sample(num_nodes=nodes, num_edges=4 * nodes)

    return DummyVecEnv([lambda: sb3.adapt(Drawn(space, draw), max_length=(100, 400))])


def numbers():
    return DummyVecEnv([partial(Drawn, spaces.Box(-1, 1, (17,)))])


def filled(env, steps):
    """Ours and SB3's, with the same random steps. Ours has been overwritten for a quarter."""
    env = DQN._wrap_env(env)
    is_dict = isinstance(env.observation_space, spaces.Dict)
    kinds = sb3.SpecReplayBuffer, DictReplayBuffer if is_dict else ReplayBuffer
    buffers = [kind(steps, env.observation_space, env.action_space, "cpu") for kind in kinds]
    env.action_space.seed(0)
    before = _tree.map_plain(np.copy, env.reset())
    for _ in range(steps * 5 // 4):
        actions = np.array([env.action_space.sample()])
        shown, rewards, dones, infos = env.step(actions)
        after = infos[0]["terminal_observation"] if dones[0] else shown
        for buffer in buffers:
            buffer.add(before, after, actions, rewards, dones, infos)
        before = _tree.map_plain(np.copy, shown)
    some = np.arange(0, steps, 37)
    torch.testing.assert_close(
        *(buffer._get_samples(some)[:5] for buffer in buffers), rtol=0, atol=0
    )
    return buffers


def sampling(name, env, batch_size, target):
    ours, peer = filled(env, STEPS)
    arrays = peer.observations, peer.actions, peer.next_observations, peer.dones, peer.rewards

    def floor():
        rows = np.random.randint(0, STEPS, batch_size)
        return [torch.from_numpy(array.take(rows, 0)) for array in arrays]

    def have_one_size(one, other):  # `filled` has compared the values.
        assert [part.numel() for part in one[:5]] == [part.numel() for part in other[:5]]

    samplers = (partial(buffer.sample, batch_size) for buffer in (ours, peer))
    return Case(
        f"replay: sample {batch_size} of {name}", "SB3", target, *samplers, floor, have_one_size
    )


def models(algorithm, policy, make_env, device, **settings):
    settings |= {"buffer_size": 20_000, "learning_starts": 64, "seed": 0, "device": device}
    return [
        algorithm(policy, make_env(), replay_buffer_class=kind, **settings)
        for kind in (sb3.SpecReplayBuffer, None)
    ]


def cases(device):
    exploiting = {"exploration_initial_eps": 0.05}
    yield sampling("17 numbers", numbers(), 256, 0.8)
    pair = partial(models, SAC, "MlpPolicy", partial(make_vec_env, "Pendulum-v1"), device)
    yield Race("replay: SAC, Pendulum-v1", "SB3's buffer", 0.97, pair, 32, seconds=20)
    pair = partial(
        models, DQN, "MlpPolicy", partial(make_vec_env, "CartPole-v1"), device, **exploiting
    )
    yield Race("replay: DQN, CartPole-v1", "SB3's buffer", None, pair, 256)
    yield sampling("Pong", pong(), 32, 1.5)
    pair = partial(models, DQN, "CnnPolicy", pong, device, **exploiting)
    yield Race("replay: DQN, Pong", "SB3's buffer", 0.97, pair, 64, seconds=30)


def print_bytes(steps):
    for make_env in (numbers, colour_frames, graphs, pong):
        ours, peer = filled(make_env(), steps)
        fields = ["observations", "next_observations", "actions", "rewards", "dones", "timeouts"]
        arrays = _tree.leaves({name: getattr(peer, name) for name in fields})
        theirs = sum(array.nbytes for _, array in arrays)
        print(
            f"{make_env.__name__}: {ours.nbytes / steps:,.0f} bytes a step, and in SB3 "
            f"{theirs / steps:,.0f}, which is {theirs / ours.nbytes:.2f} times as many"
        )


def print_scale(steps, directory, use_sb3):
    """Episodes of 1,000 frames, no two of which in a row are equal, stacked by four."""
    import psutil

    space = spaces.Box(0, 255, (4, 84, 84), np.uint8)
    frames = np.random.default_rng(0).integers(256, size=(1, 1004, 84, 84), dtype=np.uint8)
    kind = ReplayBuffer if use_sb3 else partial(sb3.SpecReplayBuffer, directory=directory)
    buffer, zero = kind(steps, space, spaces.Discrete(2), "cpu"), np.zeros(1)
    start = time.perf_counter()
    for step in range(steps):
        at = step % 1000
        buffer.add(
            frames[:, at : at + 4], frames[:, at + 1 : at + 5], zero, zero, [at == 999], [{}]
        )
    adding, start = (time.perf_counter() - start) / steps, time.perf_counter()
    rounds = max(steps // 100, 1)
    for _ in range(rounds):
        buffer.sample(32)
    sample = (time.perf_counter() - start) / rounds
    memory = psutil.Process().memory_info()
    print(
        f"{steps:,} steps: add {adding * 1e6:.0f} µs, sample 32 {sample * 1e6:.0f} µs, the process "
        f"has {(memory.rss - memory.shared) / 1e9:.2f} GB that are no file cache"
        + ("" if use_sb3 else f", the buffer {buffer.nbytes / 1e9:.3f} GB")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["bytes", "scale"])
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--directory", help="for scale: keep the buffer in files there")
    parser.add_argument("--sb3", action="store_true", help="for scale: SB3's buffer")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.what == "bytes":
        print_bytes(args.steps)
    else:
        print_scale(args.steps, args.directory, args.sb3)
