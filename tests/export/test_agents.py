"""What export_agent covers, what it refuses, and that it leaves everything as it was."""

import copy
import sys

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces, wrappers
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, MlpExtractor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

import gym_specs as gs
from gym_specs import sb3
from gym_specs.agent import load_agent
from tests.agent_helpers import (
    Tape,
    assert_repeats,
    exported,
    make_lively,
    needs_onnx,
    record,
)
from tests.helpers import SpaceEnv, acting, assert_same

TORQUE = spaces.Box(np.float32([-2, 0]), np.float32([2, 50]))
UNBOUNDED = spaces.Box(-np.inf, np.inf, (2,))
IMAGE = spaces.Box(0, 255, (8, 8, 3), np.uint8)


def ppo(env, policy="MlpPolicy", **policy_kwargs):
    options = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "seed": 0, "device": "cpu"}
    return make_lively(
        PPO(policy, env, policy_kwargs={"net_arch": [8], **policy_kwargs}, **options)
    )


def algorithm(name):
    return getattr(stable_baselines3, name, None) or getattr(
        pytest.importorskip("sb3_contrib"), name
    )


ON_POLICY = {"n_steps": 8}
OFF_POLICY = {"buffer_size": 16, "learning_starts": 4, "batch_size": 4}


@pytest.mark.parametrize(
    ("name", "space", "options", "suffix"),
    [
        pytest.param("PPO", TORQUE, {"use_sde": True, "batch_size": 8}, ".onnx", marks=needs_onnx),
        ("A2C", spaces.MultiBinary(3), {}, ".pt2"),
        ("TRPO", spaces.MultiDiscrete([3, 4]), {"batch_size": 8}, ".pt2"),
        ("RecurrentPPO", TORQUE, {"batch_size": 8}, ".pt2"),
        pytest.param("RecurrentPPO", TORQUE, {"batch_size": 8}, ".onnx", marks=needs_onnx),
        ("DQN", spaces.Discrete(9), {}, ".pt2"),
        ("QRDQN", spaces.Discrete(9), {}, ".pt2"),
        ("SAC", TORQUE, {"use_sde": True}, ".pt2"),
        ("TD3", TORQUE, {}, ".pt2"),
        ("DDPG", TORQUE, {}, ".pt2"),
        ("TQC", TORQUE, {}, ".pt2"),
        pytest.param("CrossQ", TORQUE, {}, ".onnx", marks=needs_onnx),
    ],
)
def test_each_algorithm_after_it_has_trained(name, space, options, suffix, tmp_path):
    is_on_policy = name.endswith(("PPO", "A2C", "TRPO"))
    options = {**(ON_POLICY if is_on_policy else OFF_POLICY), **options}
    env, policy, network = SpaceEnv(action_space=space), "MlpPolicy", {"net_arch": [8]}
    env.step = lambda action: (env._observe(), 1.0, len(env.observations) % 6 == 0, False, {})
    if name == "RecurrentPPO":
        policy, network = "MlpLstmPolicy", {**network, "lstm_hidden_size": 4, "n_lstm_layers": 2}
    model = algorithm(name)(policy, Tape(env), policy_kwargs=network, seed=0, **options).learn(8)
    make_lively(model)
    agent = exported(model, tmp_path / f"agent{suffix}")
    assert assert_repeats(agent, record(model, 20)) > 1


@needs_onnx
def test_nested_values_come_in_and_go_out_in_the_environments_own_form(tmp_path):
    observations = spaces.Dict(
        {
            "arm": spaces.Tuple((spaces.Box(0, 9, ()), spaces.Discrete(3, start=-1))),
            "camera": IMAGE,
            'it\'s "said"': spaces.Text(5, charset="abé"),
            "unused": spaces.Text(3),
        }
    )
    actions = spaces.Dict(
        gear=spaces.Discrete(2, start=10),
        pair=spaces.Tuple((spaces.MultiBinary(2), spaces.MultiDiscrete([3], np.int8, start=[-1]))),
    )
    env = sb3.adapt(Tape(SpaceEnv(observations, actions)), {"camera": "pixels"}, "unused")
    model = ppo(env, "MultiInputPolicy", **sb3.policy_kwargs(env, "auto"))
    agent, episodes = exported(model, tmp_path / "agent.onnx"), record(model, 15)
    assert assert_repeats(agent, episodes) > 1
    assert (agent.observation_space, agent.action_space) == (observations, actions)
    observation, _, action = episodes[0][0]
    assert_same(agent(observation), action)


