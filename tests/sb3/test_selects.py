import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

import gym_specs as gs
from gym_specs import sb3, scalers
from tests.helpers import SpaceEnv
from tests.varying import GRAPH, JOBS, ROW, Replay, graph_of, small_ppo

SHOP = spaces.Dict(jobs=JOBS, net=GRAPH, clock=ROW)
VALUES = [
    {"jobs": ([1, 2], [3, 4]), "net": graph_of([[0, 1]] * 3, [[0, 1]]), "clock": [0, 1]},
    {"jobs": ([5, 6], [7, 8]), "net": graph_of([[1, 0]] * 3), "clock": [1, 0]},
]
JOB, NODE, MACHINE = spaces.Discrete(4), spaces.Discrete(5), spaces.Discrete(3)


def shop(action, selects, values=VALUES, **options):
    max_length = {"jobs": 4, "net": 5}
    return sb3.adapt(
        Replay(SHOP, values, action), max_length=max_length, selects=selects, **options
    )


def spec_ppo(env, **options):
    return small_ppo(env, policy=sb3.SpecPolicy, **options)


def probabilities(model, observation):
    batch, _ = model.policy.obs_to_tensor(observation)
    return model.policy.get_distribution(batch).distribution.log_probs[0].exp().detach().cpu()


def sampled_actions(env, model, count=60):
    for _ in range(count):
        env.step(model.predict(env.reset()[0])[0])
    return env.unwrapped.actions


@pytest.mark.parametrize(
    ("action", "selects", "pick", "expected"),
    [
        (JOB, "jobs", int, {0, 1}),
        (spaces.Discrete(4, start=10), "jobs", int, {10, 11}),
        (NODE, {"": "net"}, int, {0, 1, 2}),
        (spaces.MultiDiscrete([3, 4]), "jobs", tuple, {(m, j) for m in range(3) for j in (0, 1)}),
        (
            spaces.MultiDiscrete([4, 4]),
            {1: "jobs"},
            tuple,
            {(m, j) for m in range(4) for j in (0, 1)},
        ),
        (spaces.MultiDiscrete([4, 4]), {"": "jobs"}, tuple, {(0, 0), (0, 1), (1, 0), (1, 1)}),
        (
            spaces.Dict(a=ROW, job=JOB, node=NODE, speed=ROW),
            {"job": "jobs", "node": "net"},
            lambda action: (action["job"], action["node"]),
            {(j, n) for j in (0, 1) for n in range(3)},
        ),
        (
            spaces.OneOf([MACHINE, JOB]),
            {1: "jobs"},
            tuple,
            {(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)},
        ),
    ],
)
def test_every_element_is_chosen_and_no_padding(action, selects, pick, expected):
    env = shop(action, selects)
    assert set(map(pick, sampled_actions(env, spec_ppo(env).learn(8), 40))) == expected


def test_it_combines_with_a_mask():
    env = Replay(SHOP, VALUES, spaces.Dict(job=JOB, machine=MACHINE))
    env.allowed = lambda: {"job": np.int8([0, 1, 1, 1]), "machine": np.int8([1, 0, 1])}
    env = sb3.adapt(env, max_length={"": 5, "jobs": 4}, selects="jobs", mask="allowed")
    chosen = {(a["job"], a["machine"]) for a in sampled_actions(env, spec_ppo(env), 20)}
    assert chosen == {(1, 0), (1, 2)}


def test_a_mask_holds_in_an_empty_sequence():
    env = Replay(JOBS, [()], JOB)
    env.allowed = lambda: np.int8([0, 0, 1, 0])
    env = sb3.adapt(env, max_length=4, selects="", mask="allowed")
    assert probabilities(spec_ppo(env), env.reset()[0]).tolist() == [[0, 0, 1, 0]]


def graph_model(size, **options):
    env = sb3.adapt(SpaceEnv(GRAPH, spaces.Discrete(size)), max_length=size, selects="")
    return env.env, spec_ppo(env, **options)


@pytest.mark.parametrize("ordinal", [False, True])
def test_a_nodes_score_follows_the_node_to_any_place_and_size(ordinal):
    (small_env, small), (large_env, large) = graph_model(3), graph_model(7, ordinal=ordinal)
    for weight in small.policy.selector.parameters():
        nn.init.normal_(weight, std=0.3)
    large.set_parameters(small.get_parameters())
    graph = graph_of([[1, 0], [0, 2], [3, 3]], [[0, 1]])
    expected = probabilities(small, small_env.observation(graph))[0]
    turned = graph_of([[3, 3], [1, 0], [0, 2]], [[1, 2]])
    result = probabilities(large, large_env.observation(turned))[0]
    assert expected.max() - expected.min() > 0.05
    torch.testing.assert_close(result, torch.cat([expected[[2, 0, 1]], torch.zeros(4)]))


