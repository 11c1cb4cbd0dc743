import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

import gym_specs as gs
from gym_specs import SpecMetadata, sb3
from tests.helpers import SpaceEnv, acting, run_python
from tests.sb3.helpers import OFF_POLICY, OPTIONS, features, flatten, ppo

STATE = Box(100, np.inf, (3,))
ROBOT = spaces.Dict(
    camera=Box(0, 255, (10, 12, 3), np.uint8),
    body=spaces.Tuple([STATE, Discrete(3, start=-1), Box(0, np.inf, ())]),
    order=spaces.Text(5),
)
RELOAD = """
import sys, torch
assert "gym_specs" not in sys.modules
obs = torch.load("obs.pt")
exported = {name: torch.export.load(f"{name}.pt2").module()(obs) for name in sys.argv[1:]}
assert not {"gym_specs", "stable_baselines3", "gymnasium"} & set(sys.modules)
import stable_baselines3
for name, action in exported.items():
    model = getattr(stable_baselines3, name).load(name)
    loaded = model.predict({k: v.numpy() for k, v in obs.items()}, deterministic=True)[0]
    torch.save((torch.tensor(loaded), action), f"{name}.pt")
"""


@pytest.mark.slow
@pytest.mark.long
def test_five_algorithms_learn_save_load_and_export(tmp_path):
    expected = {}
    for name, options in OPTIONS.items():
        action = Box(-2, 3, (2,)) if name != "DQN" else Discrete(4)
        env = sb3.adapt(SpaceEnv(ROBOT, action), {"camera": "pixels"})
        kwargs = {**sb3.policy_kwargs(env, "auto"), "net_arch": [16]}
        model = getattr(stable_baselines3, name)(
            "MultiInputPolicy", env, policy_kwargs=kwargs, seed=0, **options
        )
        model.learn(24, callback=sb3.UpdateScalerCallback())

        scaler = sb3.get_scaler(model)
        extractors = [m for m in model.policy.modules() if isinstance(m, sb3.SpecFeaturesExtractor)]
        assert all(m.scaler.to_config() == scaler.to_config() for m in extractors)
        assert all(m.scaler["body", 0].mean.min() > 100 for m in extractors)
        assert (scaler["body", 0].clip, scaler["body", 2].mean.shape) == (10, ())
        assert 16 <= scaler["body", 0].count < 24
        assert scaler.transform_numpy(ROBOT.sample())["camera"].max() <= 1
        if name in ("DQN", "SAC", "TD3"):
            assert model.replay_buffer.observations["camera"].dtype == np.uint8

        obs = gs.observation_spec(env).rand((5,), generator=torch.Generator().manual_seed(0))
        torch.save(obs, tmp_path / "obs.pt")
        expected[name] = model.predict({k: v.numpy() for k, v in obs.items()}, deterministic=True)[
            0
        ]
        model.save(tmp_path / name)
        sb3.export_policy(model, tmp_path / f"{name}.pt2")
        type(model).load(tmp_path / name, policy_kwargs=kwargs)
    run_python("-c", RELOAD, *OPTIONS, cwd=tmp_path)
    for name, actions in expected.items():
        loaded, exported = torch.load(tmp_path / f"{name}.pt")
        np.testing.assert_array_equal(loaded, actions)
        np.testing.assert_allclose(exported, actions, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "box",
    [
        *(
            Box(0, 255, shape, np.uint8)
            for shape in [(7, 7, 3), (210, 160, 3), (4, 36, 36, 3), (20, 200)]
        ),
        Box(0, 4000, (1, 35, 35), np.uint16),
        Box(0, 1, (16, 16, 3), np.float64),
    ],
)
def test_any_image_gets_a_cnn(box):
    model = ppo(sb3.adapt(SpaceEnv(box), "pixels")).learn(8)
    first = next(m for m in model.policy.modules() if isinstance(m, nn.Conv2d))
    assert first.kernel_size == ((8, 8) if 36 in box.shape or 210 in box.shape else (3, 3))
    assert first.in_channels == {2: 1, 3: min(box.shape), 4: 12}[len(box.shape)]


