"""``predict``: any number of episodes, with no state in the agent."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Text
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.maskable import evaluation
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import MaskedEnv, branches
from tests.agent_helpers import ONNX, exported, make_lively
from tests.helpers import SpaceEnv, assert_same

SMALL = {"net_arch": [8]}


def cart_poles():
    return make_vec_env("CartPole-v1", 3, seed=0)


@pytest.fixture(scope="module")
def model():
    options = {**SMALL, "lstm_hidden_size": 8}
    venv = VecFrameStack(cart_poles(), 2)
    return make_lively(RecurrentPPO("MlpLstmPolicy", venv, policy_kwargs=options, seed=0))


@pytest.fixture(scope="module", params=[".pt2", ONNX])
def agent(request, model, tmp_path_factory):
    return exported(model, tmp_path_factory.mktemp("agent") / f"agent{request.param}")


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    observation = Dict(x=Box(-1, 1, (2,)), n=Discrete(3), jobs=Sequence(Box(0, 1)), word=Text(2))
    env = sb3.adapt(MaskedEnv(branches(), observation), mask="legal", max_length=2)
    model = PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env), seed=0)
    return exported(make_lively(model), tmp_path_factory.mktemp("agent") / "agent.pt2")


def test_evaluate_policy_gives_the_same_episodes_for_agent_and_model(agent, model):
    expected = evaluate_policy(
        model, VecFrameStack(cart_poles(), 2), 9, return_episode_rewards=True
    )
    assert evaluate_policy(agent, cart_poles(), 9, return_episode_rewards=True) == expected
    assert len(set(expected[1])) > 1


def test_masked_evaluate_policy_gives_the_same_episodes_for_agent_and_model(tmp_path):
    def make():
        return make_vec_env(lambda: MaskedEnv(Discrete(5)), 2, seed=0)

    model, envs = make_lively(MaskablePPO("MlpPolicy", make(), seed=0)), [make(), make()]
    for player, env in zip((model, exported(model, tmp_path / "a.pt2")), envs, strict=True):
        evaluation.evaluate_policy(player, env, 4)
    assert envs[0].get_attr("actions") == envs[1].get_attr("actions")


def states_after(agent, observations, state=None):
    for observation in observations:
        state = agent.predict(observation, state)[1]
    return state


def test_episode_start_resets_only_its_own_rows(agent):
    past, now = np.random.default_rng(0).normal(size=(2, 2, 4))
    state = agent.predict(now, states_after(agent, [past]), [True, False])[1]
    for row, history in enumerate(([now[0]], [past[1], now[1]])):
        for part, expected in zip(state, states_after(agent, history), strict=True):
            np.testing.assert_allclose(part[row], expected[0], atol=1e-6)


def test_threads_share_an_agent_and_leave_its_own_episode_alone(agent):
    histories = list(np.random.default_rng(0).normal(size=(4, 20, 4)))
    agent.reset()
    agent(histories[0][0])
    before = pickle.dumps(agent)
    with ThreadPoolExecutor(4) as pool:
        states = list(pool.map(lambda history: states_after(agent, history), histories))
    assert_same(states, [states_after(agent, history) for history in histories])
    assert pickle.dumps(agent) == before


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_a_copy_continues_the_episode_independently(agent, clone):
    first, *rest = np.random.default_rng(0).normal(size=(20, 4))
    agent.reset()
    agent(first)
    twin = clone(agent)
    actions = [agent(observation) for observation in rest]
    assert [twin(observation) for observation in rest] == actions
    assert set(actions) == {0, 1}


def test_one_observation_gives_one_action_and_tensors_are_taken(agent):
    observation = np.float32([0.1, -2, 0.2, 1])
    agent.reset()
    assert_same(agent.predict(observation)[0], agent(observation))
    assert agent.predict(torch.tensor(observation)[None])[0].tolist() == [
        agent.predict(observation)[0]
    ]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"state": np.zeros(3)}, TypeError, "state= must be None or what predict returned"),
        ({"observation": np.zeros((3, 4))}, ValueError, r"At 'state/0'.*\(3, 8\), got \(2, 8\)"),
        ({"state": [np.full((2, 8), np.nan)] * 3}, ValueError, "At 'state/0'.*got nan"),
        ({"episode_start": [True]}, ValueError, r"At 'episode_start'.*\(2,\), got \(1,\)"),
        ({"episode_start": [0, 2]}, ValueError, "At 'episode_start'.*0 and 1, got 2"),
        ({"observation": np.zeros((2, 5))}, ValueError, r"shape \(B, 4\), got \(2, 5\)"),
        ({"observation": np.zeros((0, 4))}, ValueError, "at least one row"),
        ({"action_masks": [[1, 1]] * 2}, ValueError, "trained without masks"),
        ({"deterministic": False}, ValueError, "cannot sample"),
    ],
)
def test_bad_arguments(agent, options, error, message):
    batch = np.zeros((2, 4))
    with pytest.raises(error, match=message):
        agent.predict(**{"observation": batch, "state": agent.predict(batch)[1], **options})


BATCH = {"x": np.zeros((2, 2)), "n": [0, 2], "jobs": ((), ([0.5],)), "word": ("a", "bc")}
MASKS = [(None, {"to": None, "how": None}), [0, 1, 0, 0, 0, 1, 0, 0]]


def test_a_batch_of_objects_gives_a_tuple_of_pairs(nested):
    actions, state = nested.predict(BATCH, action_masks=MASKS)
    rows = [{key: leaf[row] for key, leaf in BATCH.items()} for row in (0, 1)]
    assert [pair[0] for pair in actions] == [nested(rows[0], MASKS[0])[0], 1]
    assert actions[1][1]["to"] == pytest.approx(nested(rows[1], MASKS[1])[1]["to"], abs=1e-6)
    assert actions in gym.vector.utils.batch_space(branches(), 2)
    assert state is None


@pytest.mark.parametrize(
    ("change", "masks", "message"),
    [
        ({"x": [[0, 0], [0, np.nan]]}, MASKS, r"At 'x': In row 1: .* got nan at index \[1\]"),
        ({"x": [[0, 0], [0]]}, MASKS, r"At 'x': In row 1: Expected the shape \(2,\)"),
        ({"n": [3, 0]}, MASKS, "At 'n': In row 0: .* from 0 to 2, got 3"),
        ({"jobs": ((), ([0],) * 3)}, MASKS, "At 'jobs': In row 1: Got 3 elements"),
        ({"jobs": ((), ([np.inf],))}, MASKS, "At 'jobs': In row 1: At 'elements': .* got inf"),
        ({"word": ("a", "?")}, MASKS, r"At 'word': In row 1: .*\['\?'\]"),
        ({"word": ("a",)}, MASKS, "has 2 rows, and 'observation/word' has 1"),
        ({}, np.array([[1] * 8, [0] * 8]), "In row 1: The mask allows nothing"),
        ({}, np.array([[2] * 8, [1] * 8]), "In row 0: Expected a mask of 0 and 1"),
        ({}, None, "action_masks= of predict"),
    ],
)
def test_a_bad_row_is_named_with_its_path(nested, change, masks, message):
    with pytest.raises(ValueError, match=message):
        nested.predict({**BATCH, **change}, action_masks=masks)


def test_info_and_repr(tmp_path):
    class Quiet(gym.Wrapper):
        """A wrapper that export does not know, and that changes nothing."""

        def step(self, action):
            return self.env.step(action)

    inner = gym.wrappers.TransformObservation(gym.make("Pendulum-v1", g=1.625), np.tanh, None)
    model = PPO("MlpPolicy", gs.DiscretizeAction(Quiet(inner), 3), policy_kwargs=SMALL)
    options = {"outside": gym.wrappers.TransformObservation, "ignore": [Quiet]}
    agent = exported(model, tmp_path / "a.pt2", **options)
    info = agent.info
    assert info.pop("versions")["gymnasium"] == gym.__version__
    assert info == {
        "env_id": "Pendulum-v1",
        "env_had_arguments": True,
        "algorithm": "PPO",
        "reproduced": ["DiscretizeAction"],
        "outside": ["TransformObservation"],
        "ignored": ["Quiet"],
    }
    assert repr(agent).endswith("needs the wrappers ['TransformObservation'])")
    assert "1.625" not in agent._runtime.manifest


def test_info_names_the_base_environment_of_a_gym_specs_id(tmp_path, nested):
    agent = exported(PPO("MlpPolicy", "gym_specs/DiscretePendulum-v1"), tmp_path / "a.pt2")
    assert (agent.info["env_id"], agent.info["env_had_arguments"]) == ("Pendulum-v1", False)
    assert nested.info["env_id"] is None
    assert repr(nested).endswith("needs a mask)")


def test_the_spaces_keep_their_tags(tmp_path):
    env = gs.TagObservation(SpaceEnv(Box(0, 255, (7, 7, 3), np.uint8)), "state")
    agent = exported(
        PPO("MlpPolicy", env, policy_kwargs=SMALL), tmp_path / "a.pt2", outside=type(env)
    )
    assert set(gs.from_space(agent.observation_space).metadata) == {gs.SpecMetadata.STATE}


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize("options", [{}, {"max_episode_steps": 20}])
def test_only_another_time_limit_counts_as_an_argument(make, options, tmp_path):
    env = sb3.adapt(make("CartPole-v1", **options))
    model = PPO("MultiInputPolicy", env, policy_kwargs=sb3.policy_kwargs(env))
    assert exported(model, tmp_path / "a.pt2").info["env_had_arguments"] == bool(options)


def test_an_action_that_overflows_names_its_row(tmp_path):
    class Growing(torch.nn.Module):
        """A policy whose action overflows for large observations."""

        def forward(self, observations):
            return observations**3

    free = Box(-np.inf, np.inf)
    gs.export_agent(Growing(), tmp_path / "a.pt2", SpaceEnv(free, free))
    with pytest.raises(ValueError, match="In row 1: Expected a finite action"):
        gs.load_agent(tmp_path / "a.pt2").predict([[2], [1e30]])