def test_an_empty_sequence_allows_any_choice_and_no_loss_is_nan():
    env = shop(JOB, "jobs", [{**VALUES[0], "jobs": ()}])
    model = spec_ppo(env).learn(8)
    assert all(weight.isfinite().all() for weight in model.policy.parameters())
    assert probabilities(model, env.reset()[0])[0].tolist() == pytest.approx([0.25] * 4)


@pytest.mark.parametrize("algorithm", [PPO, TRPO])
def test_it_trains_with_separate_extractors_and_is_saved(algorithm, tmp_path):
    env = shop(JOB, "jobs")
    kwargs = {**sb3.policy_kwargs(env), "share_features_extractor": False, "net_arch": [8]}
    model = algorithm(sb3.SpecPolicy, env, n_steps=8, batch_size=8, policy_kwargs=kwargs, seed=0)
    observation = env.reset()[0]
    before = probabilities(model, observation)
    model.learn(8).save(tmp_path / "model.zip")
    after = probabilities(algorithm.load(tmp_path / "model.zip", env), observation)
    assert torch.equal(after, probabilities(model, observation))
    assert not torch.equal(after, before)


class Embeds(nn.Module):
    def __init__(self, spec, gives_rows=True):
        super().__init__()
        self.gives_rows = gives_rows

    def forward(self, x):
        rows = x["elements"]
        return (rows.sum(1), rows) if self.gives_rows else rows.sum(1)


def test_an_encoder_of_ones_own_gives_the_embeddings():
    env = shop(JOB, "jobs", [{**VALUES[0], "jobs": ([1, 2], [9, 0], [1, 2])}])
    first, second, third, padding = probabilities(
        spec_ppo(env, encoders={"jobs": Embeds}), env.reset()[0]
    )[0].tolist()
    assert (third, padding) == (first, 0)
    assert second != first
    with pytest.raises(ValueError, match=r"At 'jobs'.*\(features, embeddings\).*\(B, 4, d\)"):
        spec_ppo(env, encoders={"jobs": lambda spec: Embeds(spec, False)})


def test_another_extractor_is_refused():
    with pytest.raises(TypeError, match="selects= and each= need.*got a CombinedExtractor"):
        PPO(
            sb3.SpecPolicy,
            shop(JOB, "jobs"),
            policy_kwargs={"features_extractor_class": CombinedExtractor},
        )


@pytest.mark.parametrize(
    ("action", "allowed", "padding"),
    [(JOB, 1, 2), (spaces.OneOf([MACHINE, JOB]), [0, 2, 3], [1, 0, 2])],
)
def test_padding_never_reaches_the_environment(action, allowed, padding):
    env = shop(action, "jobs")
    env.reset()
    env.step(np.array(allowed))
    with pytest.raises(ValueError, match="row 2 of 2 .*SpecPolicy.*policy_kwargs.*OneOf"):
        env.step(np.array(padding))
    assert len(env.unwrapped.actions) == 1


@pytest.mark.parametrize(
    ("action", "selects", "error", "message"),
    [
        (MACHINE, "jobs", ValueError, "needs 4 options, which is its max_length.*3"),
        (spaces.Dict(a=JOB, b=MACHINE), {"b": "jobs"}, ValueError, "needs 4 options.*'b': 3"),
        (spaces.Dict(a=JOB, b=JOB), "jobs", ValueError, "selects={'a': 'jobs'}"),
        (JOB, "clock", KeyError, r"'clock'.*\['jobs', 'net'\]"),
        (spaces.Dict(a=JOB, b=ROW), {"b": "jobs"}, KeyError, r"none of the choices \['a'\]"),
        (spaces.MultiDiscrete([4]), {"": "jobs", 0: "jobs"}, ValueError, "one choice twice"),
    ],
)
def test_bad_selects(action, selects, error, message):
    with pytest.raises(error, match=message):
        shop(action, selects)


def test_it_is_recorded():
    made = gym.make(gym.envs.registration.EnvSpec("Net-v0", "tests.varying:graph_env"))
    env = sb3.adapt(made, max_length=(2, 3), selects={(): ()})
    again = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert sb3.policy_kwargs(again) == sb3.policy_kwargs(env)
    assert spec_ppo(again).policy.selector is not None


@pytest.mark.parametrize("jobs", [(), ([1, 2], [3, 4])])
def test_a_mask_that_is_zero_in_the_padding_closes_a_branch(jobs):
    env = Replay(JOBS, [jobs], spaces.OneOf([JOB, spaces.Discrete(1)]))
    env.allowed = lambda: (np.zeros(4, np.int8), None)
    env = sb3.adapt(env, max_length=4, selects="", mask="allowed")
    assert set(sampled_actions(env, spec_ppo(env), 12)) == {(1, 0)}


