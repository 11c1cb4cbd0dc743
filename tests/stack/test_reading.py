"""One reader tells every consumer what the wrappers do to each leaf."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Text
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import gym_specs as gs
from gym_specs import sb3, stack
from gym_specs.pipeline import Leafwise, Rescale
from tests.helpers import SpaceEnv

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def image(*shape, dtype=np.uint8):
    return SpaceEnv(Box(0, 255, shape, dtype))


def first_layer_and_input(env):
    """The encoder's first module with weights, its input, and the observation behind that."""
    encoder, seen = gs.nn.Encoder(env), []
    layer = next(m for m in encoder.modules() if list(m.parameters(recurse=False)))
    layer.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    observation = env.reset(seed=0)[0]
    encoder(observation[None])
    return layer, seen[0][0], observation


@pytest.mark.parametrize(
    ("shape", "tags", "channels"),
    [
        ((40, 40, 3), "pixels", 6),
        ((40, 40, 3), None, 6),
        ((8, 8, 3), "pixels", 6),
        ((9, 8), "pixels", 2),
    ],
)
def test_an_image_keeps_its_cnn_behind_frame_stack_observation(shape, tags, channels):
    env = wrappers.FrameStackObservation(gs.adapt(image(*shape), tags), 2)
    layer, seen, frames = first_layer_and_input(env)
    assert layer.in_channels == channels
    np.testing.assert_allclose(seen, frames.reshape(seen.shape) / 255, 1e-6)


def test_the_channels_of_stacked_frames_are_found_without_adapt():
    _, seen, frames = first_layer_and_input(wrappers.FrameStackObservation(image(40, 50, 3), 2))
    np.testing.assert_allclose(seen, np.moveaxis(frames, -1, 1).reshape(6, 40, 50) / 255, 1e-6)


def test_a_tagged_grid_does_not_become_an_image_by_being_stacked():
    env = wrappers.FrameStackObservation(gs.TagObservation(image(7, 7), "state"), 3)
    assert gs.observation_spec(env).paths("state") == [()]
    frames = env.reset(seed=0)[0]
    assert gs.nn.Encoder(env)(frames[None])[0].tolist() == frames.ravel().tolist()


def test_the_guess_for_a_small_grid_is_not_carried_on():
    env = wrappers.FrameStackObservation(image(7, 7, 3), 2)
    assert gs.observation_spec(env).paths("pixels") == []


def test_a_tagged_image_that_a_wrapper_has_scaled_is_not_divided_again():
    tagged = gs.TagObservation(image(8, 8, 3, dtype=np.float32), "pixels")
    env = wrappers.RescaleObservation(tagged, np.float32(0), np.float32(2))
    _, seen, observation = first_layer_and_input(env)
    np.testing.assert_allclose(seen, np.moveaxis(observation, -1, 0))


def test_a_right_guess_keeps_the_arguments_that_models_have_saved():
    env = wrappers.FrameStackObservation(gs.TagObservation(image(40, 40), "pixels"), 4)
    leaves = sb3.policy_kwargs(env)["features_extractor_kwargs"]["leaves"]
    assert leaves == {"": {"shape": [4, 40, 40], "tags": ["PIXELS"], "guessed": True, "meta": {}}}


def test_stacked_text_keeps_its_embedding():
    env = wrappers.FrameStackObservation(gs.adapt(SpaceEnv(Text(3))), 2)
    layer, seen, ids = first_layer_and_input(env)
    assert isinstance(layer, torch.nn.Embedding)
    assert seen.tolist() == ids.ravel().tolist()


@pytest.mark.parametrize("space", [Text(3), Dict(observation=Text(3), x=Box(0, 1))])
@pytest.mark.parametrize("wrap", [TimeFeatureWrapper, wrappers.FlattenObservation])
def test_text_that_becomes_plain_numbers_is_refused_unless_that_is_meant(wrap, space):
    env = wrap(gs.adapt(SpaceEnv(space)))
    with pytest.raises(ValueError, match=f"{wrap.__name__} makes plain numbers of the text ids"):
        sb3.policy_kwargs(env)
    encoder = gs.nn.Encoder(env, tags="state")
    assert encoder.features_dim == gym.spaces.flatdim(env.observation_space)


def test_text_beside_the_time_feature_keeps_its_embedding():
    env = TimeFeatureWrapper(gs.adapt(SpaceEnv(Dict(observation=Box(0, 1, (2,)), word=Text(3)))))
    assert gs.nn.Encoder(env).features_dim == 3 + 32


