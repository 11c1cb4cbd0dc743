import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import gym_specs as gs
from gym_specs import DiscretizeAction, ScaleObservation
from gym_specs.wrappers import vector
from tests.helpers import SpaceEnv, acting, assert_same, record_minari

PENDULUM = "gym_specs:gym_specs/DiscretePendulum-v1"
PLANE = Box(np.float32([-1, 0]), np.float32([1, 5]))
gym.register("tests/TwoBoxes-v0", lambda: acting(spaces.Dict(a=PLANE, b=Box(7, 9, ()))))


def layers(env):
    return [type(env).__name__, *layers(env.env)] if hasattr(env, "env") else []


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_both_checkers_pass():
    env = ScaleObservation(DiscretizeAction(gym.make("Pendulum-v1"), sampler="linspace"))
    assert env.action_space == spaces.Discrete(11)
    check_env(env)
    sb3_check_env(env)


@pytest.mark.parametrize(
    "index", [7, np.array(7), torch.tensor(7), np.arange(9)[7:8], 7.0, np.uint8(7), [7]], ids=repr
)
def test_any_form_of_an_index_is_taken_and_left_alone(index):
    env = DiscretizeAction(acting(PLANE), 3, sampler="linspace")
    env.reset()
    env.step(index)
    env.unwrapped.actions[0][:] = -9  # The action is the environment's own to change.
    assert env.action(index).tolist() == [1, 2.5]
    assert np.ravel(np.asarray(index)).tolist() == [7]


@pytest.mark.parametrize(
    ("options", "bad"),
    [
        *(({}, bad) for bad in [16, -1, 1.9, np.nan, np.int64(-1), 2**70, True, "1", None, [1, 2]]),
        *(({"multidiscrete": True}, bad) for bad in [[0, 4], [-1, 0], [0.5, 0], [0], 1, [[0, 0]]]),
        *(
            ({"categorical": False}, bad)
            for bad in [[0] * 16, [1, 1] + [0] * 14, [2] + [0] * 15, 1]
        ),
        ({"categorical": False, "multidiscrete": True}, [1, 1, 0, 0, 0, 0, 0, 0]),
    ],
)
def test_a_bad_index_never_reaches_the_environment(options, bad):
    env = DiscretizeAction(acting(PLANE), 4, **options)
    env.reset()
    for form in (bad, np.array(bad)):
        with pytest.raises((ValueError, TypeError), match="Expected"):
            env.step(form)
    assert env.unwrapped.actions == []


def test_random_actions_follow_the_seed_on_their_own_stream():
    def run(env, action):
        env.reset(seed=0)
        rewards = [env.step(action)[1] for _ in range(3)]
        return rewards, np.ravel(env.unwrapped.actions[-3:]).tolist()

    env = DiscretizeAction(acting(Box(0, 1, (1,), float)), 1, sampler="random")
    rewards, actions = run(env, 0)
    assert run(env, 0) == (rewards, actions)
    assert rewards == run(SpaceEnv(), 0)[0]
    assert len({*rewards, *actions}) == 6


@pytest.mark.skipif(not hasattr(gym.wrappers, "DiscretizeAction"), reason="not in this Gymnasium")
@pytest.mark.parametrize("multidiscrete", [False, True])
@pytest.mark.parametrize(("box", "bins"), [(PLANE, (3, 4)), (Box(-1, 3, (2, 2), float), 3)])
def test_it_is_a_drop_in_for_gymnasiums(box, bins, multidiscrete):
    ours = DiscretizeAction(acting(box), bins=bins, multidiscrete=multidiscrete)
    theirs = gym.wrappers.DiscretizeAction(acting(box), bins=bins, multidiscrete=multidiscrete)
    assert ours.action_space == theirs.action_space
    ours.action_space.seed(0)
    box.seed(0)
    for _ in range(50):
        index, action = ours.action_space.sample(), box.sample()
        np.testing.assert_allclose(ours.action(index), theirs.action(index), atol=1e-6, strict=True)
        assert_same(ours.revert_action(action), theirs.revert_action(action))
        assert_same(ours.revert_action(action.ravel()), theirs.revert_action(action))
    assert_same(ours.bins, theirs.bins)
    for our_row, their_row in zip(ours.bin_centers, theirs.bin_centers, strict=True):
        np.testing.assert_allclose(our_row, their_row, atol=1e-6)


def test_revert_action_takes_a_bare_number():
    env = DiscretizeAction(gym.make("Pendulum-v1"), bins=5)
    assert_same(env.revert_action(0.7), np.int64(3))
    assert env.revert_action([[0.7]]).tolist() == [3]
    assert pickle.loads(pickle.dumps(env)).revert_action(-2) == 0
    with pytest.raises(ValueError, match=r"shape \(1,\)"):
        env.revert_action([0.7, 0.7])
    renamed = DiscretizeAction(acting(spaces.Dict(a=Box(0, 1, (1,)))), 2, out_action_key="b")
    assert renamed.revert_action({"a": 0.7}) == {"b": 1}


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.parametrize("multidiscrete", [False, True])
@pytest.mark.parametrize("categorical", [False, True])
def test_vector_form_agrees_with_the_single_one(kind, multidiscrete, categorical):
    space = spaces.Dict(a=PLANE, b=spaces.Discrete(2))
    options = {"num_intervals": 3, "multidiscrete": multidiscrete, "categorical": categorical}
    envs = vector.DiscretizeAction(kind([lambda: acting(space)] * 2), **options)
    single = DiscretizeAction(acting(space), **options)
    envs.reset(seed=0)
    for _ in range(3):
        index = envs.action_space.sample()
        envs.step(index)
    rows = [single.action({"a": index["a"][n], "b": 0})["a"].tolist() for n in range(2)]
    assert [actions[-1]["a"].tolist() for actions in envs.unwrapped.get_attr("actions")] == rows
    with pytest.raises(ValueError, match="At 'a'"):
        envs.step({**index, "a": index["a"][:1]})
    envs.close()