@pytest.mark.parametrize("vector", [None, DummyVecEnv, gym.vector.SyncVectorEnv])
@pytest.mark.parametrize("algorithm", [PPO, SAC, "DQN", sb3.FactorizedDQN])
@pytest.mark.parametrize(("mask", "expected"), [(None, {0, 1}), ("allowed", {1})])
def test_fit_with_env_chooses_no_padding(mask, expected, algorithm, vector):
    bare = Replay(SHOP, VALUES[:1], spaces.Dict(a=ROW, b=MACHINE, job=JOB))
    bare.allowed = lambda: {"a": None, "b": None, "job": np.int8([0, 1, 1, 1])}
    env = sb3.adapt(
        bare, max_length={"": 5, "jobs": 4}, selects="jobs", mask=mask, algorithm=algorithm
    )
    scaler = scalers.scaler_for(SHOP, overrides={"jobs": "standard"}, elements=True)
    scaler.fit_with_env(vector([lambda: env]) if vector else env, steps=30)
    assert scaler["jobs", "element"].mean.tolist() == pytest.approx([2, 3])
    assert {action["job"] for action in bare.actions} == expected
    assert {action["b"] for action in bare.actions} == {0, 1, 2}


WAIT = spaces.Discrete(1)


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (spaces.OneOf([JOB, WAIT]), {(1, 0)}),
        (spaces.OneOf([WAIT, spaces.OneOf([JOB])]), {(0, 0)}),
        (spaces.OneOf([WAIT, spaces.OneOf([JOB, WAIT])]), {(0, 0), (1, (1, 0))}),
        (spaces.OneOf([spaces.Tuple([ROW, JOB]), WAIT]), {(1, 0)}),
        (spaces.OneOf([JOB]), {(0, 0), (0, 1), (0, 2), (0, 3)}),
    ],
)
def test_an_empty_sequence_closes_its_branch(action, expected):
    def empty(algorithm=None):
        env = Replay(JOBS, [()], action)
        return sb3.adapt(env, max_length=4, selects="", algorithm=algorithm)

    env = empty()
    assert set(sampled_actions(env, spec_ppo(env), 40)) == expected
    for env in map(empty, (PPO, SAC, DQN)):
        with pytest.raises(ValueError, match="no data to fit on"):
            scalers.scaler_for(JOBS, "standard", elements=True).fit_with_env(env, steps=60)
        assert set(env.unwrapped.actions) == expected


def test_a_job_that_does_not_exist_never_reaches_the_environment():
    values = [(), (np.float32([1, 2]),)]
    env = sb3.adapt(Replay(JOBS, values, spaces.OneOf([JOB, WAIT])), max_length=4, selects="")
    env.reset()
    with pytest.raises(ValueError, match="row 0 of 0 .*another branch"):
        env.step(np.array([0, 0, 0]))
    env.step(np.array([1, 0, 0]))
    env.step(np.array([0, 0, 0]))
    assert env.unwrapped.actions == [(1, 0), (0, 0)]


@pytest.mark.parametrize("suffix", ["pt2", "onnx"])
@pytest.mark.long
def test_an_exported_agent_waits_without_a_job(suffix, tmp_path):
    if suffix == "onnx":
        pytest.importorskip("onnxruntime")
    env = sb3.adapt(Replay(JOBS, [()], spaces.OneOf([JOB, WAIT])), max_length=4, selects="")
    spec_ppo(env).save(tmp_path / "model")
    model = PPO.load(tmp_path / "model", env)
    model.policy.action_net.bias.data[0] = 9  # It takes a job whenever it may.
    sb3.export_agent(model, tmp_path / f"agent.{suffix}")
    agent = gs.load_agent(tmp_path / f"agent.{suffix}")
    assert [agent(()), agent((np.float32([1, 2]),))] == [(1, 0), (0, 0)]


@pytest.mark.parametrize("algorithm", [PPO, SAC, "DQN"])
def test_fit_with_env_waits_if_the_mask_allows_only_padding(algorithm):
    env = Replay(JOBS, [(np.float32([1, 2]),)], spaces.OneOf([JOB, WAIT]))
    env.allowed = lambda: (np.int8([0, 1, 1, 1]), None)
    env = sb3.adapt(env, max_length=4, selects="", mask="allowed", algorithm=algorithm)
    scalers.scaler_for(JOBS, "standard", elements=True).fit_with_env(env, steps=20)
    assert set(env.unwrapped.actions) == {(1, 0)}
