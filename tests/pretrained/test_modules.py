"""``pretrained=`` with a small module, which needs no download."""

import copy
import pickle
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Text
from gymnasium.wrappers import FrameStackObservation
from stable_baselines3 import PPO

import gym_specs as gs
from gym_specs import sb3
from gym_specs.pretrained import _cache
from tests.agent_helpers import Tape, assert_repeats, make_lively, record
from tests.helpers import ACCELERATOR, SpaceEnv, needs_autoreset_modes
from tests.made import made

# The size of each batch that any ``Eye`` has been given.
CALLS = []


class Eye(torch.nn.Module):
    """Its dropout and its statistics would show if it ran in training mode."""

    def __init__(self, channels=3, width=4):
        super().__init__()
        layers = [torch.nn.Conv2d(channels, width, 3), torch.nn.BatchNorm2d(width)]
        self.layers = torch.nn.Sequential(
            *layers, torch.nn.Dropout(), torch.nn.AdaptiveMaxPool2d(1)
        )

    def forward(self, images):
        CALLS.append(images.shape[0])
        return self.layers(images)


def expected(eye, images):
    """For colour images with their channels last."""
    with torch.no_grad():
        x = torch.tensor(np.array(images)).movedim(-1, 1) / 255
        return copy.deepcopy(eye).eval().layers(x).flatten(1).numpy()


def image(*shape):
    return Box(0, 255, shape, np.uint8)


def camera():
    return SpaceEnv(Dict(arm=Dict(camera=image(8, 10, 3)), gear=Discrete(3)))


def test_adapt_shows_the_vector_of_a_frozen_copy():
    eye = Eye()
    env = gs.adapt(camera(), pretrained={"arm/camera": eye})
    spec = gs.observation_spec(env)["arm/camera"]
    assert (spec.shape, spec.dtype, set(spec.metadata)) == (
        (4,),
        torch.float32,
        {gs.SpecMetadata.STATE},
    )
    for one in (env, pickle.loads(pickle.dumps(env)), copy.deepcopy(env)):
        shown = one.reset(seed=0)[0]["arm/camera"]
        given = one.unwrapped.observations[-1]["arm"]["camera"]
        np.testing.assert_allclose(shown, expected(eye, [given])[0], atol=1e-6)
    assert eye.training
    assert all(weight.requires_grad for weight in eye.parameters())


@pytest.mark.parametrize(
    ("space", "as_colour_frames"),
    [
        (image(3, 8, 10), lambda x: np.moveaxis(x, 0, -1)[None]),
        (image(8, 10), lambda x: np.stack([x] * 3, -1)[None]),
        (image(8, 10, 1), lambda x: x.repeat(3, -1)[None]),
        (image(4, 8, 10), lambda x: np.stack([x] * 3, -1)),
        (image(2, 8, 10, 3), lambda x: x),
        (Box(0, 1, (8, 10, 3)), lambda x: 255 * x[None]),
    ],
)
def test_every_layout_reaches_the_model_alike(space, as_colour_frames):
    eye = Eye()
    env = gs.adapt(SpaceEnv(space), "pixels", pretrained={"pixels": eye})
    shown = env.reset(seed=0)[0]
    frames = as_colour_frames(env.unwrapped.observations[0])
    np.testing.assert_allclose(shown, expected(eye, frames).ravel(), atol=1e-5)


def test_a_module_for_grey_images_gets_one_channel():
    env = gs.EmbedObservation(SpaceEnv(image(8, 10)), {"": Eye(channels=1)})
    assert env.reset()[0].shape == (4,)


def test_each_frame_of_a_stack_is_embedded_once():
    env = gs.EmbedObservation(FrameStackObservation(SpaceEnv(image(8, 8, 3)), 4), {"": Eye()})
    CALLS.clear()
    env.reset(seed=0)
    for _ in range(5):
        env.step(0)
    assert CALLS == [1] * 6


