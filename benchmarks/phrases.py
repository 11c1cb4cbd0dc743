"""Whether a policy obeys orders in phrases that training never saw: with MiniLM, and without.

``python -m benchmarks.phrases [--steps N] [--seeds ...]`` prints one line for each training. The
phrases are model-written. There are four orders, so chance is 0.25.
"""

import argparse
import string
from itertools import product

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Discrete, Text
from stable_baselines3 import PPO

from gym_specs import conversion_of, sb3

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# For each action, how training says it, and then other words for the same.
KNOWN_WORDS = [
    ["open the door", "unlock the gate", "get the door open", "unbolt the entrance"],
    ["clean the floor", "mop the tiles", "sweep the room", "wipe up the dirt"],
    ["cook a meal", "make dinner", "prepare some food", "fry the eggs"],
    ["play some music", "put on a song", "start the radio", "sing a tune"],
]
NEW_WORDS = [
    ["unlatch the hatch", "let me in", "undo the lock", "clear the doorway"],
    ["scrub the carpet", "vacuum the hall", "tidy the house", "wash away the mud"],
    ["bake a pie", "fix us lunch", "boil the pasta", "serve breakfast"],
    ["turn on the jazz", "hum a melody", "strum the guitar", "spin a record"],
]
KNOWN_FRAMES = ["{}", "please {}", "{} now", "robot, {}", "i want you to {}", "go and {}"]
NEW_FRAMES = ["could you {} for me", "it is time to {}", "kindly {} at once"]


def phrases(words, frames):
    """Pairs of a phrase and its action."""
    return [
        (frame.format(order), action)
        for action, orders in enumerate(words)
        for order, frame in product(orders, frames)
    ]


TESTS = {
    "trained": phrases(KNOWN_WORDS, KNOWN_FRAMES),
    "new frames": phrases(KNOWN_WORDS, NEW_FRAMES),
    "new frames and words": phrases(NEW_WORDS, NEW_FRAMES),
}


class Orders(gym.Env):
    """An episode is one order, which pays 1 if it is obeyed."""

    observation_space = Text(48, charset=string.ascii_lowercase + " ,")
    action_space = Discrete(len(KNOWN_WORDS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.phrase, self.wanted = TESTS["trained"][self.np_random.integers(len(TESTS["trained"]))]
        return self.phrase, {}

    def step(self, action):
        return self.phrase, float(action == self.wanted), True, False, {}


def obeyed(model, pairs):
    strings, wanted = zip(*pairs, strict=True)
    seen = conversion_of(model.env).encode_observations(strings)
    return np.mean(model.predict(seen, deterministic=True)[0] == wanted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name, options in (("MiniLM", {"pretrained": {"text": MINILM}}), ("characters", {})):
        for seed in args.seeds:
            model = sb3.make(PPO, Orders, n_envs=8, n_steps=64, seed=seed, device="cpu", **options)
            model.learn(args.steps)
            shares = (f"{test} {obeyed(model, pairs):.2f}" for test, pairs in TESTS.items())
            print(f"{name}, seed {seed}: {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    main()
