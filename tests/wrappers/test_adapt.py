import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_specs as gs
from gym_specs import sb3
from tests.helpers import SpaceEnv, acting, assert_same

QUICK = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}


def train(env):
    return PPO("MultiInputPolicy", env, policy_kwargs=sb3.policy_kwargs(env), **QUICK).learn(8)


def test_what_is_fine_is_not_wrapped():
    fine = spaces.Dict(a=Box(0, 255, (3, 40, 40), np.uint8), b=MultiDiscrete([2, 3]))
    for env in (
        gym.make("CartPole-v1"),
        gym.make("Pendulum-v1"),
        SpaceEnv(fine, spaces.MultiBinary(2)),
    ):
        assert sb3.adapt(env) is env


def test_observations_are_put_right():
    space = spaces.Dict(
        arm=spaces.Tuple(
            [Discrete(3, start=-1), MultiDiscrete([[2, 3]], start=[[5, 0]]), Box(0, 1, ())]
        ),
        small=MultiDiscrete([100, 100], np.int8),
        words=spaces.Text(3, charset="ba"),
    )
    env = sb3.adapt(SpaceEnv(space))
    raw = {
        "arm": (0, np.array([[6, 2]]), np.float32(0.5)),
        "small": np.int8([99, 0]),
        "words": "ba",
    }
    env.unwrapped._observe = lambda: raw
    result = env.reset()[0]
    assert result in env.observation_space
    expected = {"arm/0": 1, "arm/1": [1, 2], "arm/2": [0.5], "small": [99, 0], "words": [2, 1, 0]}
    assert {key: value.tolist() for key, value in result.items()} == expected
    assert train(env).policy.features_dim == 3 + 5 + 1 + 200 + 32
    assert sb3.adapt(env) is env


def test_sb3_leaves_the_images_alone():
    shapes = {
        "last": (40, 50, 3),
        "first": (3, 40, 50),
        "deep": (12, 8, 8),
        "wide": (8, 8, 12),
        "grid": (7, 7, 3),
    }
    space = spaces.Dict({key: Box(0, 255, shape, np.uint8) for key, shape in shapes.items()})
    env = sb3.adapt(
        SpaceEnv(space), {"deep": "pixels_first", "wide": "pixels_last", "grid": "state"}
    )
    result, raw = env.reset(seed=0)[0], env.unwrapped.observations[0]
    assert_same(result["last"], raw["last"].transpose(2, 0, 1))
    assert_same(result["wide"][0], raw["wide"].transpose(2, 0, 1))
    assert_same(result["deep"][0], raw["deep"])
    assert result["grid"].tolist() == raw["grid"].tolist()
    assert gs.observation_spec(env).paths("state") == [("grid",)]
    assert type(train(env).get_env()) is DummyVecEnv


