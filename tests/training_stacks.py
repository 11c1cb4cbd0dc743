"""Draws a masked environment behind a stack of wrappers, and checks what training sees of it.

``python -m tests.training_stacks 300`` counts the outcomes of that many.
"""

import collections
import copy
import re
import warnings

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces, wrappers
from stable_baselines3 import PPO, SAC
from stable_baselines3.common import vec_env
from stable_baselines3.common.callbacks import BaseCallback

import gym_specs as gs
from gym_specs import _tree, sb3
from gym_specs.scalers._base import leaf_scalers
from tests.action_helpers import MaskedEnv
from tests.agent_stacks import box, choice, layers_of, pick, rescale, some_keys, wrapped

STEPS = 16
STRUCTURE = re.compile(r"^word|mask$|links$")
LEAVES = {
    "x": box,
    "y": lambda rng: spaces.Box(-np.inf, np.inf, pick(rng, [(1,), (2,)])),
    "n": choice,
    "count": lambda rng: box(rng, (np.int8, np.int32)),
    "arm": lambda rng: spaces.Tuple([box(rng), spaces.Dict(z=box(rng))]),
    "camera": lambda rng: spaces.Box(0, 255, pick(rng, [(7, 7, 3), (12, 8, 8)]), np.uint8),
    "word": lambda rng: spaces.Text(4, charset="dcab"),
    "jobs": lambda rng: spaces.Sequence(spaces.Box(2, 5, (2,))),
    "net": lambda rng: spaces.Graph(spaces.Box(2, 5, (2,)), spaces.Discrete(2)),
}
ACTIONS = [
    lambda: spaces.Discrete(4, start=-1),
    lambda: spaces.MultiDiscrete([3, 2]),
    lambda: spaces.Tuple([spaces.Discrete(3), spaces.Box(2, 4, (1,))]),
]


def scale(env, rng):
    return gs.ScaleObservation(env, pick(rng, ["auto", "standard"]), elements=False)


def stack_frames(env, rng):
    return wrappers.FrameStackObservation(env, 2, padding_type=pick(rng, ["reset", "zero"]))


INSIDE = [
    scale,
    lambda env, rng: wrappers.NormalizeObservation(env),
    lambda env, rng: wrappers.FilterObservation(env, some_keys(env, rng)),
    lambda env, rng: wrappers.NormalizeReward(env),
]
OUTSIDE = [
    *INSIDE,
    scale,
    stack_frames,
    stack_frames,
    lambda env, rng: wrappers.FlattenObservation(env),
    lambda env, rng: wrappers.DtypeObservation(env, np.float64),
    lambda env, rng: rescale(wrappers.RescaleObservation, env.observation_space, env, -1, 2),
    lambda env, rng: gs.TagObservation(env, {"action_mask": "state"}),
]
VECTOR = [
    lambda env, rng: vec_env.VecNormalize(env, clip_obs=1.5),
    lambda env, rng: vec_env.VecNormalize(env, norm_obs_keys=some_keys(env, rng)),
    lambda env, rng: vec_env.VecFrameStack(env, 2, pick(rng, [None, "first"])),
    lambda env, rng: vec_env.VecTransposeImage(env),
    lambda env, rng: vec_env.VecCheckNan(env),
]


class Bare(MaskedEnv):
    """Its first option is always allowed. It can show its arrays in the same memory each time."""

    def __init__(self, action_space, observation_space, reuses_arrays):
        super().__init__(action_space, observation_space, draw=self.flags, length=99)
        self._kept = {} if reuses_arrays else None

    @staticmethod
    def flags(space, rng):
        sizes = space.nvec if isinstance(space, spaces.MultiDiscrete) else [getattr(space, "n", 3)]
        return np.concatenate([[1, *rng.integers(2, size=size - 1)] for size in sizes])

    def _observe(self):
        def reused(path, leaf):
            if self._kept is None or not isinstance(leaf, np.ndarray) or "jobs" in path:
                return leaf
            self._kept.setdefault(path, leaf.copy())[...] = leaf
            return self._kept[path]

        return _tree.build(reused, super()._observe())


