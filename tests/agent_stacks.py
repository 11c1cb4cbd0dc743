"""Draws a nested space, a stack of wrappers in any order that works, and a model behind it."""

import warnings

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor

import gym_specs as gs
from gym_specs import sb3
from tests.agent_helpers import Tape, make_lively
from tests.helpers import SpaceEnv


def pick(rng, options):
    return options[rng.integers(len(options))]


def box(rng, dtypes=(np.float32, np.float32, np.float64)):
    shape, dtype = pick(rng, [(), (1,), (3,), (3,), (2, 3)]), pick(rng, dtypes)
    low = rng.integers(0 if np.dtype(dtype).kind == "u" else -4, 4, shape)
    high = low + rng.integers(1, 6, shape)
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)


def choice(rng):
    return pick(
        rng,
        [
            spaces.Discrete(3),
            spaces.Discrete(4, start=-2),
            spaces.MultiDiscrete([2, 3]),
            spaces.MultiDiscrete([[2, 3], [3, 2]], np.int8, start=[[1, 0], [-1, 5]]),
            spaces.MultiBinary(3),
        ],
    )


def observation_leaf(rng):
    makers = [
        *[box] * 4,
        *[choice] * 2,
        lambda rng: box(rng, (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64)),
        lambda rng: spaces.Box(-np.inf, np.inf, (2,)),
        lambda rng: spaces.Box(0, 255, pick(rng, [(8, 8, 3), (1, 8, 8)]), np.uint8),
        lambda rng: spaces.Text(4, charset="dcab"),
    ]
    return varying(rng) if rng.random() < 0.04 else pick(rng, makers)(rng)


def varying(rng):
    vector = spaces.Box(-2, 5, (2,))
    return pick(
        rng,
        [
            spaces.Sequence(vector),
            spaces.Graph(vector, None),
            spaces.OneOf([vector, spaces.Discrete(3, start=1)]),
        ],
    )


def of_fixed_size(env):
    """An agent flattens and stacks what varies in size only once it is padded."""
    if any(kind in repr(env.observation_space) for kind in ("Sequence", "Graph", "OneOf")):
        raise TypeError("Its size varies.")
    return env


def adapt(env, **options):
    is_long = any(kind in repr(env.observation_space) for kind in ("Sequence", "Graph"))
    return sb3.adapt(env, max_length=50 if is_long else None, **options)


def nested(rng, leaf, depth=2):
    kind = rng.integers(4) if depth else 0
    if kind < 2:
        return leaf(rng)
    members = [nested(rng, leaf, depth - 1) for _ in range(rng.integers(1, 4))]
    if kind == 2:
        return spaces.Tuple(members)
    return spaces.Dict(
        list(zip(rng.permutation(["z", "a", "m.x"]).tolist(), members, strict=False))
    )


def some_keys(env, rng):
    space = env.observation_space
    keys = list(space.keys()) if isinstance(space, spaces.Dict) else list(range(len(space.spaces)))
    return [keys[i] for i in rng.permutation(len(keys))[: rng.integers(1, len(keys) + 1)]]


def stack_frames(env, rng):
    of_fixed_size(env).observation_space.seed(0)
    padding = pick(rng, ["reset", "zero", env.observation_space.sample()])
    return wrappers.FrameStackObservation(env, int(rng.integers(1, 4)), padding_type=padding)


def rescale(wrapper, space, env, low, high):
    if space.dtype.kind != "f":
        raise TypeError("Gymnasium would round the gradient.")
    return wrapper(
        env, np.full(space.shape, low, space.dtype), np.full(space.shape, high, space.dtype)
    )


def discretize(env, rng):
    sampler = pick(rng, ["median", "linspace"])
    return gs.DiscretizeAction(env, 3, True, sampler=sampler)


