"""One call chooses the wrappers, the policy, the scaler and the callbacks, or refuses."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence, Text
from sb3_contrib import ARS
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import gym_specs as gs
from gym_specs import sb3
from gym_specs.wrappers._adapt._algorithms import FORMS
from tests.action_helpers import TAXI, MaskedEnv, always
from tests.agent_helpers import Tape, assert_repeats, exported, make_lively, record
from tests.batches import batch_of
from tests.games import InTurns
from tests.helpers import SpaceEnv
from tests.made import Goals, made

pytestmark = pytest.mark.filterwarnings("error::UserWarning:gym_specs", "error::UserWarning:tests")


def weights(model):
    return torch.cat([weight.flatten() for weight in model.policy.parameters()]).detach()


@pytest.mark.parametrize("name", FORMS)
def test_every_algorithm_trains_saves_and_goes_on(name, tmp_path):
    model = made(name.lower(), "Pendulum-v1", n_envs=2)
    before = weights(model)
    model.learn(32).save(tmp_path / "model")
    assert type(model).__name__ == name
    assert not torch.equal(weights(model), before)
    loaded, observations = sb3.load(tmp_path / "model"), model.env.reset()
    stock = model._algorithm.load(tmp_path / "model")
    for other in (loaded, stock):
        assert torch.equal(weights(other), weights(model))
        actions = (one.predict(observations, deterministic=True)[0] for one in (model, other))
        np.testing.assert_array_equal(*actions)
    assert loaded.learn(32, reset_num_timesteps=False).num_timesteps == 64
    assert not torch.equal(weights(loaded), weights(model))


def test_a_subclass_keeps_its_methods_and_its_keywords(tmp_path):
    class Counting(PPO):
        def __init__(self, *args, start=0, **kwargs):
            super().__init__(*args, **kwargs)
            self.updates = start

        def train(self):
            self.updates += 1

    model = made(Counting, "CartPole-v1", start=5).learn(32)
    assert (isinstance(model, Counting), model.updates) == (True, 7)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="model.zip.*Counting.*algorithm="):
        sb3.load(tmp_path / "model")
    assert sb3.load(tmp_path / "model", algorithm=Counting).learn(16).updates == 8


@pytest.mark.parametrize(
    "env",
    [
        lambda: "CartPole-v1",
        lambda: lambda: gym.make("CartPole-v1"),
        lambda: gym.make("CartPole-v1"),
        lambda: make_vec_env("CartPole-v1"),
        lambda: batch_of(lambda: gym.make("CartPole-v1"), size=1),
    ],
)
def test_every_kind_of_environment_gives_the_same_training(env):
    model = made(PPO, env()).learn(64)
    if "idle" not in str(model.observation_space):  # Gymnasium 1.0 cannot reset one row.
        torch.testing.assert_close(weights(model), weights(made(PPO, "CartPole-v1").learn(64)))
    assert model.ep_info_buffer[0]["r"] == model.ep_info_buffer[0]["l"]


class Legal(MaskedEnv):
    """Gives its mask under one of the usual names, and fails at a forbidden action."""

    def __init__(self, where):
        super().__init__(Discrete(4))
        self.where = where
        if where == "observation":
            self.inner = self.observation_space
            self.observation_space = Dict(x=self.inner, action_mask=MultiBinary(4))
        if where == "method":
            self.action_masks = lambda: self.mask

    def shown(self, observation):
        if self.where == "observation":
            observation = {**observation, "action_mask": self.mask}
        return observation, {"action_mask": self.mask} if self.where == "info" else {}

    def reset(self, **options):
        return self.shown(super().reset(**options)[0])

    def step(self, action):
        assert self.mask[action]
        observation, reward, terminated, truncated, _ = super().step(action)
        observation, info = self.shown(observation)
        return observation, reward, terminated, truncated, info


@pytest.mark.parametrize("algorithm", ["PPO", "MaskablePPO", "FactorizedDQN", "SAC"])
@pytest.mark.parametrize("where", ["observation", "info", "method"])
def test_a_mask_is_obeyed_without_being_named(where, algorithm):
    model = made(algorithm, lambda: Legal(where)).learn(48)
    assert len(model.env.get_attr("actions")[0]) == 48
    assert sb3.evaluate(model, episodes=3, deterministic=False).lengths.tolist() == [5] * 3


@pytest.mark.parametrize("where", ["observation", "info", "method"])
def test_a_mask_is_found_in_a_batch_and_can_be_turned_off(where):
    made(PPO, batch_of(lambda: Legal(where))).learn(48)
    with pytest.raises(AssertionError):  # The environment gets a forbidden action.
        made(DQN, Legal(where), mask=False).learn(200)


def test_pixels_and_small_integers_go_by_their_bounds_and_the_rest_is_learned():
    space = Dict(
        camera=Box(0, 255, (40, 40, 3), np.uint8),
        level=Box(0, 4, (1,), np.int64),
        price=Box(0, 1e7, (1,)),
        jobs=Sequence(Box(5, 6, (1,))),
    )
    model = made(PPO, SpaceEnv(space), max_length=99).learn(48)
    scaler, seen = sb3.get_scaler(model), model.env.get_attr("observations")[0][1:]
    assert (scaler["camera"].get_type(), scaler["level"].maximum.item()) == ("pixel", 4)
    assert scaler["price"].count == 32
    # SB3 shows a callback each new observation, and never the last one of an episode.
    prices = [one["price"] for n, one in enumerate(seen) if n and n % 6 != 5][:32]
    assert scaler["price"].mean.item() == pytest.approx(np.mean(prices), 1e-5)
    assert scaler["jobs"].transform_numpy(([5.5],))[0] == pytest.approx(0, abs=0.5)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (lambda: "CartPole-v1", {"scaler": None}),
        (lambda: SpaceEnv(Box(0, 255, (40, 40, 3), np.uint8)), {}),
        (lambda: VecNormalize(make_vec_env("CartPole-v1")), {}),
        (lambda: gs.ScaleObservation(gym.make("CartPole-v1")), {}),
    ],
)
def test_where_nothing_needs_scaling_there_is_no_scaler(env, options):
    assert made(PPO, env(), **options).learn(16).policy.features_extractor.scaler is None


def test_a_callback_of_ones_own_does_not_count_rows_twice():
    model = made(PPO, "CartPole-v1").learn(48, [sb3.UpdateScalerCallback(clip=3)])
    assert (sb3.get_scaler(model).count, sb3.get_scaler(model).clip) == (32, 3)


def test_an_off_policy_scaler_keeps_up_with_the_steps():
    assert 280 <= sb3.get_scaler(made(DQN, "CartPole-v1").learn(300)).count < 300


def test_frames_leave_masks_text_and_padding_alone():
    space = Dict(
        camera=Box(0, 255, (40, 40, 3), np.uint8),
        jobs=Sequence(Box(0, 1)),
        n=Discrete(3),
        word=Text(3),
        x=Box(0, 1, (2,)),
    )
    bare = MaskedEnv(Discrete(3), space)
    env = made(PPO, bare, mask="legal", max_length=99, frames=3).env
    shapes = {key: leaf.shape for key, leaf in env.observation_space.items()}
    assert [shapes[key] for key in ("camera", "n", "x")] == [(9, 40, 40), (3,), (6,)]
    assert [shapes[key] for key in ("action_mask", "word", "jobs/mask")] == [(3,), (3,), (99,)]
    first = env.reset()["x"][0]
    for _ in range(5):
        seen, _, _, (info,) = env.step([bare.mask.argmax()])
    frames = [one["x"] for one in bare.observations]
    assert first.tolist() == [*frames[0]] * 3
    assert info["terminal_observation"]["x"].tolist() == np.concatenate(frames[3:6]).tolist()
    assert seen["x"][0].tolist() == [*frames[6]] * 3


def test_rewards_are_normalized_for_the_training_alone():
    model = made(PPO, "Pendulum-v1", normalize_reward=True, gamma=0.5, n_steps=208).learn(208)
    assert model.env.gamma == 0.5
    assert (
        abs(model.rollout_buffer.rewards[20:199].mean()) < 3 < -model.ep_info_buffer[0]["r"] / 200
    )


def test_levels_for_ppo_and_arguments_of_ones_own():
    options = {"policy_kwargs": {"net_arch": [5]}, "ordinal": True, "num_intervals": 7}
    model = made(PPO, "Pendulum-v1", **options).learn(16)
    assert (model.action_space.nvec.tolist(), model.policy.ordinal) == ([7], True)
    assert model.policy.action_net.in_features == 5
    assert made(PPO, "Pendulum-v1", use_sde=True).learn(16).policy.use_sde


def test_adam_is_fused_and_keeps_the_algorithms_settings():
    for name, eps in (("PPO", 1e-5), ("DQN", 1e-8), ("QRDQN", 0.01 / 8)):
        (group,) = made(name, "CartPole-v1", device="cpu").policy.optimizer.param_groups
        assert (group["fused"], group["eps"]) == (True, eps)


def test_her_gets_the_environments_own_goals(tmp_path):
    model = made(SAC, Goals, replay_buffer_class=HerReplayBuffer, frames=2).learn(60)
    batch = model.replay_buffer.sample(64)
    reached, wanted = batch.next_observations["achieved_goal"], batch.observations["desired_goal"]
    torch.testing.assert_close(batch.rewards, -(reached - wanted).abs())
    model.save(tmp_path / "model")
    assert sb3.load(tmp_path / "model", Goals).learn(20, reset_num_timesteps=False)._n_updates > 50
    seen = model.env.reset()
    actions = (
        m.predict(seen, deterministic=True)[0] for m in (model, sb3.load(tmp_path / "model"))
    )
    np.testing.assert_array_equal(*actions)


def normalized():
    return gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))


def selecting():
    return SpaceEnv(Sequence(Box(0, 1)), Discrete(99))


@pytest.mark.parametrize(
    ("algorithm", "env", "options", "message"),
    [
        (PPO, "CartPole-v1", {"n_step": 3}, "takes n_step=. The nearest keyword is n_steps="),
        (PPO, "CartPole-v1", {"maks": "m"}, "nearest keyword is mask="),
        (PPO, InTurns, {"n_games": 3}, "nearest keyword is n_envs="),
        (ARS, "Pendulum-v1", {}, "ARS takes no features extractor"),
        ("ars", "Pendulum-v1", {}, "ARS takes no features extractor"),
        (DQN, TAXI, {}, "FactorizedDQN"),
        ("RecurrentPPO", TAXI, {"policy": "MultiInputLstmPolicy"}, "MaskablePPO"),
        (PPO, TAXI, {"policy": "MultiInputPolicy"}, "cannot obey the action mask"),
        (SAC, selecting, {"selects": "", "max_length": 99}, "selects="),
        ("CrossQ", "Blackjack-v1", {}, "SAC"),
        (SAC, Goals, {"n_steps": 3, "replay_buffer_class": HerReplayBuffer}, "not pass n_steps"),
        (SAC, "Pendulum-v1", {"replay_buffer_kwargs": {"n_steps": 3}}, "n_steps= to make itself"),
        (SAC, "Pendulum-v1", {"num_intervals": 3}, "takes no levels"),
        (PPO, "CartPole-v1", {"learners": ["a"]}, "learners= is for a game"),
        (PPO, "CartPole-v1", {"self_play": True}, "adapt_agents"),
        (PPO, InTurns, {"self_play": True, "frames": 2}, "Behind LastFrames"),
        (PPO, InTurns(), {}, "a function that makes the game"),
        (PPO, SpaceEnv(), {"n_envs": 2}, "n_envs= and workers= are for an id"),
        (PPO, SpaceEnv(), {"env_kwargs": {"a": 2}}, "env_kwargs= is for an id"),
        (PPO, normalized, {"n_envs": 2}, "NormalizeObservation .* in each of 2 environments"),
        (PPO, normalized, {"workers": True}, "NormalizeObservation .* in a worker"),
        (DQN, lambda: make_vec_env("Pendulum-v1"), {}, "cannot take this VecEnv's Box"),
        (PPO, lambda: make_vec_env(lambda: Legal("method")), {}, "Nothing would obey"),
        (PPO, lambda: make_vec_env("CartPole-v1"), {"drop": "x"}, "drop= is for adapt"),
        (PPO, lambda: sb3.adapt(gym.make_vec("CartPole-v1", 2)), {}, "may have idle rows"),
        (PPO, lambda: SpaceEnv(Text(3)), {"frames": 2}, "nothing else"),
        (PPO, 3, {}, "Expected an id"),
    ],
)
def test_what_cannot_work_is_refused_before_any_step(algorithm, env, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sb3.make(algorithm, env, **options)


@pytest.mark.parametrize("algorithm", ["PPO", "MaskablePPO"])
def test_a_mask_in_the_info_of_a_vec_env_is_not_passed_over(algorithm):
    with pytest.raises(ValueError, match=r"Nothing would obey the info\['action_mask'\]"):
        made(algorithm, make_vec_env(TAXI))
    assert made(algorithm, make_vec_env(TAXI), mask=False).learn(16).num_timesteps == 16


@pytest.mark.parametrize(
    ("algorithm", "env", "options", "is_normalized"),
    [
        ("PPO", "Pendulum-v1", {}, True),
        ("A2C", "Pendulum-v1", {"num_intervals": 3}, True),
        ("PPO", "Pendulum-v1", {"normalize_reward": False}, False),
        ("PPO", lambda: gym.wrappers.NormalizeReward(gym.make("Pendulum-v1")), {}, False),
        ("PPO", "CartPole-v1", {}, False),
        ("SAC", "Pendulum-v1", {}, False),
    ],
)
def test_rewards_are_normalized_for_on_policy_control(algorithm, env, options, is_normalized):
    assert isinstance(made(algorithm, env, **options).env, VecNormalize) == is_normalized


def test_the_agent_of_maskable_ppo_needs_no_mask_that_training_ignored(tmp_path):
    pytest.importorskip("sb3_contrib")
    env = Tape(always(gym.spaces.Discrete(3), [1, 0, 0]))
    model = make_lively(made("MaskablePPO", env, mask=False))
    assert assert_repeats(exported(model, tmp_path / "agent.pt2"), record(model, 20)) > 1


def test_rewards_are_discounted_as_a_subclass_has_chosen(tmp_path):
    class Shortsighted(PPO):
        def __init__(self, *args, **options):
            super().__init__(*args, **{**options, "gamma": 0.5})

    model = made(Shortsighted, "Pendulum-v1")
    model.save(tmp_path / "model")
    assert model.env.gamma == sb3.load(tmp_path / "model", algorithm=PPO).env.gamma == 0.5


@pytest.mark.parametrize("algorithm", [PPO, sb3.FactorizedDQN])
def test_weights_that_do_not_fit_leave_a_tagged_mask_obeyed(algorithm):
    space = gym.spaces.Dict(x=gym.spaces.Box(0, 1), legal=gym.spaces.MultiBinary(3))
    env = SpaceEnv(space, gym.spaces.Discrete(3))
    env = gym.wrappers.TransformObservation(
        env, lambda x: {**x, "legal": np.int8([0, 0, 1])}, space
    )
    model = made(algorithm, env, tags={"legal": "mask"})
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.set_parameters(made(algorithm, "CartPole-v1").get_parameters())
    model.policy.load_state_dict({}, strict=False)
    seen = model.env.reset()
    assert {int(model.predict(seen)[0][0]) for _ in range(30)} == {2}