class Last(gym.Wrapper):
    """Keeps each episode's last observation as it was, before any reset."""

    def step(self, action):
        result = self.env.step(action)
        self.last = copy.deepcopy(result[0])
        return result


class Checking(vec_env.DummyVecEnv):
    def step_wait(self):
        result = super().step_wait()
        if result[2][0]:
            assert_close(
                result[3][0]["terminal_observation"], self.envs[0].last, "last observation"
            )
        return result


def assert_close(actual, expected, what):
    for path, leaf in _tree.leaves(expected):
        got = np.reshape(_tree.get(actual, path), np.shape(leaf))
        # SB3 undoes VecNormalize on a last image and cuts it to bytes, which can lose one level.
        is_image = np.ndim(leaf) >= 3 and min(np.shape(leaf)[-2:]) >= 7
        slack = 0.1 if is_image and what == "next in buffer" else 0
        np.testing.assert_allclose(
            got, leaf, rtol=1e-4, atol=1e-4 + slack, err_msg=f"{what} at {path}"
        )


def draw_stack(rng):
    keys = rng.permutation(list(LEAVES))[: rng.integers(1, 4)].tolist()
    space = spaces.Dict({key: LEAVES[key](rng) for key in keys})
    if len(keys) == 1 and keys[0] not in ("word", "jobs", "net"):
        space = space[keys[0]]
    mask, algorithm = pick(rng, ["legal"] * 3 + [None]), pick(rng, [PPO, sb3.FactorizedDQN, SAC])
    # Without a mask there may be no wrapper of ours, and SB3 alone does not copy.
    bare = Bare(pick(rng, ACTIONS)(), space, reuses_arrays=mask is not None)
    bare.reset(seed=0)
    env = wrapped(wrappers.TimeLimit(bare, 5), rng, INSIDE, rng.integers(3))
    is_long = "Sequence" in repr(env.observation_space) or "Graph" in repr(env.observation_space)
    env = sb3.adapt(env, algorithm=algorithm, mask=mask, max_length=100 if is_long else None)
    env = Last(wrapped(env, rng, OUTSIDE, rng.integers(4)))
    venv = wrapped(Checking([lambda: env]), rng, VECTOR, rng.integers(4))
    if algorithm is not PPO and not sb3_can_replay(venv):
        raise TypeError("SB3 raises an error of its own.")
    return algorithm, venv, mask is not None


def sb3_can_replay(venv):
    """Its replay buffers store what the outermost VecNormalize gets."""
    normalize = vec_env.unwrap_vec_normalize(venv)
    if normalize is None:
        return True
    stored, seen = (
        dict(_tree.leaves(gs.from_space(e.observation_space))) for e in (normalize, venv)
    )
    return all(np.broadcast_shapes(stored[p].shape, s.shape) == s.shape for p, s in seen.items())


def working_stack(rng):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(50):
            try:
                return draw_stack(rng)
            except (AssertionError, LookupError, TypeError, ValueError):
                continue
    raise AssertionError("No drawn stack could be built.")


class Witness(BaseCallback):
    """Notes what the policy acts on, and holds its options against the bare environment's."""

    def __init__(self, bare, is_masked):
        super().__init__()
        self.bare, self.is_masked, self.acted_on, self.followed = bare, is_masked, [], []

    def _on_training_start(self):
        self._see(self.model._last_obs)

    def _on_step(self):
        new, (info,) = self.locals["new_obs"], self.locals["infos"]
        self.followed.append(copy.deepcopy(info.get("terminal_observation", first_row(new))))
        self._see(new)
        return True

    def _see(self, observation):
        self.acted_on.append(copy.deepcopy(first_row(observation)))
        if self.is_masked:
            options, expected = options_of(self.model, observation), self.bare.mask.tolist()
            # The levels of a number come last, and are all allowed.
            assert options == expected + [True] * (len(options) - len(expected)), "options"


def first_row(batch):
    return _tree.build(lambda _, leaf: leaf[0], batch)


