"""Wrappers with a clock, with past actions, and for images, and those that users register."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st
from minigrid.wrappers import ImgObsWrapper
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import WarpFrame

import gym_specs as gs
from gym_specs import sb3
from tests.agent_helpers import Tape, assert_repeats, both_formats, exported, make_lively, record
from tests.helpers import SpaceEnv, acting

ROW, WIDE = Box(-1, 1, (2,)), Box(-9, 9, (2,))


def ppo(env):
    kwargs = {**sb3.policy_kwargs(env, encoders={"pixels": lambda _: torch.nn.Flatten()})}
    return make_lively(PPO(sb3.SpecPolicy, env, policy_kwargs={**kwargs, "net_arch": [8]}, seed=0))


def repeats(env, path):
    model = ppo(env)
    return assert_repeats(exported(model, path), record(model, 14)) > 3


def taped(observation=ROW):
    bare, own = SpaceEnv(observation, WIDE, length=9), copy.deepcopy(observation)
    own.seed(0)
    bare._observe = own.sample  # Some wrappers overwrite the space of the environment.
    bare.spec = gym.envs.registration.EnvSpec("Bare-v0")  # Gymnasium 1.0 reads the limit there.
    return Tape(wrappers.TimeLimit(bare, 6))


@pytest.mark.parametrize("normalize_time", [False, True])
@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("space", [ROW, Dict(z=ROW, a=Text(2)), Tuple([Discrete(3), ROW])])
def test_time_aware_observation(space, flatten, normalize_time, tmp_path):
    env = wrappers.TimeAwareObservation(taped(space), flatten, normalize_time)
    assert repeats(sb3.adapt(env), tmp_path / "a.pt2")


@pytest.mark.parametrize("test_mode", [False, True])
@pytest.mark.parametrize("is_dict", [False, True])
def test_time_feature(is_dict, test_mode, tmp_path):
    bare = taped(Dict(observation=ROW, goal=ROW) if is_dict else ROW)
    assert repeats(TimeFeatureWrapper(bare, 6, test_mode), tmp_path / "a.pt2")
    space = gs.load_agent(tmp_path / "a.pt2").observation_space
    assert (space["observation"] if is_dict else space) == ROW


@both_formats
def test_history_smoothing_and_time_in_one_stack(zoo, suffix, tmp_path):
    env = zoo.ActionSmoothingWrapper(zoo.MaskVelocityWrapper(Tape(gym.make("Pendulum-v1"))), 0.7)
    env = zoo.HistoryWrapper(wrappers.RescaleAction(zoo.HistoryWrapper(env, 3), -1, 1))
    assert repeats(TimeFeatureWrapper(wrappers.TimeLimit(env, 6)), tmp_path / f"a{suffix}")


def test_a_conversion_names_what_it_cannot_do(zoo):
    history = gs.conversion_of(zoo.HistoryWrapper(acting(WIDE)))
    assert history.encode_actions([[1, 2]]).tolist() == history.decode_actions([[1, 2]]).tolist()
    with pytest.raises(TypeError, match="HistoryWrapper shows past actions"):
        history.encode_observations([[0, 0]])
    smoothing = gs.conversion_of(zoo.ActionSmoothingWrapper(acting(WIDE), 0.5))
    assert smoothing.decode_actions([[4, 8], [4, 0]]).tolist() == [[2, 4], [3, 2]]
    with pytest.raises(TypeError, match="ActionSmoothingWrapper has no inverse"):
        smoothing.encode_actions([[0, 0]])


@pytest.mark.skipif(not hasattr(wrappers, "DiscretizeAction"), reason="this Gymnasium lacks it")
@pytest.mark.parametrize("multidiscrete", [False, True])
def test_gymnasiums_discretize_action(multidiscrete):
    env = wrappers.DiscretizeAction(acting(Box(0, 12, (2,))), (2, 3), multidiscrete)
    actions = [[0, 2], [1, 0]] if multidiscrete else [2, 3]
    assert gs.conversion_of(env).decode_actions(actions).tolist() == [[3, 10], [9, 2]]


def test_the_image_of_minigrid(tmp_path):
    model = ppo(sb3.adapt(ImgObsWrapper(Tape(gym.make("MiniGrid-Empty-5x5-v0"))), "state"))
    assert_repeats(exported(model, tmp_path / "a.pt2"), record(model, 14))


def camera(*shape):
    return SpaceEnv(Box(0, 255, shape, np.uint8), WIDE)


sizes = st.tuples(st.integers(1, 40), st.integers(1, 40))


@given(sizes, sizes, st.sampled_from([(), (1,), (3,)]))
def test_a_resized_pixel_is_within_one_level_of_opencvs(before, after, channels):
    pytest.importorskip("cv2")
    bare = camera(*before, *channels)
    image, envs = bare.reset(seed=0)[0], [wrappers.ResizeObservation(bare, after)]
    envs += [WarpFrame(bare, after[1], after[0])] if channels == (3,) else []
    for env in envs:
        (ours,) = gs.conversion_of(env).encode_observations(image[None])
        # Gymnasium 1.0 drops an axis of one channel, which its space has.
        theirs = env.observation(image).reshape(env.observation_space.shape)
        np.testing.assert_allclose(ours.astype(int), theirs, rtol=0, atol=1)


@pytest.mark.parametrize("keep_dim", [False, True])
def test_grey_pixels_are_gymnasiums_own(keep_dim):
    env = wrappers.GrayscaleObservation(camera(2, 256, 3), keep_dim)
    image = env.unwrapped.reset(seed=0)[0]
    image[0] = np.arange(256)[:, None]  # For these, only rounding decides.
    assert (
        gs.conversion_of(env).encode_observations([image])[0].tolist()
        == env.observation(image).tolist()
    )


@both_formats
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: WarpFrame(env, 7, 5),
        lambda env: wrappers.GrayscaleObservation(wrappers.ResizeObservation(env, (5, 7)), True),
    ],
)
def test_images_in_a_file(wrap, suffix, tmp_path):
    pytest.importorskip("cv2")
    env = wrap(camera(21, 16, 3))
    model, shown = ppo(env), env.reset(seed=1)[0]
    action = exported(model, tmp_path / f"a{suffix}")(env.unwrapped.observations[-1])
    np.testing.assert_allclose(action, model.predict(shown, deterministic=True)[0], atol=0.01)


def shifting():
    class Shift(gym.ObservationWrapper):
        def __init__(self, env, by=3):
            super().__init__(env)
            self.by, self.observation_space = by, Dict(moved=WIDE)

        def observation(self, observation):
            return {"moved": observation + self.by}

    return Shift


def negating():
    class Negate(gym.ActionWrapper):
        def action(self, action):
            return -action

    return Negate


@both_formats
def test_registered_wrappers(suffix, tmp_path):
    shift, negate = shifting(), negating()
    gs.register_wrapper(shift, observation=lambda wrapper, x: {"moved": x.add_(wrapper.by)})
    gs.register_wrapper(negate, action=lambda wrapper, y: -y)
    env = type("Child", (negate,), {})(shift(taped()))
    assert repeats(env, tmp_path / f"a{suffix}")
    with pytest.raises(TypeError, match="Child has no inverse"):
        gs.conversion_of(env, ignore=[Tape]).encode_actions([[0, 0]])
    with pytest.raises(ValueError, match="environments 0 and 1 disagree"):
        gs.conversion_of(
            gym.vector.SyncVectorEnv([lambda n=n: shift(SpaceEnv(), n) for n in (1, 2)])
        )


def test_a_registered_function_is_held_against_the_method():
    negate = negating()
    gs.register_wrapper(negate, action=lambda wrapper, y: -y.clamp(max=8))
    with pytest.raises(ValueError, match="action= of Negate gives .* own method gives"):
        gs.conversion_of(negate(acting(WIDE)))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (wrappers.TimeAwareObservation, {"observation": max}, "has its own reset and step"),
        (wrappers.TimeLimit, {}, "subclass of ObservationWrapper or ActionWrapper"),
        (shifting(), {}, "Give observation= a function"),
        (shifting(), {"observation": max, "action": max}, "Leave action= out"),
    ],
)
def test_what_cannot_be_registered(kind, options, message):
    with pytest.raises(TypeError, match=message):
        gs.register_wrapper(kind, **options)


def test_a_registered_wrapper_whose_space_is_overwritten():
    class Halved(gym.ObservationWrapper):
        def observation(self, observation):
            return observation / 2

    gs.register_wrapper(Halved, observation=lambda wrapper, x: x / 2)
    conversion = gs.conversion_of(TimeFeatureWrapper(Halved(SpaceEnv()), 4))
    assert conversion.encode_observations([[1, 1]] * 2).tolist() == [
        [0.5, 0.5, 1],
        [0.5, 0.5, 0.75],
    ]


def test_a_wrapper_that_leaves_the_action_space(zoo, tmp_path):
    with pytest.raises(ValueError, match="which lies outside its Bounded"):
        sb3.export_agent(
            ppo(zoo.ActionSmoothingWrapper(acting(Box(1, 2)), 0.8)), tmp_path / "a.pt2"
        )