def test_the_shift_and_the_rescaling_of_actions(tmp_path):
    rescaled = wrappers.RescaleAction(acting(spaces.Box(0, 50)), np.float32([-1]), np.float32([1]))
    for env, expected in ((sb3.adapt(acting(spaces.Discrete(2, start=10))), 10), (rescaled, 25)):
        agent = exported(PPO("MlpPolicy", env), tmp_path / "agent.pt2")
        assert agent(np.zeros(2)) == expected


def test_a_random_sampler_gives_the_middle_and_keeps_its_stream(tmp_path):
    env = gs.DiscretizeAction(acting(spaces.Box(0, 8)), 4, sampler="random")
    env.reset(seed=0)
    model, twin = ppo(env), copy.deepcopy(env)
    agent = exported(model, tmp_path / "agent.pt2")
    for x in np.random.default_rng(0).normal(size=(10, 2)):
        assert agent(x) == 2 * model.predict(x, deterministic=True)[0] + 1
    assert env.action(1) == twin.action(1)


def test_a_codebook_under_a_new_key(tmp_path):
    env = Tape(acting(spaces.Dict(arm=TORQUE, grip=spaces.Discrete(2))))
    sampler = gs.CodebookSampler([[-2, 5], [0, 1], [1, 40]])
    model = ppo(sb3.adapt(gs.DiscretizeAction(env, sampler=sampler, out_action_key="move")))
    assert assert_repeats(exported(model, tmp_path / "agent.pt2"), record(model, 15)) > 1


@needs_onnx
def test_gymnasium_stacks_and_flattens_text_and_narrow_integers(tmp_path):
    space = spaces.Dict(word=spaces.Text(3, charset="zay"), level=spaces.Box(3, 4, (2,), np.int16))
    env = wrappers.FrameStackObservation(Tape(SpaceEnv(space, TORQUE)), 3, padding_type="zero")
    model = ppo(wrappers.FlattenObservation(env))
    assert assert_repeats(exported(model, tmp_path / "agent.onnx"), record(model, 10)) > 1


def test_vec_normalize_over_an_image_leaves_the_agent_the_true_space(tmp_path):
    space = spaces.Dict(camera=IMAGE, speed=spaces.Box(0, 9))
    env = VecNormalize(DummyVecEnv([lambda: Tape(SpaceEnv(copy.deepcopy(space), TORQUE))]))
    tape = env.envs[0]
    tape.env._observe = space.sample  # VecNormalize has overwritten the environment's own space.
    model = ppo(env, "MultiInputPolicy")
    record(model, 10)
    env.training = False
    agent = exported(model, tmp_path / "agent.pt2")
    assert agent.observation_space == space
    assert assert_repeats(agent, record(model, 10)) > 1


class Doubling(MlpExtractor):
    def forward_actor(self, features):
        return -2 * super().forward_actor(features)


class DoublingPolicy(ActorCriticPolicy):
    def _build_mlp_extractor(self):
        self.mlp_extractor = Doubling(self.features_dim, [8], torch.nn.Tanh)