@pytest.mark.parametrize("source", [{"path": "x"}, {"path": ["x"]}, {"scalar": 2}, "a camera"])
def test_a_source_in_meta_stays_the_users_own(source, tmp_path):
    spec = gs.from_space(Dict(a=Dict(b=Box(0, 4, (2,)))))
    spec["a", "b"].meta["source"] = source
    env = gs.adapt(SpaceEnv(gs.to_space(spec)))
    kwargs = sb3.policy_kwargs(env, "auto")
    assert kwargs["features_extractor_kwargs"]["leaves"]["a/b"]["meta"] == {"source": source}
    PPO("MultiInputPolicy", env, policy_kwargs=kwargs).save(tmp_path / "model")
    scaler = sb3.get_scaler(PPO.load(tmp_path / "model", policy_kwargs=kwargs))
    assert scaler.transform_numpy({"a": {"b": [1, 4]}})["a"]["b"].tolist() == [-0.5, 1]


def normalized():
    return wrappers.NormalizeObservation(gym.make("Pendulum-v1"))


@pytest.mark.parametrize(
    "scale",
    [
        lambda: gs.ScaleObservation(normalized()),
        lambda: gs.wrappers.vector.ScaleObservation(gym.vector.SyncVectorEnv([normalized] * 2)),
        lambda: sb3.policy_kwargs(DummyVecEnv([normalized]), "auto"),
    ],
)
def test_every_scaler_asks_whether_the_values_are_scaled_already(scale):
    with pytest.warns(UserWarning, match="already scaled"):
        scale()


def test_a_scaler_is_fitted_inside_its_wrapper_also_in_a_batch():
    scaler = gs.StandardObservationScaler()
    batch = gym.vector.SyncVectorEnv([lambda: SpaceEnv(Box(90, 110, (1,)))] * 2)
    env = sb3.adapt(gs.wrappers.vector.ScaleObservation(batch, scaler))
    assert scaler.fit_with_env(env, steps=100).mean.item() == pytest.approx(100, abs=2)


def test_the_layers_of_a_batch_behind_sb3s_wrappers():
    batch = gym.make_vec("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3", 2, "sync")
    env = VecNormalize(sb3.adapt(batch, mask="action_mask"), norm_obs=False)
    read = stack.read(env)
    assert [layer.name for layer in read.layers if layer.converts] == ["ObserveMask"]
    assert read.layers[0].env is batch.envs[0].unwrapped
    assert read.masks == [("action_mask",)]
    assert (read.shown_mask.source, read.shown_mask.width) == ("action_mask", 6)


def test_reading_calls_no_method_of_a_registered_wrapper():
    class Counting(gym.ObservationWrapper):
        calls = 0

        def observation(self, observation):
            self.calls += 1
            return observation

    gs.register_wrapper(Counting, observation=lambda wrapper, batch: batch)
    env = Counting(SpaceEnv())
    sb3.policy_kwargs(env, "auto")
    assert env.calls == 0


def test_a_subclass_trains_as_its_base_and_is_not_exported():
    class Logged(VecFrameStack):
        def reset(self):
            return super().reset()

    env = Logged(DummyVecEnv([lambda: SpaceEnv(Box(np.float32([0, 5]), np.float32([1, 6])))]), 2)
    assert gs.observation_spec(env).low.tolist() == [0, 5, 0, 5]
    with pytest.raises(TypeError, match="cannot reproduce Logged"):
        gs.conversion_of(env)


def test_a_subclass_of_sync_vector_env_with_a_step_of_its_own_is_not_exported():
    class Halving(gym.vector.SyncVectorEnv):
        def step(self, actions):
            return super().step(actions / 2)

    with pytest.raises(TypeError, match="cannot reproduce Halving"):
        gs.conversion_of(Halving([SpaceEnv]))


def test_one_entry_teaches_training_and_export_a_wrapper():
    class Doubled(gym.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.observation_space = Box(0, 510, env.observation_space.shape)

        def observation(self, observation):
            return 2 * observation

    env = Doubled(gs.TagObservation(image(8, 8, dtype=np.float32), "pixels"))
    assert gs.observation_spec(env).paths("pixels") == []

    @stack.entry_of(Doubled)
    class Entry(stack.ObservationEntry):
        def read_observation_steps(self):
            return [Leafwise({(): Rescale(np.array(2, np.float32), np.array(0, np.float32))})]

    assert gs.observation_spec(env).paths("pixels") == [()]
    assert (gs.conversion_of(env).encode_observations(np.ones((1, 8, 8))) == 2).all()
