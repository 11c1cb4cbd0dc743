"""Beside the real d3rlpy, which pins Gymnasium 1.0.0 and so needs an environment of its own."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch

import gym_specs as gs
from tests.helpers import SpaceEnv, run_python

d3rlpy = pytest.importorskip("d3rlpy")
from d3rlpy import dataset, preprocessing  # noqa: E402

from gym_specs.d3rlpy import as_action_scaler, as_observation_scaler  # noqa: E402

RNG = np.random.default_rng(0)
NAMES = ["MinMaxObservationScaler", "StandardObservationScaler"]


def episodes(pack=lambda x: x):
    def episode(n):
        observations = np.random.default_rng(n).normal(2, 3, (n, 4)).astype(np.float32)
        return dataset.Episode(
            pack(observations), np.zeros((n, 1)), np.zeros((n, 1), np.float32), n % 2 == 0
        )

    return [episode(n) for n in (5, 100, 131)]


def assert_agree(ours, theirs, x):
    for method in ("transform", "reverse_transform"):
        expected = getattr(theirs, method + "_numpy")(x)
        np.testing.assert_allclose(
            getattr(ours, method + "_numpy")(x), expected, rtol=1e-5, atol=1e-5
        )
        tensors = [torch.tensor(part) for part in x] if isinstance(x, list) else torch.tensor(x)
        torch.testing.assert_close(getattr(ours, method)(tensors), getattr(theirs, method)(tensors))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("method", "helper"),
    [
        ("fit_with_transition_picker", dataset.BasicTransitionPicker()),
        ("fit_with_transition_picker", dataset.MultiStepTransitionPicker(3, 0.9)),
        ("fit_with_trajectory_slicer", dataset.BasicTrajectorySlicer()),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_fits_and_configuration_agree(name, method, helper, nested):
    def fitted(library):
        kind = getattr(library, name)
        scaler = library.TupleObservationScaler([kind(), kind()]) if nested else kind()
        getattr(scaler, method)(episodes(pack), helper)
        return scaler

    def pack(x):
        return [x, x * 2] if nested else x

    theirs, x = fitted(preprocessing), pack(RNG.normal(size=(8, 4)).astype(np.float32))
    params = json.loads(d3rlpy.algos.BCConfig(observation_scaler=theirs).serialize())
    assert_agree(fitted(gs), theirs, x)
    assert_agree(gs.scaler_from_config(params["observation_scaler"]), theirs, x)


def test_fit_takes_episodes_and_buffers():
    buffer = dataset.create_infinite_replay_buffer(episodes())
    expected = np.concatenate([episode.observations for episode in episodes()]).mean(0, dtype=float)
    for data in (episodes(), buffer):
        np.testing.assert_allclose(gs.StandardObservationScaler().fit(data).mean, expected)


def test_pixels_and_no_scaler():
    pixels = torch.arange(256, dtype=torch.uint8)
    assert torch.equal(
        gs.PixelObservationScaler()(pixels),
        preprocessing.PixelObservationScaler().transform(pixels),
    )
    params = json.loads(d3rlpy.algos.BCConfig().serialize())
    assert gs.scaler_from_config(params["observation_scaler"]).get_type() == "identity"


RELOAD = """
import d3rlpy, numpy as np, gym_specs.d3rlpy
np.save("again.npy", d3rlpy.load_learnable("model.d3").predict(np.load("x.npy")))
"""
QUIET = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}


def test_cql_with_our_scalers_fits_saves_and_exports(tmp_path):
    env = gym.make("Pendulum-v1")
    env.reset(seed=0)
    buffer = dataset.create_fifo_replay_buffer(1000, env=env)
    policy = d3rlpy.algos.RandomPolicyConfig().create()
    policy.collect(env, buffer, n_steps=400, show_progress=False)
    observations, actions = gs.QuantileObservationScaler(), gs.MinMaxObservationScaler()
    cql = d3rlpy.algos.CQLConfig(
        observation_scaler=as_observation_scaler(observations),
        action_scaler=as_action_scaler(actions),
        batch_size=16,
    ).create()
    cql.fit(buffer, n_steps=4, n_steps_per_epoch=4, **QUIET)

    taken = np.concatenate([e.actions[: e.transition_count] for e in buffer.episodes])
    assert (actions.minimum.item(), actions.maximum.item()) == (taken.min(), taken.max())
    x = buffer.episodes[0].observations[:7]
    expected = cql.predict(x)
    by_hand = actions.reverse_transform(cql.impl.predict_best_action(observations(x)))
    np.testing.assert_array_equal(expected, by_hand.detach())
    assert np.ptp(expected) > 0

    np.save(tmp_path / "x.npy", x)
    cql.save(str(tmp_path / "model.d3"))
    run_python("-c", RELOAD, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "again.npy"), expected)
    cql.save_policy(str(tmp_path / "policy.pt"))
    traced = torch.jit.load(tmp_path / "policy.pt")
    np.testing.assert_allclose(traced(torch.tensor(x)), expected, atol=1e-6)


def test_tuple_observations(tmp_path):
    buffer = dataset.create_infinite_replay_buffer(episodes(lambda x: [x, x[:, :2] * 9]))
    scaler = gs.TupleObservationScaler(["standard", "quantile"])
    config = d3rlpy.algos.DiscreteBCConfig(
        observation_scaler=as_observation_scaler(scaler), encoder_factory=Joined()
    )
    model = config.create()
    model.fit(buffer, n_steps=2, n_steps_per_epoch=2, **QUIET)
    again = type(config).deserialize(config.serialize()).observation_scaler
    x = buffer.episodes[1].observations
    assert again.scaler.to_config() == scaler.to_config()
    assert isinstance(again.transform_numpy(x), list)
    assert abs(again.transform_numpy(x)[0].mean()) < 0.2
    model.save_policy(str(tmp_path / "policy.pt"))
    traced = torch.jit.load(tmp_path / "policy.pt")
    np.testing.assert_array_equal(traced(*map(torch.tensor, x)), model.predict(x))


class JoinedEncoder(torch.nn.Linear):
    def forward(self, x):
        return super().forward(torch.cat(list(x), 1))


class Joined(d3rlpy.models.EncoderFactory):
    def create(self, observation_shape):
        return JoinedEncoder(6, 4)

    @staticmethod
    def get_type():
        return "joined"


d3rlpy.models.encoders.register_encoder_factory(Joined)


def test_actions_and_rewards_of_every_source():
    rewarded = [
        dataset.Episode(e.observations, e.observations[:, :2] * 2, e.observations[:, :1], True)
        for e in episodes()
    ]
    buffer = dataset.create_infinite_replay_buffer(rewarded)
    for field in ("actions", "rewards"):
        expected = np.concatenate([getattr(e, field) for e in rewarded]).mean(0, dtype=float)
        for method, arguments in [
            ("fit", [buffer]),
            ("fit_with_transition_picker", [rewarded, dataset.BasicTransitionPicker()]),
            ("fit_with_trajectory_slicer", [rewarded, dataset.BasicTrajectorySlicer()]),
        ]:
            scaler = getattr(gs.StandardObservationScaler(), method)(*arguments, field=field)
            np.testing.assert_allclose(scaler.mean, expected)
    with pytest.raises(ValueError, match='field="actions"'):
        gs.scaler_for(gym.spaces.Box(-9, 9, (2,))).fit(buffer)


def test_fit_with_an_environment_that_has_old_spaces():
    env = d3rlpy.envs.FrameStack(gym.make("Pendulum-v1"), 2)
    assert not isinstance(env.observation_space, gym.Space)
    assert gs.StandardObservationScaler().fit_with_env(env, steps=9).mean.shape == (2, 3)
    bounds = gs.MinMaxObservationScaler().fit_with_env(env)
    np.testing.assert_array_equal(bounds.maximum, env.observation_space.high)
    actions = as_action_scaler("min_max")
    actions.fit_with_env(env)
    assert actions.reverse_transform_numpy(np.ones(1)) == 2


@pytest.mark.parametrize("is_loaded", [False, True])
def test_noise_is_clipped_to_the_actions_own_range(is_loaded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = SpaceEnv(action_space=gym.spaces.Box(10, 20))
    env.step = lambda action: SpaceEnv.step(env, np.float32(action))
    model = d3rlpy.algos.TD3Config(action_scaler=as_action_scaler("min_max"), batch_size=4).create()
    options = {"explorer": d3rlpy.algos.NormalNoise(std=9), "n_steps": 30, "show_progress": False}
    model.fit_online(env, **options)
    if is_loaded:
        model.save("model.d3")
        env.actions.clear()
        d3rlpy.load_learnable("model.d3").fit_online(env, **options)
    assert (min(env.actions), max(env.actions)) == (10, 20)