@pytest.mark.parametrize("kind", ["overridden", "compiled", "compiled inside"])
def test_both_exports_follow_the_policys_own_forward(kind, tmp_path):
    model = ppo(acting(spaces.Box(-9, 9, (2,))), DoublingPolicy)
    batch = np.float32([[0.3, -0.8], [1, 0.1], [0, 0.5]])
    expected = model.predict(batch, deterministic=True)[0]
    if kind == "compiled":
        model.policy = torch.compile(model.policy)
    elif kind == "compiled inside":
        model.policy.action_net = torch.compile(model.policy.action_net)
    agent = exported(model, tmp_path / "agent.pt2")
    np.testing.assert_allclose([agent(x) for x in batch], expected, atol=1e-5)
    sb3.export_policy(model, tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2").module()
    np.testing.assert_allclose(program(torch.tensor(batch)), expected, atol=1e-5)


def test_critics_and_targets_stay_out_of_the_file(tmp_path):
    network = {"net_arch": {"pi": [8], "qf": [256, 256]}}
    sb3.export_agent(SAC("MlpPolicy", acting(TORQUE), policy_kwargs=network), tmp_path / "a.pt2")
    assert (tmp_path / "a.pt2").stat().st_size < 256 * 256 * 4


def test_an_export_changes_nothing(tmp_path):
    bare = SpaceEnv(action_space=TORQUE)
    inner = wrappers.NormalizeObservation(gs.ScaleObservation(bare, "standard"))
    env = VecNormalize(
        VecFrameStack(DummyVecEnv([lambda: wrappers.FrameStackObservation(inner, 2)]), 2)
    )
    model = SAC("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, buffer_size=16).learn(7)
    model.policy.set_training_mode(True)

    def state():
        counts = inner.env.scaler.count, inner.obs_rms.count, env.obs_rms.count
        frames = np.array(env.envs[0].obs_queue), env.venv.stacked_obs.stacked_obs.copy()
        random = (
            torch.get_rng_state(),
            np.random.get_state()[1].copy(),
            bare.observation_space.np_random.bit_generator.state,
        )
        modes = [module.training for module in model.policy.modules()]
        modes.append(torch.distributions.Distribution._validate_args)
        return (
            len(bare.observations),
            counts,
            frames,
            random,
            modes,
            copy.deepcopy(model.policy.state_dict()),
        )

    before = state()
    sb3.export_agent(model, tmp_path / "agent.pt2")
    assert_same(state(), before)


# Which wrappers are read.


class Negate(gym.ObservationWrapper):
    def observation(self, observation):
        return -observation


class Bonus(gym.RewardWrapper):
    def reward(self, reward):
        return reward + 1


class Flatten(wrappers.FlattenObservation):
    pass


class FlattenAndNegate(wrappers.FlattenObservation):
    def observation(self, observation):
        return -super().observation(observation)


@pytest.mark.parametrize(
    "wrap",
    [
        Negate,
        FlattenAndNegate,
        lambda env: gs.MapObservation(env, np.negative),
        lambda env: wrappers.TransformAction(env, lambda action: 1 - action, env.action_space),
        lambda env: wrappers.DelayObservation(env, 1),
    ],
)
def test_an_unknown_wrapper_is_named_with_both_ways_on(wrap, tmp_path):
    env = wrap(SpaceEnv())
    name = type(env).__name__
    with pytest.raises(TypeError, match=rf"reproduce {name}.*ignore=\[{name}\].*outside={name}"):
        sb3.export_agent(ppo(env), tmp_path / "agent.pt2")
    assert not list(tmp_path.iterdir())


def test_outside_starts_the_agent_at_a_wrapper_and_idle_ones_are_passed_over(tmp_path):
    tape = Tape(Negate(SpaceEnv(spaces.Box(-1, 1, (2, 2)), TORQUE)))
    env = Monitor(Bonus(wrappers.RecordEpisodeStatistics(Flatten(tape), stats_key="other")))
    model = ppo(VecFrameStack(DummyVecEnv([lambda: env]), 2))
    agent = exported(model, tmp_path / "agent.pt2", outside=Negate)
    assert assert_repeats(agent, record(model, 10)) > 1
    agent = exported(model, tmp_path / "agent.pt2", outside=VecFrameStack)
    assert agent.observation_space.shape == (8,)
    with pytest.raises(ValueError, match="outside=ClipAction is none of the wrappers.*Negate"):
        exported(model, tmp_path / "agent.pt2", outside=wrappers.ClipAction)
    with pytest.raises(TypeError, match="ignore= takes wrapper classes"):
        sb3.export_agent(model, tmp_path / "agent.pt2", ignore=[tape])


def test_ignore_is_not_believed_against_the_spaces(tmp_path):
    env = wrappers.TransformObservation(SpaceEnv(), lambda x: x[:1], spaces.Box(-1, 1))
    with pytest.raises(ValueError, match="TransformObservation changes the observation space"):
        sb3.export_agent(ppo(env), tmp_path / "a.pt2", ignore=[wrappers.TransformObservation])


def test_a_loaded_model_needs_its_whole_stack(tmp_path):
    bare = Tape(SpaceEnv(spaces.Box(0, 255, (36, 36, 3), np.uint8), TORQUE))
    model = ppo(bare, "CnnPolicy", features_extractor_kwargs={"features_dim": 8})
    model.save(tmp_path / "model")
    loaded = PPO.load(tmp_path / "model", device="cpu")
    with pytest.raises(ValueError, match="no environment. Pass env="):
        sb3.export_agent(loaded, tmp_path / "agent.pt2")
    with pytest.raises(ValueError, match="The environment shows.*but the model has"):
        exported(loaded, tmp_path / "agent.pt2", wrappers.FlattenObservation(bare))
    with pytest.raises(ValueError, match="The environment takes.*but the model has"):
        exported(loaded, tmp_path / "agent.pt2", gs.DiscretizeAction(bare, 3))
    agent = exported(loaded, tmp_path / "agent.pt2", bare)  # SB3 transposed the image by itself.
    assert assert_repeats(agent, record(model, 5)) > 1


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeObservation,
        lambda env: gs.ScaleObservation(env, "standard"),
        lambda env: VecNormalize(DummyVecEnv([lambda: env])),
    ],
)
def test_fresh_statistics_are_not_those_of_the_training(wrap, tmp_path):
    model = ppo(wrap(SpaceEnv())).learn(8)
    with pytest.raises(ValueError, match="has seen no observation"):
        sb3.export_agent(model, tmp_path / "agent.pt2", wrap(SpaceEnv()))