def test_the_cache_forgets_the_oldest(monkeypatch):
    monkeypatch.setattr(_cache, "CAPACITY", 2)
    env = gs.EmbedObservation(SpaceEnv(image(8, 8, 3)), {"": Eye()})
    CALLS.clear()
    for level in (0, 1, 0, 2, 0, 1):
        env.observation(np.full((8, 8, 3), level, np.uint8))
    assert len(CALLS) == 4


@needs_autoreset_modes
def test_the_vector_wrapper_embeds_last_observations_too():
    eye, bare = Eye(), [SpaceEnv(image(8, 8, 3), length=n) for n in (1, 2)]
    makers = [lambda env=env: env for env in bare]
    batch = gym.vector.SyncVectorEnv(makers, autoreset_mode="SameStep")
    env = gs.wrappers.vector.EmbedObservation(batch, {"pixels": eye})
    env.reset(seed=0)
    shown, *_, info = env.step(np.zeros(2, int))
    frames = [one.observations[-1] for one in bare]
    np.testing.assert_allclose(shown, expected(eye, frames), atol=1e-6)
    last = expected(eye, bare[0].observations[1:2])[0]
    np.testing.assert_allclose(info["final_obs"][0], last, atol=1e-6)
    converted = gs.conversion_of(env).encode_observations(np.stack(frames))
    np.testing.assert_allclose(converted, shown, atol=1e-6)


@pytest.mark.cuda
def test_the_model_runs_on_its_device_and_results_lie_where_the_images_did():
    eye, images = Eye(), np.stack([image(8, 8, 3).sample() for _ in range(2)])
    batch = gym.vector.SyncVectorEnv([lambda: SpaceEnv(image(8, 8, 3))] * 2)
    for device in (ACCELERATOR, None):
        env = gs.wrappers.vector.EmbedObservation(batch, {"pixels": eye}, device)
        on_device = env.observations(torch.tensor(images).to(ACCELERATOR))
        assert on_device.device.type == ACCELERATOR
        np.testing.assert_allclose(on_device.cpu(), expected(eye, images), atol=1e-5)
        np.testing.assert_allclose(env.observations(images), on_device.cpu(), atol=1e-5)


def test_make_calls_the_model_once_a_step_and_sees_each_observation_once():
    envs = []

    def recorded():
        envs.append(camera())
        return envs[-1]

    model = made(PPO, recorded, n_envs=4, frames=3, n_epochs=3, pretrained={"pixels": Eye()})
    before = sum(len(env.observations) for env in envs)
    CALLS.clear()
    model.learn(64)
    assert set(CALLS) == {4}
    assert sum(CALLS) == sum(len(env.observations) for env in envs) - before
    assert model.observation_space["arm/camera"].shape == (12,)


def test_a_zip_holds_a_module_once_and_refuses_other_weights(tmp_path):
    eye, space = Eye(), Dict(left=image(8, 8, 3), right=image(8, 8, 3))

    def robot():
        return SpaceEnv(space, Box(-1, 1, (1,)))

    model = made("SAC", robot, n_envs=2, pretrained={"pixels": eye}).learn(12)
    original = copy.deepcopy(eye)
    torch.nn.init.zeros_(eye.layers[0].weight)
    model.save(tmp_path / "first")
    sb3.load(tmp_path / "first").save(tmp_path / "second")  # Without an environment.
    with zipfile.ZipFile(tmp_path / "second.zip") as archive:
        assert sum("pretrained" in name for name in archive.namelist()) == 1
    loaded = sb3.load(tmp_path / "second", robot, n_envs=1)
    shown = loaded.env.reset()["left"]
    given = loaded.env.get_attr("observations")[0][-1]["left"]
    np.testing.assert_allclose(shown, expected(original, [given]), atol=1e-6)
    assert len(sb3.evaluate(loaded, episodes=2).returns) == 2
    made("SAC", gs.EmbedObservation(robot(), {"pixels": original})).save(tmp_path / "own")
    sb3.load(tmp_path / "own", gs.EmbedObservation(robot(), {"pixels": original}))
    with pytest.raises(ValueError, match="EmbedObservation has other arguments.*model was"):
        sb3.load(tmp_path / "own", gs.EmbedObservation(robot(), {"pixels": eye}))


