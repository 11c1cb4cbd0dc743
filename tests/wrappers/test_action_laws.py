"""What holds for every nesting of actions, on every kind of algorithm."""

import contextlib

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st
from stable_baselines3 import DQN, PPO, SAC

from gym_specs import sb3
from tests.action_helpers import MaskedEnv, random_mask
from tests.helpers import NEW_GYMNASIUM, acting
from tests.strategies import examples

shapes = st.sampled_from([(), (1,), (2,), (2, 1)])
starts = st.integers(-3, 3)


def arrays(elements, shape):
    size = int(np.prod(shape))
    return st.lists(elements, min_size=size, max_size=size).map(lambda x: np.reshape(x, shape))


@st.composite
def boxes(draw):
    shape = draw(shapes)
    dtype = np.dtype(draw(st.sampled_from(["f2", "f4", "f8", "i1", "u1", "i8", "?"])))
    low = draw(arrays(starts, shape))
    high = low + draw(arrays(st.integers(0, 2), shape))
    if dtype.kind == "f":  # Tenths, which no float holds exactly.
        low, high = low / 10, high / 10
    elif dtype.kind != "i":
        low, high = (end.clip(0, 1 if dtype.kind == "b" else None) for end in (low, high))
    return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), shape, dtype.type)


@st.composite
def indices(draw):
    shape, dtype = draw(shapes), draw(st.sampled_from([np.int8, np.int32, np.int64]))
    sizes, start = draw(arrays(st.integers(1, 3), shape)), draw(arrays(starts, shape))
    if shape:
        return spaces.MultiDiscrete(sizes, dtype, start=start)
    return spaces.Discrete(
        int(sizes), start=int(start), **{"dtype": dtype} if NEW_GYMNASIUM else {}
    )


def containers(inner):
    members = st.lists(inner, min_size=1, max_size=3)
    keyed = members.map(
        lambda parts: spaces.Dict(list(zip(["z", "a", "branch"], parts, strict=False)))
    )
    return keyed | members.map(spaces.Tuple) | members.map(spaces.OneOf)


leaves = boxes() | indices() | st.sampled_from([1, 2, (2, 1)]).map(spaces.MultiBinary)
action_spaces = leaves | st.recursive(leaves, containers, max_leaves=4)


def options_in(space, action=None, path=()):
    """Each choice's options as ``(path, option)``: all of them, or those that an action takes."""
    if isinstance(space, spaces.OneOf):
        taken = range(len(space)) if action is None else [action[0]]
        for branch in taken:
            yield path, branch
            yield from options_in(space[branch], action and action[1], (*path, branch))
    elif isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key in space.keys() if isinstance(space, spaces.Dict) else range(len(space)):
            yield from options_in(space[key], action and action[key], (*path, key))
    elif space.dtype.kind != "f":
        low, high = np.broadcast_arrays(*ends_of(space)) if action is None else (action, action)
        for position in np.ndindex(space.shape):
            first, last = (int(np.asarray(end)[position]) for end in (low, high))
            yield from (((*path, position), option) for option in range(first, last + 1))


def ends_of(space):
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), 1
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + sizes - 1


def adapted(env, algorithm, **options):
    try:
        return sb3.adapt(env, algorithm=algorithm, **options)
    except ValueError as error:
        assume(algorithm not in (DQN, "DQN") or "FactorizedDQN" not in str(error))
        raise


def can_be_masked(space):
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        return any(map(can_be_masked, space.values() if isinstance(space, spaces.Dict) else space))
    return not isinstance(space, spaces.Box)


ALGORITHMS = [PPO, SAC, DQN, sb3.FactorizedDQN]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@examples(45)
@given(action_spaces)
def test_every_action_is_in_the_space_and_every_option_is_reached(algorithm, space):
    env = adapted(acting(space), algorithm)
    env.action_space.seed(0)
    env.reset(seed=0)
    missing = set(options_in(space))
    for step in range(2000):
        env.step(env.action_space.sample())  # The environment checks it.
        missing -= set(options_in(space, env.unwrapped.actions[-1]))
        if not missing and step >= 10:
            break
    assert not missing


def train(algorithm, env):
    options = {"policy_kwargs": {"net_arch": []}, "batch_size": 8, "seed": 0}
    if algorithm is PPO:
        return PPO(sb3.SpecPolicy, env, n_steps=8, n_epochs=1, **options).learn(16)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    if algorithm is not SAC:
        options["exploration_final_eps"] = 0.5
    return algorithm(policy, env, buffer_size=16, learning_starts=8, train_freq=4, **options).learn(
        16
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@examples(22)
@given(action_spaces)
def test_training_sends_only_actions_that_the_space_and_the_mask_allow(algorithm, space):
    if not can_be_masked(space) or algorithm is DQN:
        env = adapted(acting(space), algorithm)
        train(algorithm, env)
        assert len(env.unwrapped.actions) == 16
    if can_be_masked(space):
        form = "DQN" if algorithm is DQN else algorithm  # The class itself is refused.
        env = adapted(MaskedEnv(space, draw=random_mask), form, mask="legal")
        with stopping_at_a_forbidden_action() if algorithm is DQN else contextlib.nullcontext():
            train(algorithm, env)  # The environment checks each action against both.
            assert len(env.unwrapped.actions) == 16


@contextlib.contextmanager
def stopping_at_a_forbidden_action():
    """Stock DQN reads no mask, so the wrapper stops it before the environment sees the action."""
    try:
        yield
    except ValueError as error:
        if "forbids the action" not in str(error):
            raise