def test_env_must_convert_as_the_models_own_does(tmp_path):
    path = tmp_path / "agent.pt2"
    model = ppo(wrappers.NormalizeObservation(SpaceEnv(UNBOUNDED))).learn(8)
    for env in (SpaceEnv(UNBOUNDED), DummyVecEnv([lambda: SpaceEnv(UNBOUNDED)])):
        with pytest.raises(ValueError, match=r"\['NormalizeObservation'\], but env= with \[\]"):
            sb3.export_agent(model, path, env)
    env = VecNormalize(DummyVecEnv([SpaceEnv]))
    with pytest.raises(ValueError, match=r"\['VecNormalize'\], but env= with \[\]"):
        sb3.export_agent(ppo(env).learn(8), path, env.venv)
    with pytest.raises(ValueError, match=r"\['Negate'\].*ignore="):
        sb3.export_agent(ppo(Negate(SpaceEnv())), path, SpaceEnv())


@pytest.mark.filterwarnings("error:.*VecNormalize")
def test_env_may_lack_what_is_off_ignored_or_inside_the_start(tmp_path):
    own = DummyVecEnv([lambda: Negate(Flatten(FlattenAndNegate(acting(TORQUE))))])
    model, x = ppo(VecNormalize(own, norm_obs=False)).learn(8), np.float32([0.5, -0.2])
    env = DummyVecEnv([lambda: Flatten(acting(TORQUE))])
    agent = exported(model, tmp_path / "agent.pt2", env, outside=Flatten, ignore=[Negate])
    np.testing.assert_allclose(agent(x), model.predict(x, deterministic=True)[0], atol=1e-5)


def test_what_a_saved_model_knows_of_forgotten_wrappers(tmp_path):
    path, scaled = tmp_path / "agent.pt2", gs.ScaleObservation(SpaceEnv(UNBOUNDED), "standard")
    env = VecNormalize(DummyVecEnv([lambda: scaled]))
    ppo(env).learn(8).save(tmp_path / "model")
    env.save(tmp_path / "statistics")
    model, bare = PPO.load(tmp_path / "model"), DummyVecEnv([lambda: SpaceEnv(UNBOUNDED)])
    for forgetful in (SpaceEnv(UNBOUNDED), VecNormalize.load(tmp_path / "statistics", bare)):
        with pytest.raises(ValueError, match="trained behind ScaleObservation"):
            sb3.export_agent(model, path, forgetful)
    with pytest.raises(ValueError, match="was trained behind a VecNormalize"):
        sb3.export_agent(model, path, scaled)


class Embedding(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2 * space.shape[0])
        self.table = torch.nn.Embedding(16, 2)

    def forward(self, x):
        return self.table(x.long()).flatten(1)


