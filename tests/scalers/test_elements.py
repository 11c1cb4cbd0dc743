"""Scalers for the elements of sequences, graphs and unions."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, GraphInstance

import gym_specs as gs
from gym_specs import sb3, scalers
from gym_specs._arrays import as_tensor, map_numbers
from tests.helpers import SpaceEnv
from tests.varying import Replay

PERCENT = Box(0, 100, (1,))
FREE = Box(-np.inf, np.inf, (2,))
DEEP = spaces.Dict(
    jobs=spaces.Sequence(spaces.Dict(size=FREE, kind=spaces.Discrete(2)), stack=True),
    maps=spaces.Sequence(spaces.Graph(FREE, FREE)),
    tool=spaces.OneOf([spaces.Discrete(2), spaces.Sequence(FREE), spaces.Tuple([FREE])]),
)


def elements_of(observations):
    """The rows of each scaled leaf of DEEP."""
    graphs = [graph for value in observations for graph in value["maps"]]
    tools = [value["tool"] for value in observations]
    return {
        "jobs/size": [row for value in observations for row in value["jobs"]["size"]],
        "maps/nodes": [row for graph in graphs for row in graph.nodes],
        "maps/edges": [row for graph in graphs if graph.edges is not None for row in graph.edges],
        "tool/1/element": [row for branch, rows in tools if branch == 1 for row in rows],
        "tool/2/0": [value[0] for branch, value in tools if branch == 2],
    }


def assert_learned(scaler, observations):
    for path, rows in elements_of(observations).items():
        assert scaler[path].count == len(rows), path
        np.testing.assert_allclose(scaler[path].std, np.std(rows, 0, dtype=float), atol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("space", "value", "number"),
    [
        (spaces.Sequence(PERCENT), (np.float32([95]),), lambda x: x[0]),
        (spaces.Sequence(PERCENT, stack=True), np.float32([[95]]), lambda x: x),
        (
            spaces.Graph(PERCENT, None),
            GraphInstance(np.float32([[95]]), None, None),
            lambda x: x[0],
        ),
        (spaces.OneOf([spaces.Discrete(2), PERCENT]), (1, np.float32([95])), lambda x: x[1]),
    ],
)
def test_elements_are_scaled_on_request(space, value, number):
    with pytest.warns(UserWarning, match="elements=True"):
        assert number(gs.ScaleObservation(SpaceEnv(space), "min_max").observation(value)) == 95
    left = gs.ScaleObservation(SpaceEnv(space), "min_max", elements=False)
    assert number(left.observation(value)) == 95
    env = gs.ScaleObservation(SpaceEnv(space), "min_max", elements=True)
    scaled = env.observation(value)
    assert number(scaled).item() == pytest.approx(0.9)
    assert scaled in env.observation_space
    assert value not in env.observation_space
    assert number(env.scaler.reverse_transform(scaled)).item() == pytest.approx(95)
    assert [number(x).item() for x in env.scaler([value] * 2)] == pytest.approx([0.9] * 2)


def test_a_wrapper_learns_each_element_once(tmp_path):
    env = gs.ScaleObservation(SpaceEnv(copy.deepcopy(DEEP)), elements=True)
    env.reset(seed=0)
    for _ in range(25):
        scaled = env.step(0)[0]
        assert scaled in env.observation_space
    seen = env.unwrapped.observations
    assert_learned(env.scaler, seen)
    assert env.scaler["jobs", "element", "size"] is env.scaler["jobs/size"]

    env.scaler.save(tmp_path / "s.json")
    from_state = gs.scaler_for(DEEP, elements=True)
    from_state.load_state_dict(env.scaler.state_dict())
    copies = [gs.load_scaler(tmp_path / "s.json"), pickle.loads(pickle.dumps(env)).scaler]
    expected = elements_of([scaled])
    for scaler in (from_state, *copies):
        again = elements_of([scaler(map_numbers(as_tensor, seen[-1], np.ndarray))])
        for path, rows in expected.items():
            np.testing.assert_allclose(np.array([r.numpy() for r in again[path]]), rows, atol=1e-5)


def test_fitting_and_merging():
    env = SpaceEnv(copy.deepcopy(DEEP))
    scaler = gs.scaler_for(DEEP, elements=True).fit_with_env(env, steps=20)
    assert_learned(scaler, env.observations)
    batch = {key: [value[key] for value in env.observations] for key in DEEP}
    assert_learned(
        gs.scaler_for(DEEP, elements=True).fit(batch).merge(scaler), env.observations * 2
    )
    bare = gs.scaler_for(spaces.Sequence(PERCENT), elements=True)
    assert bare.fit([([1], [2]), (), ([6],)])["element"].maximum == 6


@pytest.mark.parametrize("device", [None, "cpu"])
def test_the_vector_wrapper(device):
    envs = gym.vector.SyncVectorEnv([lambda: SpaceEnv(copy.deepcopy(DEEP))] * 2)
    envs = gs.wrappers.vector.ScaleObservation(envs, elements=True, device=device)
    envs.reset(seed=0)
    for _ in range(12):
        scaled = envs.step(np.zeros(2, int))[0]
    first, second = envs.unwrapped.get_attr("observations")
    assert_learned(envs.scaler, first + second)
    expected = envs.scaler["jobs/size"].transform_numpy(second[-1]["jobs"]["size"])
    np.testing.assert_allclose(scaled["jobs"][1]["size"], expected, atol=1e-6)
    assert isinstance(scaled["jobs"][1]["size"], torch.Tensor) == (device is not None)


def test_an_episode_may_start_without_elements():
    space = spaces.Dict(a=DEEP["jobs"], b=spaces.Sequence(FREE), c=spaces.Graph(FREE, FREE))
    env = gs.ScaleObservation(SpaceEnv(space), elements=True)
    none = np.zeros((0, 2), np.float32)
    graph = GraphInstance(np.ones((1, 2)), none, np.zeros((0, 2), int))
    scaled = env.observation({"a": {"size": none, "kind": np.zeros(0, int)}, "b": (), "c": graph})
    assert (scaled["a"]["size"].shape, scaled["b"], scaled["c"].edges.shape) == ((0, 2), (), (0, 2))
    assert (env.scaler["a"].built, env.scaler["c/nodes"].count) == (False, 1)


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        ((1, (np.array([0, np.nan]),)), "At 'tool/1/element'.*finite"),
        ((1, (np.zeros(3),)), r"At 'tool/1/element'.*\(2,\)"),
        ((3, 0), "At 'tool'.*index from 0 to 2"),
    ],
)
def test_a_bad_element_changes_no_leaf(tool, message):
    env = gs.ScaleObservation(SpaceEnv(copy.deepcopy(DEEP)), elements=True)
    env.reset(seed=0)
    before = env.scaler.to_config()
    with pytest.raises(ValueError, match=message):
        env.observation({**env.unwrapped.observations[0], "tool": tool})
    assert env.scaler.to_config() == before


def test_overrides_reach_inside():
    scaler = gs.scaler_for(DEEP, overrides={"maps/edges": "quantile"}, elements=False)
    assert [scaler[path].get_type() for path in ("maps/edges", "maps/nodes", "jobs")] == [
        "quantile",
        "identity",
        "identity",
    ]
    with pytest.raises(TypeError, match="At 'jobs'.*stack="):
        gs.scaler_for(
            DEEP, overrides={"jobs": gs.SequenceObservationScaler("identity")}, elements=True
        )


def test_env_spec_records_the_elements_option():
    env = gs.ScaleObservation(gym.make("Pendulum-v1"), elements=True)
    assert gym.make(EnvSpec.from_json(env.spec.to_json())).spec == env.spec
    assert env.spec.additional_wrappers[0].kwargs["elements"] is True


def test_padded_values_are_not_scaled_from_outside():
    env = sb3.adapt(SpaceEnv(spaces.Graph(PERCENT, PERCENT)), max_length=200)
    with pytest.warns(UserWarning, match=r"at \['nodes', 'edges'\] are padded.*inside sb3.adapt"):
        scaled = gs.ScaleObservation(env, "standard")
    assert scaled.observation_space == env.observation_space
    with pytest.raises(ValueError, match="are padded"):
        gs.ScaleObservation(env, elements=True)


def test_elements_true_is_refused_for_a_given_scaler_without_elements():
    with pytest.raises(ValueError, match="no effect"):
        gs.ScaleObservation(SpaceEnv(DEEP), gs.scaler_for(DEEP, elements=False), elements=True)


def test_a_wrapper_uses_the_transform_of_a_subclass():
    class Newest(gs.SequenceObservationScaler):
        def transform(self, x):
            return super().transform(x)[-1:]

    env = gs.ScaleObservation(SpaceEnv(spaces.Sequence(PERCENT)), Newest("min_max"))
    assert env.observation((np.zeros(1), np.full(1, 75.0))) == (0.5,)


def test_a_sequence_is_not_taken_for_a_discrete_action():
    jobs = spaces.Sequence(spaces.Box(0, 9, (1,)))
    values = [(np.float32([1]), np.float32([3]))]
    scaler = scalers.scaler_for(jobs, "standard", elements=True)
    scaler.fit_with_env(sb3.adapt(Replay(jobs, values), max_length=2), steps=3)
    assert scaler["element"].mean.tolist() == [2]
    scaler.fit({"observations": [(np.float32([5]),)], "actions": np.array([0])})
    assert scaler["element"].mean.tolist() == [5]


def test_the_scaler_of_an_action_with_a_one_of_is_not_fitted_on_observations():
    action = spaces.Dict(arm=Box(-1, 1), tool=spaces.OneOf([spaces.Discrete(2), PERCENT]))
    env = SpaceEnv(spaces.Dict(arm=PERCENT, tool=spaces.Discrete(2)), action)
    with pytest.raises(ValueError, match='field="actions"'):
        scalers.scaler_for(action, "standard", elements=False).fit_with_env(env, steps=3)