def test_a_zip_keeps_modules_apart_that_differ_in_no_weight(tmp_path):
    def robot():
        return SpaceEnv(Dict(left=image(8, 8, 3), right=image(8, 8, 3)))

    pools = {
        "left": torch.nn.AdaptiveAvgPool2d((1, 4)),
        "right": torch.nn.AdaptiveAvgPool2d((4, 1)),
    }
    made(PPO, robot, pretrained=pools).save(tmp_path / "pools")
    env = sb3.load(tmp_path / "pools", robot).env
    shown, given = env.reset(), env.get_attr("observations")[0][-1]
    for key, pool in pools.items():
        pooled = pool(torch.tensor(given[key]).movedim(-1, 0) / 255)
        np.testing.assert_allclose(shown[key][0], pooled.ravel(), atol=1e-6)


@pytest.mark.slow
def test_a_pt2_agent_of_workers_takes_bare_images(tmp_path):
    def taped():
        return Tape(SpaceEnv(image(8, 8, 3), Box(-1, 1, (2,))))

    model = made(PPO, taped, n_envs=2, workers=True, frames=2, pretrained={"pixels": Eye()})
    try:
        sb3.export_agent(make_lively(model.learn(64)), tmp_path / "eye.pt2", ignore=[Tape])
        episodes = record(model, 12)
    finally:
        model.env.close()
    agent = gs.load_agent(tmp_path / "eye.pt2")
    assert assert_repeats(agent, episodes) > 6
    assert agent.info["pretrained"] == ["Eye"]


@pytest.mark.parametrize(
    ("space", "key", "model", "message"),
    [
        (Box(-1, 1, (3,)), "x", Eye(), "At 'x'.*takes a string or an image"),
        (image(8, 8, 4), "x", Eye(), "At 'x'.*1 or 3 channels"),
        (image(8, 8, 3), "x", Eye(channels=5), "At 'x'.*'Eye' does not give one vector"),
        (image(8, 8, 3), "text", Eye(), "a model for 'text', and no such leaf"),
        (Sequence(image(8, 8, 3)), "pixels", Eye(), "no such leaf outside a Sequence"),
        (Text(5), "x", Eye(), "At 'x'.*Name a sentence model"),
    ],
)
def test_what_does_not_fit_is_refused(space, key, model, message):
    with pytest.raises(ValueError, match=message):
        gs.adapt(SpaceEnv(Dict(x=space)), pretrained={key: model})


def test_scaled_pixels_and_goals_for_her_are_refused():
    with pytest.raises(ValueError, match="normalizes them itself"):
        gs.EmbedObservation(gs.ScaleObservation(SpaceEnv(image(8, 8, 3))), {"pixels": Eye()})
    env = gs.adapt(SpaceEnv(Dict(desired_goal=image(8, 8, 3))), pretrained={"pixels": Eye()})
    with pytest.raises(ValueError, match="HER cannot get"):
        env.compute_reward(np.zeros(4), np.zeros(4), {})


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match="extra 'pretrained'. Run 'pip install transformers'"):
        gs.adapt(camera(), pretrained={"pixels": "facebook/dinov2-small"})


def test_three_grey_frames_are_not_taken_for_colours():
    def frames(*shape):
        return FrameStackObservation(SpaceEnv(image(*shape)), 3)

    for n_envs in (1, 2):
        with pytest.raises(ValueError, match="three grey frames"):
            made(PPO, lambda: frames(8, 8), n_envs=n_envs, pretrained={"": Eye()})
    assert gs.EmbedObservation(frames(8, 8, 1), {"": Eye()}).observation_space.shape == (3 * 4,)
    assert gs.EmbedObservation(SpaceEnv(image(3, 8, 8)), {"": Eye()}).observation_space.shape == (
        4,
    )