@pytest.mark.parametrize(
    ("space", "flat"),
    [
        (Discrete(3, start=5), Discrete(3)),
        (MultiDiscrete([[2, 3], [4, 5]], np.int8), MultiDiscrete([2, 3, 4, 5])),
        (spaces.MultiBinary([2, 2]), spaces.MultiBinary(4)),
        (Box(1, 2, ()), Box(1, 2, (1,))),
        (
            spaces.Dict(a=Discrete(3, start=-1), b=spaces.Tuple([spaces.MultiBinary(2)])),
            MultiDiscrete([3, 2, 2]),
        ),
        (
            spaces.Tuple([Box(0, 1, (1, 2)), Box(5, 6, ())]),
            Box(np.float32([0, 0, 5]), np.float32([1, 1, 6])),
        ),
    ],
)
def test_actions_are_put_right(space, flat):
    env = sb3.adapt(acting(space))
    assert env.action_space == flat
    train(env)  # The environment asserts that each action is in its space.
    assert len(env.unwrapped.actions) == 8


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (gs.DiscretizeAction(acting(Box(0, 1)), categorical=False), "categorical=True"),
        (acting(Box(0, np.inf)), "finite"),
        (
            SpaceEnv(spaces.Dict({"a/0": Discrete(2), "a": spaces.Tuple([Discrete(2)])})),
            "both read 'a/0'",
        ),
        (DummyVecEnv([SpaceEnv]), "before you vectorize"),
    ],
)
def test_what_cannot_be_adapted_names_the_fix(env, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sb3.adapt(env)


@pytest.mark.parametrize(
    "leaf",
    [spaces.Sequence(Discrete(2)), spaces.Graph(Discrete(2), None)],
)
def test_leaves_of_varying_size_need_a_bound_or_are_dropped(leaf):
    env = SpaceEnv(spaces.Dict(a=spaces.Tuple([leaf, Discrete(2)])))
    with pytest.raises(TypeError, match=r"At 'a/0'.*max_length={'a/0': n}"):
        sb3.adapt(env)
    assert list(sb3.adapt(env, drop=["a/0"]).reset()[0]) == ["a/1"]


@pytest.mark.parametrize("shape", [(7, 7, 3), (84, 84), (4, 84, 84, 3)])
def test_a_doubtful_guess_warns_once_with_both_lines(shape):
    env = SpaceEnv(spaces.Dict(x=Box(0, 255, shape, np.uint8), y=Box(0, 255, shape, np.uint8)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sb3.policy_kwargs(sb3.adapt(gs.TagObservation(env, {"y": "state"})))
        sb3.adapt(env, tags="pixels")
    (warning,) = caught
    assert "tags={'x': 'state'}" in str(warning.message)
    assert "tags={'x': 'pixels'}" in str(warning.message)
    assert "'y'" not in str(warning.message)


def test_a_mission_is_its_bytes_and_the_spec_is_plain_data():
    env = sb3.adapt(
        gym.make("minigrid:BabyAI-GoToRedBall-v0"), {"image": "state"}, drop="direction"
    )
    ids = gym.make(EnvSpec.from_json(env.spec.to_json())).reset(seed=0)[0]["mission"]
    assert bytes(ids[ids > 0] - 1).decode() == "go to the red ball"
    with pytest.raises(ValueError, match="At 'mission'.*text_length=5"):
        sb3.adapt(gym.make("BabyAI-GoToRedBall-v0"), "state", text_length=5).reset()


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("Blackjack-v1", None),
        ("minigrid:BabyAI-GoToRedBall-v0", {"image": "state"}),
        ("gymnasium_robotics:FrankaKitchen-v1", None),
    ],
)
def test_real_environments_train(name, tags):
    model = train(sb3.adapt(gym.make(name), tags))
    assert np.isfinite(model.logger.name_to_value["train/loss"])


def test_her_keeps_working():
    env = sb3.adapt(gym.make("gymnasium_robotics:PointMaze_UMaze-v3", max_episode_steps=10))
    model = SAC(
        "MultiInputPolicy",
        env,
        replay_buffer_class=HerReplayBuffer,
        policy_kwargs=sb3.policy_kwargs(env, "auto"),
        buffer_size=100,
        learning_starts=20,
        batch_size=16,
        seed=0,
    ).learn(30, callback=sb3.UpdateScalerCallback())
    assert model.replay_buffer.sample(64).rewards.max() == 1  # Only relabelled goals are reached.


class Goals(SpaceEnv):
    def __init__(self, achieved, desired):
        space = spaces.Dict(observation=Box(0, 1), achieved_goal=achieved, desired_goal=desired)
        super().__init__(space, Box(-1, 1))

    def compute_reward(self, achieved_goal, desired_goal, info):
        self.given = [achieved_goal, desired_goal]
        return np.zeros(len(info))


@pytest.mark.parametrize(
    ("goal", "tag"),
    [
        (Discrete(3, start=5), "state"),
        (MultiDiscrete([[3, 3], [2, 4]], np.int8, start=[[5, -5], [0, 1]]), "state"),
        (Box(0, 1, ()), "state"),
        (Box(0, 255, (5, 6, 3), np.uint8), "state"),
        (Box(0, 255, (5, 6, 3), np.uint8), "pixels"),
        (Box(0, 255, (12, 8, 8), np.uint8), "pixels"),
    ],
)
def test_compute_reward_gets_the_goals_of_the_environment(goal, tag):
    inner, keys = Goals(goal, goal), ["achieved_goal", "desired_goal"]
    env = sb3.adapt(inner, dict.fromkeys(keys, tag))
    seen = [env.reset(seed=seed)[0] for seed in range(3)]
    env.get_wrapper_attr("compute_reward")(
        *(np.stack([o[k] for o in seen]) for k in keys), [{}] * 3
    )
    assert_same(inner.given, [np.stack([o[k] for o in inner.observations]) for k in keys])


def test_compute_reward_gets_text_goals_as_strings():
    inner, keys = Goals(spaces.Text(3), spaces.Text(3)), ["achieved_goal", "desired_goal"]
    env = sb3.adapt(inner)
    seen = [env.reset(seed=seed)[0] for seed in range(3)]
    goals = [np.stack([observation[key] for observation in seen]) for key in keys]
    env.get_wrapper_attr("compute_reward")(*goals, [{}] * 3)
    expected = [[observation[key] for observation in inner.observations] for key in keys]
    assert [goal.tolist() for goal in inner.given] == expected


def test_a_constant_goal_is_scaled_like_those_that_her_puts_in_its_place():
    env = Goals(Box(0, 9, (2,)), Box(1, 1, (2,)))
    options = {"replay_buffer_class": HerReplayBuffer, "buffer_size": 100, "seed": 0}
    model = SAC(
        "MultiInputPolicy", env, policy_kwargs=sb3.policy_kwargs(env, "standard"), **options
    )
    scaler = sb3.get_scaler(model.learn(30, sb3.UpdateScalerCallback()))
    assert scaler["desired_goal"].to_config() == scaler["achieved_goal"].to_config()
    assert scaler["desired_goal"].std.min() > 1


def test_a_tuple_to_drop_is_a_path_unless_it_is_ambiguous():
    env = SpaceEnv(spaces.Dict(arm=spaces.Dict(q=Box(0, 1), v=Box(0, 1)), v=Box(0, 1)))
    assert set(sb3.adapt(env, drop=("arm", "q")).observation_space) == {"arm/v", "v"}
    with pytest.raises(ValueError, match="one path or several keys"):
        sb3.adapt(env, drop=("arm", "v"))