def options_of(model, observation):
    """For each option, whether the policy can bring it about."""
    if isinstance(model, SAC):
        observer = next(w for w in layers_of(model.env) if isinstance(w, gs.wrappers.ObserveMask))
        wishes = np.eye(*model.action_space.shape, dtype=np.float32)[: len(observer.allowed)]
        return [bool(observer.action(wish)[slot]) for slot, wish in enumerate(wishes)]
    tensors = model.policy.obs_to_tensor(observation)[0]
    if isinstance(model, sb3.FactorizedDQN):
        return model.q_net.head.allowed(tensors)[0].tolist()
    with torch.no_grad():
        factors = model.policy.get_distribution(tensors).distribution
    rows = zip(factors.log_probs[0], factors.segments.options, strict=True)
    return torch.cat([row[:count] > -1e8 for row, count in rows]).tolist()


def new_model(algorithm, venv, kwargs):
    options = {"policy_kwargs": {**kwargs, "net_arch": [8]}, "seed": 0, "device": "cpu"}
    if algorithm is PPO:
        return PPO(sb3.SpecPolicy, venv, n_steps=STEPS, batch_size=STEPS, n_epochs=1, **options)
    options |= {"buffer_size": 64, "learning_starts": 12, "batch_size": 4}
    return algorithm("MultiInputPolicy", venv, **options)


def train_and_check(model, venv, is_masked, has_scaler):
    *stack, bare = layers_of(venv)
    if not isinstance(model, PPO):
        freeze_after_warm_up(model)  # A replay buffer normalizes anew, by the newest statistics.
    witness = Witness(bare, is_masked)
    model.learn(STEPS, [witness, *[sb3.UpdateScalerCallback()] * has_scaler])
    if isinstance(model, PPO):
        stored = {"buffer": (model.rollout_buffer.observations, witness.acted_on)}
    else:
        batch = model.replay_buffer._get_samples(np.arange(STEPS), model.get_vec_normalize_env())
        stored = {"buffer": (batch.observations, witness.acted_on)}
        stored["next in buffer"] = (batch.next_observations, witness.followed)
    for what, (batch, rows) in stored.items():
        for step in range(STEPS):
            assert_close(_tree.build(lambda _, leaf, n=step: leaf[n], batch), rows[step], what)
    scalers = [layer.scaler for layer in stack if isinstance(layer, gs.ScaleObservation)]
    for scaler in scalers + ([sb3.get_scaler(model)] if has_scaler else []):
        leaves = leaf_scalers(scaler).items()
        learned = [_tree.text(p) for p, leaf in leaves if leaf.get_type() == "standard"]
        assert not list(filter(STRUCTURE.search, learned)), "statistics"


def freeze_after_warm_up(model):
    model._last_obs = model.env.reset()
    for _ in range(8):
        model._last_obs = model.env.step(model.predict(model._last_obs)[0])[0]
    for layer in layers_of(model.env):
        if isinstance(layer, vec_env.VecNormalize):
            layer.training = False


def outcome_of(seed):
    """Why the stack was refused, or else "right". A fault raises, whatever was warned."""
    rng = np.random.default_rng(seed)
    algorithm, venv, is_masked = working_stack(rng)
    print(algorithm.__name__, [type(layer).__name__ for layer in layers_of(venv)])
    scaler = pick(rng, [None, None, "auto", "standard"])
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", ".*already scaled")  # That is only wasteful.
        try:
            kwargs = sb3.policy_kwargs(venv, scaler, algorithm=pick(rng, [algorithm, None]))
        except (TypeError, ValueError) as error:
            return f"refused: {gist(error)}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = new_model(algorithm, venv, kwargs)
        except ValueError as error:
            if "Call sb3.adapt(env, mask=...) after" not in str(error):
                raise
            return "refused: SpecPolicy misses the mask of a score Box"
        train_and_check(model, venv, is_masked, scaler is not None)
    return "right"


def gist(message):
    return re.split(r" at \[|[,.]", re.sub(r"^At '.*?': ", "", str(message)))[0]


if __name__ == "__main__":
    import contextlib
    import sys

    counts = collections.Counter()
    for seed in range(int(sys.argv[1])):
        with contextlib.redirect_stdout(None):
            try:
                counts[outcome_of(seed)] += 1
            except Exception as error:
                print(seed, repr(error)[:200], file=sys.stderr)
                counts[f"FAILED: {type(error).__name__}"] += 1
    for outcome, count in counts.most_common():
        print(f"{count:4} {outcome}")
