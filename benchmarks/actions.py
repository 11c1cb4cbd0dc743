import gymnasium as gym
import numpy as np

import gym_specs
from benchmarks.environments import Idle
from benchmarks.timing import Case, close


def wrappers(dimensions, levels, multidiscrete=False):
    env = Idle(gym.spaces.Box(-1, 1, (dimensions,)))
    kinds = gym_specs.DiscretizeAction, gym.wrappers.DiscretizeAction
    return [kind(env, levels, multidiscrete) for kind in kinds]


def flat(dimensions, target):
    ours, peer = wrappers(dimensions, 5)
    table, index = ours.discretizer.decode(np.arange(5**dimensions)), np.int64(5**dimensions // 3)
    return Case(
        f"action, flat, {dimensions} x 5 levels",
        "Gymnasium",
        target,
        lambda: ours.action(index),
        lambda: peer.action(index),
        lambda: table[index].copy(),
    )


def multi_discrete():
    ours, peer = wrappers(17, 11, True)
    levels, offsets, index = (
        np.concatenate(ours.discretizer.levels),
        np.arange(17) * 11,
        np.arange(17) % 11,
    )
    return Case(
        "action, multi-discrete, 17 x 11",
        "Gymnasium",
        3,
        lambda: ours.action(index),
        lambda: peer.action(index),
        lambda: levels[index + offsets],
    )


def many_environments():
    single, peer = wrappers(6, 5)
    ours = gym_specs.wrappers.vector.DiscretizeAction(
        gym.vector.SyncVectorEnv([lambda: single.env] * 256), 5
    )
    table, index = (
        ours.discretizer.decode(np.arange(5**6)),
        np.random.default_rng(0).integers(5**6, size=256),
    )
    return Case(
        "actions, 256 envs, 6 x 5",
        "Gymnasium loop",
        100,
        lambda: ours.actions(index),
        lambda: [peer.action(one) for one in index],
        lambda: table.take(index, 0),
        lambda a, b: close(a, np.array(b)),
    )


def cases(device):
    return [flat(1, 4), flat(6, 8), multi_discrete(), many_environments()]