class Logarithm(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, space.shape[0])

    def forward(self, x):
        return torch.log1p(x)


@pytest.mark.parametrize(
    ("extractor", "space", "actions"),
    [
        (Embedding, spaces.Box(0, 255, (2,), np.uint8), TORQUE),
        (Logarithm, UNBOUNDED, spaces.Discrete(5)),  # Its choice hides the NaN.
    ],
)
def test_a_network_that_is_defined_on_a_part_of_the_box(extractor, space, actions, tmp_path):
    model = ppo(SpaceEnv(space, actions), features_extractor_class=extractor)
    batch = np.array([[0, 15], [7, 2], [12, 1]], space.dtype)
    expected = model.predict(batch, deterministic=True)[0]
    agent = exported(model, tmp_path / "agent.pt2")
    np.testing.assert_allclose([agent(x) for x in batch], expected, atol=1e-5)
    sb3.export_policy(model, tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2").module()
    np.testing.assert_allclose(program(torch.tensor(batch)), expected, atol=1e-5)


def test_outside_vec_normalize_an_image_is_floats(tmp_path):
    space = spaces.Dict(camera=IMAGE, speed=spaces.Box(0, 9))
    env = VecNormalize(DummyVecEnv([lambda: SpaceEnv(space, TORQUE)]))
    model = ppo(env, "MultiInputPolicy")
    agent = exported(model, tmp_path / "agent.pt2", outside=VecNormalize)
    assert agent.observation_space == env.observation_space
    x = {"camera": np.full(IMAGE.shape, -0.25, np.float32), "speed": np.float32([0.5])}
    np.testing.assert_allclose(agent(x), model.predict(x, deterministic=True)[0], atol=1e-4)


def test_a_wrapper_is_not_told_by_the_names_of_its_attributes():
    env = VecMonitor(VecFrameStack(DummyVecEnv([lambda: SpaceEnv(TORQUE)]), 2))
    for key in ("is_success", ["a"]):
        env.key, env.stacked_obs = key, None
        assert gs.to_space(gs.observation_spec(env)).high.tolist() == [2, 50, 2, 50]


@pytest.mark.parametrize("multidiscrete", [False, True])
def test_indices_remember_the_order_of_the_packed_keys(multidiscrete, tmp_path):
    def make(*keys):
        space = spaces.Dict([(key, spaces.Box(-1, 1)) for key in keys])
        return gs.DiscretizeAction(sb3.adapt(acting(space)), 3, multidiscrete)

    env = make("steer", "gas")
    assert env.discretizer.space == env.action_space == env.discretizer.space
    ppo(env).save(tmp_path / "model")
    PPO.load(tmp_path / "model", make("steer", "gas"))
    with pytest.raises(ValueError, match="in the order"):
        PPO.load(tmp_path / "model", make("gas", "steer"))


def test_copies_that_disagree(tmp_path):
    env = DummyVecEnv([lambda: wrappers.NormalizeObservation(SpaceEnv())] * 2)
    model = ppo(env).learn(16)
    with pytest.raises(ValueError, match="0 and 1 disagree.*NormalizeObservation.*policy_kwargs"):
        sb3.export_agent(model, tmp_path / "agent.pt2")
    sb3.export_agent(model, tmp_path / "agent.pt2", env.envs[1])
    x, env.envs[1].update_running_mean = np.float32([0.5, -0.2]), False
    expected = model.predict(env.envs[1].observation(x), deterministic=True)[0]
    assert load_agent(tmp_path / "agent.pt2")(x) == expected


def rescaled(low=-1):
    low, high = np.float32([low] * 2), np.float32([1, 1])
    return wrappers.RescaleAction(Tape(acting(TORQUE)), low, high)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_behind_worker_processes(tmp_path):
    path = tmp_path / "agent.pt2"
    env = VecNormalize(VecMonitor(SubprocVecEnv([rescaled], start_method="fork")))
    try:
        model = ppo(env).learn(8)
        env.training = False
        with pytest.raises(ValueError, match="SubprocVecEnv hides the wrappers.*env="):
            exported(model, path)
        with pytest.raises(ValueError, match="The environment takes"):
            exported(model, path, rescaled(low=0))
        with pytest.raises(ValueError, match="workers have a wrapper of the class RescaleAction"):
            exported(model, path, acting(env.action_space))
        with pytest.raises(ValueError, match="NormalizeObservation learns.*policy_kwargs"):
            exported(model, path, wrappers.NormalizeObservation(rescaled()))
        with pytest.warns(UserWarning, match="lacks RescaleAction"):
            sb3.export_policy(model, path, scaler=sb3.scaler_from_vec_normalize(env))
        episodes = record(model, 10)
    finally:
        env.close()
    assert assert_repeats(exported(model, path, rescaled()), episodes) > 1


# Failures leave no file.


class Contrary(PPO):
    def predict(self, *args, **kwargs):
        action, state = super().predict(*args, **kwargs)
        return action + np.float32(0.001), state


class Branching(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2)

    def forward(self, x):
        return x if x.sum() > 0 else -x


def with_nan():
    model = ppo(acting(TORQUE))
    model.policy.action_net.bias.data[0] = np.nan
    return model


@pytest.mark.parametrize("export", [sb3.export_agent, sb3.export_policy])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Contrary("MlpPolicy", acting(TORQUE)), "self-check failed.*overridden predict"),
        (with_nan, "self-check failed.*NaN"),
        (lambda: ppo(SpaceEnv(), features_extractor_class=Branching), "cannot trace this policy"),
    ],
)
def test_a_failed_export_leaves_the_older_file(export, make, message, tmp_path):
    path = tmp_path / "agent.pt2"
    path.write_bytes(b"older")
    with pytest.raises(ValueError, match=message):
        export(make(), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"older"]


