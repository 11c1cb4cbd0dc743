"""Draws an environment and an algorithm for ``sb3.make``, and changes to that environment.

``python -m tests.made_stacks FOLDER`` goes on with each model there, as a new process would.
"""

import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

import gym_specs as gs
from gym_specs import _tree, sb3
from gym_specs.wrappers._adapt._algorithms import FORMS
from tests.action_helpers import MaskedEnv
from tests.agent_helpers import Tape, assert_repeats, exported, make_lively, record
from tests.agent_stacks import box, choice, nested, observation_leaf, pick
from tests.made import made


class Shift(gym.ObservationWrapper):
    """A wrapper that export is taught, and whose argument only its attribute tells."""

    def __init__(self, env, by):
        super().__init__(env)
        self.by = by

    def observation(self, observation):
        return {**observation, "x": observation["x"] + np.float32(self.by)}


gs.register_wrapper(
    Shift, observation=lambda wrapper, batch: {**batch, "x": batch["x"] + wrapper.by}
)

# Each takes an argument, which is 0 in the training. It needs only the leaves that all spaces have.
WRAPPERS = {
    "scale": lambda env, n: gs.ScaleObservation(
        env, gs.scaler_for(env.observation_space, "standard", clip=5 + n, elements=False)
    ),
    "levels": lambda env, n: gs.DiscretizeAction(
        env, 3, sampler=["median", "linspace"][n], action_key="push"
    ),
    "filter": lambda env, n: wrappers.FilterObservation(env, ["x", "more", "y"][: 2 + n]),
    "shift": lambda env, n: Shift(env, 1 + n),
}
CHANGES = ["bound", "order", "no wrapper", "another wrapper", "argument"]


class Drawn:
    """One training, and the same again from its seed."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.algorithm = list(FORMS)[seed % len(FORMS)]
        self.more, self.choice = nested(rng, observation_leaf, 1), choice(rng)
        self.wrappers = rng.permutation(list(WRAPPERS))[: rng.integers(1, 3)].tolist()
        are_arrays = all(leaf.dtype for _, leaf in _tree.leaves(gs.from_space(self.more)))
        if "shift" in self.wrappers and not are_arrays:  # Export would refuse that wrapper.
            self.more = box(rng)
        self.options = {"frames": pick(rng, [1, 2]), "normalize_reward": pick(rng, [False, True])}
        if "scale" not in self.wrappers:
            self.options["n_envs"] = pick(rng, [1, 2])
        if any(kind in repr(self.more) for kind in ("Sequence", "Graph")):
            self.options["max_length"] = 60
        obeys = self.algorithm not in ("DQN", "QRDQN", "CrossQ")
        self.is_masked = obeys and "levels" not in self.wrappers and rng.random() < 0.5
        self.options["mask"] = "legal" if self.is_masked else False
        if self.algorithm == "CrossQ":  # It takes no Dict.
            self.more, self.options["frames"] = box(rng), 2
            self.options.pop("max_length", None)

    def env(self, change=None):
        top = 3 if change == "bound" else 2
        leaves = [("x", spaces.Box(-1, top, (2,))), ("y", spaces.Box(0, 1)), ("more", self.more)]
        parts = [("push", spaces.Box(0, 2, (1,))), ("pick", self.choice)]
        action = spaces.Dict(parts[::-1] if change == "order" else parts)
        bare = MaskedEnv(
            action, spaces.Dict(leaves), **{} if self.is_masked else {"draw": lambda *_: None}
        )
        env = Tape(bare, lambda env, info: info["legal"] if self.is_masked else None)
        for position, name in enumerate(self.wrappers):
            if position or change != "no wrapper":
                env = WRAPPERS[name](env, int(change == "argument" and not position))
        if change == "another wrapper":
            env = Shift(env, 0)
        return wrappers.FlattenObservation(env) if self.algorithm == "CrossQ" else env

    def model(self):
        return made(self.algorithm, self.env, **self.options)


def go_on(path):
    """The agent must give the actions that the bare environment receives from the model."""
    drawn = Drawn(int(path.stem))
    model = sb3.load(path, drawn.env)
    steps = model.num_timesteps
    assert make_lively(model.learn(16, reset_num_timesteps=False)).num_timesteps > steps
    agent = exported(model, path.with_suffix(".pt2"))
    for layer in gs.stack.read(model.env).layers:
        layer.entry.freeze()
    assert_repeats(agent, record(model, 12))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for path in sorted(Path(sys.argv[1]).glob("*.zip")):
        print(path.stem, Drawn(int(path.stem)).algorithm, flush=True)
        go_on(path)