def test_one_hot_samples_are_valid_inside_a_vector_environment():
    envs = gym.make_vec(PENDULUM, 3, categorical=False)
    envs.reset(seed=0)
    assert all(envs.step(envs.action_space.sample())[1].shape == (3,) for _ in range(20))


def copies(env):
    yield gym.make(env.spec)
    yield gym.make(EnvSpec.from_json(env.spec.to_json()))
    yield pickle.loads(pickle.dumps(env))
    yield record_minari(env, steps=5).recover_environment()


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: DiscretizeAction(gym.make("Pendulum-v1"), **options),
        lambda **options: gym.make(PENDULUM, **options),
    ],
    ids=["wrapper", "id"],
)
@pytest.mark.parametrize(
    "sampler",
    [
        gs.SamplingStrategy.RANDOM,
        "mu_law",
        gs.MuLawSampler(3),
        lambda n: np.linspace(0, 1, n) ** 3,
        gs.QuantileSampler(np.linspace(0, 1, 50)),
        gs.KMeansSampler(np.linspace(0, 1, 50)),
    ],
)
def test_every_sampler_is_recorded_as_plain_data(make, sampler):
    def actions(env):
        env.reset(seed=0)
        return env.get_wrapper_attr("discretizer").decode(np.arange(4)).tolist()

    env = make(num_intervals=np.int64(4), sampler=sampler)
    expected = actions(env)
    assert [actions(copy) for copy in copies(env)] == [expected] * 4


def test_a_lambda_over_several_boxes_is_recorded():
    env = DiscretizeAction(gym.make("tests/TwoBoxes-v0"), 2, sampler=lambda n: [0.1, 0.7])
    assert_same(gym.make(env.spec).discretizer.levels, env.discretizer.levels)
    assert "num_intervals=[[2, 2], [2]]" in repr(env)


def test_an_id_sends_each_argument_to_its_owner():
    env = gym.make(
        PENDULUM,
        bins=7,
        sampler="linspace",
        g=9.8,
        render_mode="rgb_array_list",
        max_episode_steps=3,
    )
    env.reset(seed=0)
    assert (env.action_space, env.unwrapped.g) == (spaces.Discrete(7), 9.8)
    assert [env.step(6)[3] for _ in range(3)] == [False, False, True]
    assert env.unwrapped.last_u == 2
    assert len(env.render()) == 4
    for made in (env, gym.make(env.spec)):
        assert len(layers(made)) == len(set(layers(made)))
        assert "TimeLimit" in layers(made)
    assert gym.make(env.spec, num_intervals=2).action_space == spaces.Discrete(2)
    assert gym.make(PENDULUM).spec.max_episode_steps == 200


@pytest.mark.parametrize("name", [name for name in gym.registry if name.startswith("gym_specs/")])
def test_each_id_has_a_workable_default(name):
    if "box2d" in gym.spec(gym.spec(name).kwargs["base_id"]).entry_point:
        pytest.importorskip("Box2D")
    env = gym.make(name)
    size = env.unwrapped.action_space.shape[0]
    flat = 11**size <= 4096
    assert env.action_space == (
        spaces.Discrete(11**size) if flat else spaces.MultiDiscrete([11] * size)
    )
    env.reset(seed=0)
    assert np.isfinite(env.step(env.action_space.sample())[1])


def test_a_codebook_keeps_a_large_id_flat():
    env = gym.make("gym_specs/DiscreteHumanoid-v5", sampler=gs.CodebookSampler(np.eye(17) / 4))
    assert env.action_space == spaces.Discrete(17)


def test_ids_work_in_other_processes():
    for mode in ("sync", "async"):
        envs = gym.make_vec(PENDULUM, 2, mode, num_intervals=3)
        envs.reset(seed=0)
        assert envs.step(np.array([0, 2]))[0].shape == (2, 3)
        envs.close()
    envs = make_vec_env(PENDULUM, 2, vec_env_cls=SubprocVecEnv, env_kwargs={"num_intervals": 3})
    envs.reset()
    assert (envs.action_space.n, envs.step(np.array([0, 2]))[0].shape) == (3, (2, 3))
    envs.close()


def test_register_env_with_both_wrappers():
    gs.register_env(
        "tests/Both-v0", "Pendulum-v1", discretize={"bins": 3}, scale={"scaler": "standard"}
    )
    env = gym.make("tests/Both-v0", update=True)
    env.reset(seed=0)
    assert env.get_wrapper_attr("scaler").count == 1
    assert gym.make(EnvSpec.from_json(env.spec.to_json())).action_space == spaces.Discrete(3)
    with pytest.raises(TypeError, match="keys from.*sampler"):
        gs.register_env("tests/Bad-v0", "Pendulum-v1", discretize={"sampling": "low"})