class RarelyContrary(DQN):
    def predict(self, observation, *args, **kwargs):
        action, state = super().predict(observation, *args, **kwargs)
        return np.where(observation[:, 0] > 0.8, 1 - action, action), state


def test_one_wrong_choice_fails_the_check_and_a_near_tie_does_not(tmp_path):
    model = make_lively(RarelyContrary("MlpPolicy", SpaceEnv(), buffer_size=8))
    with pytest.raises(ValueError, match="self-check failed"):
        sb3.export_agent(model, tmp_path / "agent.pt2")
    last = model.q_net.q_net[-1]
    last.weight.data[1], last.bias.data[1] = last.weight.data[0], last.bias.data[0] - 1e-7
    sb3.export_agent(model, tmp_path / "agent.pt2")
    assert load_agent(tmp_path / "agent.pt2")(np.zeros(2)) == 0


class Mean(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2)

    def forward(self, x):
        index = torch.zeros_like(x, dtype=torch.int64)
        return torch.zeros_like(x).scatter_reduce(1, index, x, "mean", include_self=False)


@needs_onnx
def test_a_mistranslation_does_not_hide_behind_a_choice_that_is_always_the_same(tmp_path):
    model = ppo(SpaceEnv(), features_extractor_class=Mean)
    model.policy.action_net.weight.data *= 0.1
    model.policy.action_net.bias.data[0] = 2
    with pytest.raises(ValueError, match="gives the scores.*mistranslates"):
        sb3.export_agent(model, tmp_path / "agent.onnx")
    assert exported(model, tmp_path / "agent.pt2")(np.ones(2)) == 0


def test_bad_arguments(tmp_path, monkeypatch):
    model = ppo(SpaceEnv())
    with pytest.raises(ValueError, match=r"must end in \.pt2 or \.onnx, got 'agent.zip'"):
        sb3.export_agent(model, tmp_path / "agent.zip")
    with pytest.raises(TypeError, match="Expected a model of SB3"):
        sb3.export_agent(model.policy, tmp_path / "agent.pt2")
    with pytest.raises(TypeError, match="env must be"):
        sb3.export_agent(model, tmp_path / "agent.pt2", "CartPole-v1")
    with pytest.raises(ValueError, match="counts from 0.*adapt"):
        sb3.export_agent(ppo(acting(spaces.Discrete(2, start=10))), tmp_path / "agent.pt2")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match=r"extra 'onnx'.*pip install.*onnxscript"):
        sb3.export_agent(model, tmp_path / "agent.onnx")
    assert not list(tmp_path.iterdir())