@pytest.mark.parametrize("wrap", [sb3.adapt, gs.TagObservation])
def test_what_an_encoder_sees_does_not_depend_on_sb3s_guess(wrap):
    box = Box(0, 255, (6, 7, 3), np.uint8)
    for tag, expect in (("state", lambda x: x), ("pixels", lambda x: x.transpose(2, 0, 1) / 255)):
        env = wrap(SpaceEnv(box), tag)
        seen = features(ppo(env, encoders={tag: flatten}), env.reset()[0])
        np.testing.assert_allclose(
            seen[0], expect(env.unwrapped.observations[-1]).ravel(), rtol=1e-6
        )


def test_the_bare_extractor_does_not_divide_twice():
    env = SpaceEnv(Box(0, 255, (3, 6, 6), np.uint8))
    kwargs = {
        "features_extractor_class": sb3.SpecFeaturesExtractor,
        "features_extractor_kwargs": {"encoders": {"pixels": flatten}},
    }
    assert (
        features(PPO("MlpPolicy", env, policy_kwargs=kwargs), env.observation_space.high).min() == 1
    )


def test_encoders_and_adapters_by_path_and_tag():
    class Gain(nn.Module):
        gain = 1

        def forward(self, x):
            return x * self.gain

    env = sb3.adapt(SpaceEnv(spaces.Dict(type=spaces.Dict({"a.b": STATE, "n": Discrete(4)}))))
    encoders = {
        SpecMetadata.STATE: lambda spec: nn.Linear(spec.shape[0], 7),
        ("type", "a.b"): flatten,
    }
    model = ppo(env, encoders=encoders, adapters={"type/a.b": lambda spec: Gain()})
    obs = env.reset()[0]
    model.policy.features_extractor.adapter(("type", "a.b")).gain = 2
    assert features(model, obs).shape == (1, 3 + 7)
    assert features(model, obs)[0, :3].tolist() == (obs["type/a.b"] * 2).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoders": {"x": nn.Flatten()}}, "give a factory"),
        ({"encoders": {"y": flatten}}, "no path 'y'"),
        ({"encoders": {"x": lambda spec: nn.Unflatten(1, (3, 1))}}, r"At 'x'.*\(B, k\)"),
        ({"adapters": {"x": lambda spec: nn.Linear(3, 4)}}, "At 'x'.*keep the shape"),
        ({"scaler": gs.StandardObservationScaler()}, "one Box"),
        ({"scaler": "auto"}, "At 'x'.*UpdateScalerCallback"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        ppo(SpaceEnv(spaces.Dict(x=STATE)), **options).learn(8)


def test_an_environment_that_is_not_adapted_is_refused():
    with pytest.raises(TypeError, match="sb3.adapt"):
        sb3.policy_kwargs(gym.make("Blackjack-v1"))


def test_check_finite_names_the_leaf():
    model = ppo(SpaceEnv(spaces.Dict(x=STATE, y=STATE)), check_finite=True)
    with pytest.raises(ValueError, match="At 'y'.*got nan"):
        model.predict({"x": np.ones(3), "y": np.array([1, np.nan, 1])})


def test_behind_a_frame_stack():
    grid = Box(0, 255, (7, 7, 3), np.uint8)
    space, tags = (
        spaces.Dict(grid=grid, image=grid, text=spaces.Text(3), x=STATE),
        {"grid": "state", "image": "pixels"},
    )
    envs = VecFrameStack(DummyVecEnv([lambda: sb3.adapt(SpaceEnv(space), tags)]), 4)
    model = ppo(envs, "auto").learn(16, callback=sb3.UpdateScalerCallback())
    assert next(m for m in model.policy.modules() if isinstance(m, nn.Conv2d)).in_channels == 12
    assert model.policy.features_dim == 7 * 7 * 12 + 256 + 32 + 12
    assert sb3.get_scaler(model)["x"].mean.shape == (12,)


def test_a_fitted_scaler_in_either_nesting():
    space = spaces.Tuple(
        [spaces.Sequence(Discrete(2)), Box(0, 9, ()), Box(0, 255, (5, 6, 3), np.uint8)]
    )
    env = sb3.adapt(SpaceEnv(space), {2: "pixels"}, drop=[0])
    own = gs.TupleObservationScaler(["identity", "standard", "standard"]).fit_with_env(
        env.unwrapped, steps=50
    )
    flat = gs.DictObservationScaler({"1": "standard", "2": "standard"}).fit_with_env(env, steps=50)
    obs = env.reset()[0]
    expected = np.concatenate([x.ravel() for x in flat.transform_numpy(obs).values()])
    for scaler in (own, flat):
        model = ppo(env, scaler, encoders={"pixels": flatten}).learn(16, sb3.UpdateScalerCallback())
        np.testing.assert_allclose(features(model, obs)[0], expected, atol=1e-5)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_policy_keeps_its_scaler_from_another_shape(method):
    model = ppo(SpaceEnv(STATE), "standard")
    scaler = sb3.get_scaler(model)
    with pytest.raises(ValueError, match=r"shape \(3,\), got \(\)"):
        getattr(scaler, method)(np.arange(9.0))
    assert not scaler.built
    assert getattr(scaler, method)(np.eye(3)).count == 3


def test_statistics_stay_between_a_rollout_and_its_update(tmp_path):
    model = ppo(SpaceEnv(STATE), "standard")
    model.learning_rate = model.lr_schedule = lambda _: 0.0
    model.learn(24, callback=sb3.UpdateScalerCallback()).save(tmp_path / "model")
    assert model.logger.name_to_value["train/approx_kl"] < 1e-9
    resumed = PPO.load(tmp_path / "model", SpaceEnv(STATE)).learn(16, sb3.UpdateScalerCallback())
    assert (sb3.get_scaler(model).count, sb3.get_scaler(resumed).count) == (16, 24)


@pytest.mark.parametrize("space", [STATE, spaces.Dict(x=STATE, n=Discrete(2))])
def test_statistics_come_along_from_vec_normalize(space):
    keys = None if space is STATE else ["x"]
    envs = VecNormalize(DummyVecEnv([lambda: SpaceEnv(space)]), clip_obs=1, norm_obs_keys=keys)
    envs.reset()
    for _ in range(20):
        expected = envs.step([0])[0]
    result = sb3.scaler_from_vec_normalize(envs).transform_numpy(envs.get_original_obs())
    torch.testing.assert_close(result, expected)


@pytest.mark.parametrize(
    ("algorithm", "space", "options"),
    [
        (DQN, Box(-1, 1, (2,)), {}),
        (PPO, Box(-1, 1, (2,)), {"multidiscrete": True}),
        (PPO, spaces.Dict(a=Box(0, 1, (2,)), b=Discrete(2, start=3)), {}),
    ],
)
def test_export_gives_the_continuous_action(algorithm, space, options, tmp_path):
    discrete = gs.DiscretizeAction(acting(space), 3, **options)
    env = sb3.adapt(discrete)
    model = algorithm("MlpPolicy", env, seed=0)
    sb3.export_policy(model, tmp_path / "p.pt2", discrete.discretizer)
    obs = env.reset()[0]
    env.step(model.predict(obs, deterministic=True)[0])
    action = torch.export.load(tmp_path / "p.pt2").module()(torch.tensor(obs[None]))
    first = {key: x[0] for key, x in action.items()} if isinstance(action, dict) else action[0]
    torch.testing.assert_close(first, gs.from_space(space).encode(env.unwrapped.actions[-1]))
    with pytest.raises(ValueError, match="trained with"):
        sb3.export_policy(model, tmp_path / "p.pt2", gs.ActionDiscretizer(Box(0, 1), 7))


def test_export_takes_the_scaler_of_a_wrapper(tmp_path):
    env = gs.ScaleObservation(gym.make("Pendulum-v1"))
    model = SAC("MlpPolicy", env, buffer_size=10)
    with pytest.warns(UserWarning, match="scaler="):
        sb3.export_policy(model, tmp_path / "p.pt2")
    sb3.export_policy(model, tmp_path / "p.pt2", scaler=env.scaler)
    raw = np.float32([[0, 1, 8]])
    action = torch.export.load(tmp_path / "p.pt2").module()(torch.tensor(raw))
    np.testing.assert_allclose(
        action, model.predict(env.observation(raw), deterministic=True)[0], atol=1e-6
    )


def test_a_factory_may_return_one_pretrained_module():
    layer, env = nn.Linear(3, 3).requires_grad_(False), SpaceEnv(STATE)
    weight = layer.weight.clone()
    kwargs = sb3.policy_kwargs(env, encoders={"state": lambda _: layer})
    model = DQN("MultiInputPolicy", env, policy_kwargs=kwargs, **OPTIONS["DQN"]).learn(12)
    second = ppo(env, encoders={"state": lambda _: layer})
    for network in (model.q_net, model.q_net_target, second.policy):
        torch.testing.assert_close(network.features_extractor.encoders[0].weight.cpu(), weight)


def test_default_encoders_get_the_orthogonal_start():
    extractor = ppo(SpaceEnv(ROBOT["camera"]), tags="pixels").policy.features_extractor
    assert not extractor.encoders[0][0].bias.any()


def test_an_encoder_of_the_wrong_width_names_its_leaf():
    with pytest.raises(ValueError, match=r"At 'arm'.*take \(B, \*\(3,\)\)"):
        ppo(SpaceEnv(spaces.Dict(arm=STATE)), encoders={"arm": lambda _: nn.Linear(5, 2)})


def test_fitting_the_scaler_of_a_model_reaches_critics_and_targets():
    env = SpaceEnv(STATE, Box(-1, 1))
    model = SAC("MultiInputPolicy", env, policy_kwargs=sb3.policy_kwargs(env, "auto"), **OFF_POLICY)
    expected = sb3.get_scaler(model).fit_with_env(env, steps=20).to_config()
    model.learn(12, callback=sb3.UpdateScalerCallback())
    for network in (model.actor, model.critic, model.critic_target):
        assert network.features_extractor.scaler.to_config() == expected


def test_a_new_callback_goes_on_with_what_the_last_collected():
    model = ppo(SpaceEnv(STATE), "auto")
    for _ in range(3):
        model.learn(8, callback=sb3.UpdateScalerCallback(), reset_num_timesteps=False)
    assert sb3.get_scaler(model).count == 16


@pytest.mark.parametrize("drop", ["order", "body", "body/0"])
def test_a_scaler_may_have_leaves_that_adapt_dropped(drop):
    env = sb3.adapt(SpaceEnv(ROBOT), {"camera": "pixels"}, drop)
    model = ppo(env, gs.scaler_for(ROBOT)).learn(16, callback=sb3.UpdateScalerCallback())
    assert sb3.get_scaler(model).built


@pytest.mark.parametrize("shape", [(12, 8, 8), (9, 10)])
def test_stacked_frames_are_channels_where_sb3_puts_them_side_by_side(shape):
    venv = DummyVecEnv([lambda: sb3.adapt(SpaceEnv(Box(0, 255, shape, np.uint8)), "pixels")])
    stacked, seen = VecFrameStack(venv, 2), []
    model = ppo(stacked, encoders={"pixels": lambda spec: seen.append(spec.shape) or nn.Flatten()})
    stacked.reset()
    actual = features(model, stacked.step([0])[0])
    frames = np.stack(venv.envs[0].unwrapped.observations[-2:]).reshape(-1, *shape[-2:])
    assert seen == [frames.shape]
    torch.testing.assert_close(actual[0], torch.tensor(frames).flatten() / 255)


@pytest.mark.parametrize("wrapper", [gs.ScaleObservation, gym.wrappers.NormalizeObservation])
def test_export_sees_a_scaler_behind_other_wrappers(wrapper, tmp_path):
    env = VecFrameStack(DummyVecEnv([lambda: wrapper(SpaceEnv())]), 2)
    with pytest.warns(UserWarning, match="a wrapper had scaled"):
        sb3.export_policy(PPO("MlpPolicy", env), tmp_path / "p.pt2")


def test_export_takes_the_nested_scaler_of_a_wrapper(tmp_path):
    inner = SpaceEnv(spaces.Dict(body=ROBOT["body"], order=ROBOT["order"]), Box(-9, 9))
    scaler = gs.scaler_for(inner.observation_space).fit_with_env(inner, steps=20)
    env = sb3.adapt(gs.ScaleObservation(inner, scaler), drop="order")
    model = ppo(env)
    sb3.export_policy(model, tmp_path / "p.pt2", scaler=scaler)
    raw = sb3.adapt(inner, drop="order").reset(seed=1)[0]
    program = torch.export.load(tmp_path / "p.pt2").module()
    action = program({key: torch.tensor(raw[key])[None] for key in model.observation_space})
    expected = model.predict(env.reset(seed=1)[0], deterministic=True)[0]
    np.testing.assert_allclose(action[0], expected, atol=1e-6)