SINGLE = [
    lambda env, rng: wrappers.NormalizeObservation(env),
    lambda env, rng: rescale(wrappers.RescaleObservation, env.observation_space, env, -1, 2),
    lambda env, rng: wrappers.FlattenObservation(of_fixed_size(env)),
    lambda env, rng: wrappers.FilterObservation(env, some_keys(env, rng)),
    lambda env, rng: wrappers.ReshapeObservation(env, (*env.observation_space.shape[::-1], 1)),
    lambda env, rng: wrappers.DtypeObservation(env, pick(rng, [np.float32, np.float64, np.int32])),
    stack_frames,
    lambda env, rng: rescale(wrappers.RescaleAction, env.action_space, env, 0, 1),
    lambda env, rng: wrappers.ClipAction(env),
    discretize,
    lambda env, rng: gs.ScaleObservation(env, pick(rng, ["auto", "standard"]), elements=True),
    lambda env, rng: gs.ScaleAction(env),
    lambda env, rng: adapt(
        env, **pick(rng, [{"algorithm": SAC}, {"algorithm": DQN, "num_intervals": 2}])
    ),
    lambda env, rng: gs.TagObservation(env, "state"),
    lambda env, rng: adapt(env),
    lambda env, rng: adapt(env, drop=some_keys(env, rng)[:1]),
    lambda env, rng: pick(rng, [Monitor, wrappers.NormalizeReward])(env),
    lambda env, rng: wrappers.TimeLimit(env, 4),
]
VECTOR = [
    lambda env, rng: vec_env.VecNormalize(env, clip_obs=1.5),
    lambda env, rng: vec_env.VecNormalize(env, norm_obs_keys=some_keys(env, rng)),
    lambda env, rng: vec_env.VecFrameStack(env, 2, pick(rng, [None, "first", "last"])),
    lambda env, rng: vec_env.VecTransposeImage(env),
    lambda env, rng: vec_env.VecExtractDictObs(env, some_keys(env, rng)[0]),
    lambda env, rng: vec_env.VecCheckNan(env),
]


def wrapped(env, rng, makers, tries):
    """Around ``env``, those of some drawn wrappers that accept it."""
    for _ in range(tries):
        try:
            candidate = pick(rng, makers)(env, rng)
            candidate.reset()
        except (
            AssertionError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            gym.error.Error,
        ):
            continue
        env = candidate
    return env


def draw_model(rng):
    bare = SpaceEnv(
        nested(rng, observation_leaf),
        nested(rng, pick(rng, [box, box, choice, lambda rng: pick(rng, [box, choice])(rng)]), 1),
    )
    bare.step = lambda action: (bare._observe(), 1.0, len(bare.observations) % 6 == 0, False, {})
    bare.reset(seed=0)
    env = wrapped(Tape(bare), rng, SINGLE, rng.integers(2, 10))
    env = adapt(env)
    env = wrapped(env, rng, SINGLE, rng.integers(3))
    venv = wrapped(vec_env.DummyVecEnv([lambda: adapt(env)]), rng, VECTOR, rng.integers(5))
    algorithms = [PPO, A2C]
    algorithms += [SAC, TD3] if isinstance(venv.action_space, spaces.Box) else []
    algorithms += [DQN] if isinstance(venv.action_space, spaces.Discrete) else []
    algorithm = pick(rng, algorithms)
    options = {"policy_kwargs": {"net_arch": [16]}, "seed": 0, "device": "cpu"}
    options |= {"buffer_size": 8} if algorithm in (SAC, TD3, DQN) else {"n_steps": 64}
    if rng.random() < 0.5:
        options["policy_kwargs"] |= sb3.policy_kwargs(venv, pick(rng, [None, "auto"]))
    is_dict = isinstance(venv.observation_space, spaces.Dict)
    model = algorithm("MultiInputPolicy" if is_dict else "MlpPolicy", venv, **options)
    return make_lively(model)


def warm_up_and_freeze(model):
    venv = model.get_env()
    observation = venv.reset()
    for _ in range(12):
        observation = venv.step(model.predict(observation, deterministic=True)[0])[0]
    for layer in layers_of(venv):
        if isinstance(layer, vec_env.VecNormalize):
            layer.training = False
        elif isinstance(layer, wrappers.NormalizeObservation):
            layer.update_running_mean = False
        elif isinstance(layer, gs.ScaleObservation):
            layer.update = False


def layers_of(env):
    yield env
    inner = vars(env).get("venv") or vars(env).get("env") or vars(env).get("envs", [None])[0]
    if inner is not None:
        yield from layers_of(inner)


def working_model(seed):
    """The first drawn stack that SB3 and Gymnasium can run. No export has a say in that."""
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(50):
            try:
                model = draw_model(rng)
                warm_up_and_freeze(model)
            except (AssertionError, LookupError, RuntimeError, TypeError, ValueError):
                continue
            return model
    raise AssertionError(f"The seed {seed} gave no stack that works.")
