import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import GraphInstance
from hypothesis import assume, given
from stable_baselines3.common.preprocessing import is_image_space

import gym_specs as gs
from gym_specs import _tree
from gym_specs._arrays import broadcast_mask
from gym_specs._cli._watch import SizesSeen
from gym_specs.pipeline.padding._form import gates_by_path, present
from gym_specs.pipeline.padding._pad import Pad
from gym_specs.pipeline.padding._sizes import resolve_sizes
from gym_specs.specs._variable import varies
from gym_specs.wrappers import PadObservation
from tests.helpers import SpaceEnv, assert_same
from tests.step_laws import through_json
from tests.strategies import examples
from tests.varying import GRAPH, JOBS, ROW, graph_of, observations_of, varying_spaces


def padded(space, max_length, value):
    return PadObservation(SpaceEnv(space), max_length).observation(value)


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(member) for key, member in value.items()}
    if isinstance(value, tuple):
        return [as_lists(member) for member in value]
    return value.tolist() if hasattr(value, "tolist") else value


@examples(30)
@given(varying_spaces)
def test_padding_loses_nothing_and_gives_boxes_that_sb3_leaves_alone(space):
    values, max_length = observations_of(space, 2)
    env = PadObservation(SpaceEnv(space), max_length)
    copy = through_json(env._pipeline)
    for value in values:
        result = env.observation(value)
        assert result in env.observation_space
        assert_same(copy.encode(value), result)
        assert as_lists(env._pipeline.decode(result)) == as_lists(value)
    for leaf in env.observation_space.values():
        if "padded" in gs.from_space(leaf).meta:
            assert (type(leaf), is_image_space(leaf), leaf.shape == ()) == (
                spaces.Box,
                False,
                False,
            )


@examples(30)
@given(varying_spaces)
def test_the_tensor_form_passes_with_its_padding_reset(space):
    spec = gs.from_space(space)
    assume(varies(spec))
    (value,), max_length = observations_of(space, 1)
    pad = Pad(spec, resolve_sizes(spec, max_length))
    clean, gates = pad.encode(value), gates_by_path(spec)

    def spoil(path, x):
        keep = broadcast_mask(present(clean, gates[path]), x) if gates[path] else True
        return torch.as_tensor(np.where(keep, x, np.ones_like(x)))[None]

    result = pad.encode(_tree.build(spoil, clean))
    assert_same(
        _tree.build(lambda _, x: x.numpy()[0, ...], result), _tree.build(lambda _, x: x, clean)
    )


def test_the_form_of_each_kind():
    space = spaces.Dict(
        jobs=spaces.Sequence(spaces.Dict(kind=spaces.Discrete(3, start=5), size=spaces.Box(2, 9))),
        net=GRAPH,
        tool=spaces.OneOf([spaces.Box(0, 1, ()), spaces.Text(2, charset="ab")]),
    )
    value = {
        "jobs": ({"kind": 7, "size": [4]},),
        "net": graph_of([[1, 2], [3, 4]], [[1, 0]], [[9]]),
        "tool": (1, "b"),
    }
    assert as_lists(padded(space, {"jobs": 2, "net": (3, 2)}, value)) == {
        "jobs/elements/kind": [2, 0],
        "jobs/elements/size": [[4], [2]],
        "jobs/mask": [True, False],
        "net/nodes": [[1, 2], [3, 4], [0, 0]],
        "net/node_mask": [True, True, False],
        "net/edges": [[9], [0]],
        "net/edge_links": [[1, 0], [0, 0]],
        "net/edge_mask": [True, False],
        "tool/branch": [False, True],
        "tool/branches/0": [0],
        "tool/branches/1": [2, 0],
    }


NESTED = spaces.Dict(
    shop=spaces.Dict(jobs=spaces.Sequence(spaces.Dict(steps=spaces.Sequence(ROW))), net=GRAPH),
    either=spaces.OneOf([ROW, JOBS]),
)


@pytest.mark.parametrize(
    ("max_length", "expected"),
    [
        (3, [(3, 3), (3,), (3,), (3,)]),
        ({"shop": 4, "either": 2}, [(4, 4), (4,), (4,), (2,)]),
        ({"": 2, ("shop", "jobs", "steps"): 5, "shop/net": (6, 7)}, [(2, 5), (6,), (7,), (2,)]),
        ({"shop": (4, 9), "either/1": 1}, [(4, 4), (4,), (9,), (1,)]),
    ],
)
def test_the_nearest_entry_bounds_a_level(max_length, expected):
    space = PadObservation(SpaceEnv(NESTED), max_length).observation_space
    masks = "shop/jobs/elements/steps/mask shop/net/node_mask shop/net/edge_mask"
    assert [space[key].shape for key in [*masks.split(), "either/branches/1/mask"]] == expected


@pytest.mark.parametrize(
    ("max_length", "error", "message"),
    [
        ({"shop": 2}, TypeError, "At 'either/1': A Sequence varies.*max_length={'either/1': n}"),
        ({"either": 2, "shop/jobs": 2}, TypeError, r"{'shop/net': \(nodes, edges\)}"),
        ({"": 2, "shops": 2}, KeyError, "'shops'.*'shop/jobs/steps'"),
        ({"": 2, "either": (2, 3)}, ValueError, "is for a Graph"),
        (0, ValueError, "at least 1, got 0"),
        (2.5, ValueError, "integer"),
        ({"": (1, 2, 3)}, ValueError, r"\(nodes, edges\)"),
        (5_000, ValueError, "At 'shop/jobs': .*limit is 16,777,216"),
        (10**30, ValueError, "limit is 16,777,216"),
    ],
)
def test_a_bad_max_length(max_length, error, message):
    with pytest.raises(error, match=message):
        PadObservation(SpaceEnv(NESTED), max_length)


STACKED = spaces.Sequence(spaces.Dict(a=ROW, b=spaces.Discrete(2)), stack=True)
PAIRS = spaces.Sequence(STACKED.feature_space)
TWO_NODES = [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (JOBS, ([0, 0],) * 4, "At 'x': Got 4 elements, and max_length allows 3"),
        (JOBS, ([0, 0], [0]), r"At 'x/1': Expected the shape \(2,\), got \(1,\)"),
        (JOBS, (0, 0), r"At 'x/0': Expected the shape \(2,\)"),
        (JOBS, None, "Expected a tuple of elements"),
        (PAIRS, ({"a": [0, 0], "b": 0}, {"a": [0, 0], "b": 2}), "At 'x/1/b': .*0 to 1, got 2"),
        (PAIRS, ({"a": [0, 0], "b": 0.5},), "At 'x/0/b': .*0.5"),
        (PAIRS, ({"a": [0, 0], "b": 0, "c": 0},), "At 'x/0/c': This key is not expected"),
        (STACKED, {"a": np.zeros((2, 2)), "b": np.zeros(1)}, "as many rows"),
        (STACKED, {"a": np.zeros((2, 1)), "b": np.zeros(2)}, "At 'x/a': Expected the shape"),
        (GRAPH, graph_of([[0, 0]] * 4), "At 'x/nodes': Got 4 nodes"),
        (GRAPH, graph_of(TWO_NODES, [[0, 1]] * 4), "At 'x/edges': Got 4 edges"),
        (GRAPH, graph_of(TWO_NODES, [[0, 2]]), "At 'x/edge_links': .*2 nodes, got 2"),
        (GRAPH, graph_of(TWO_NODES, [[-1, 0]]), "2 nodes, got -1"),
        (GRAPH, graph_of(TWO_NODES, [[0, 1, 1], [1, 0, 0]]), r"the shape \(2, 2\)"),
        (GRAPH, GraphInstance(TWO_NODES, None, [[0, 1]]), "both edges and edge_links"),
        (spaces.Graph(ROW, None), GraphInstance(TWO_NODES, None, [[0, 1]]), r"Discrete\(1\)"),
        (spaces.OneOf([ROW]), (1, [0, 0]), "index from 0 to 0, got 1"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(space, value, message):
    with pytest.raises((ValueError, TypeError), match=message):
        padded(spaces.Dict(x=space), 3, {"x": value})


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (JOBS, ()),
        (spaces.Sequence(ROW, stack=True), np.array([])),
        (GRAPH, GraphInstance(np.zeros((0, 2)), np.zeros((0, 1)), np.array([]))),
    ],
)
def test_nothing_is_all_padding(space, value):
    assert not any(leaf.any() for leaf in padded(space, 3, value).values())


def test_what_cannot_be_padded():
    with pytest.raises(ValueError, match="16,777,216 options, got 16,777,217"):
        PadObservation(SpaceEnv(spaces.Sequence(spaces.Discrete(2**24 + 1))), 2)
    with pytest.raises(TypeError, match="At 'x/a': Padding needs arrays or text.*drop="):
        PadObservation(SpaceEnv(spaces.Dict(x=spaces.Sequence(spaces.Dict(a=gym.Space())))), 2)
    with pytest.raises(ValueError, match="both read 'x/mask'"):
        PadObservation(SpaceEnv(spaces.Dict({"x": JOBS, "x/mask": ROW})), 2)
    with pytest.raises(ValueError, match="Expected a Sequence, a Graph or a OneOf"):
        PadObservation(SpaceEnv(ROW), 2)


def test_a_result_is_the_callers_own():
    env = PadObservation(SpaceEnv(JOBS), 2)
    env.observation(([1, 1],))["elements"][:] = 5
    assert env.observation(())["elements"].tolist() == [[0, 0], [0, 0]]


def test_the_wrapper_is_recorded_and_pickles():
    spec = gym.envs.registration.EnvSpec("Nested-v0", "tests.varying:graph_env")
    env = PadObservation(gym.make(spec), {(): (10, 90)})
    again = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    for other in (again, pickle.loads(pickle.dumps(env))):
        assert_same(other.reset(seed=0)[0], env.reset(seed=0)[0])


def test_the_sizes_seen():
    seen = SizesSeen(gs.from_space(NESTED))
    for jobs, net in (([3, 0], graph_of([[0, 0]])), ([1], graph_of(TWO_NODES, [[0, 1]] * 5))):
        jobs = tuple({"steps": ([0, 0],) * steps} for steps in jobs)
        seen.add({"shop": {"jobs": jobs, "net": net}, "either": (0, [0, 0])})
    assert seen.ranges == {
        "shop/jobs": {"elements": (1, 2)},
        "shop/jobs/steps": {"elements": (0, 3)},
        "shop/net": {"nodes": (1, 2), "edges": (0, 5)},
    }
    expected = {"either/1": 1, "shop/jobs": 2, "shop/jobs/steps": 3, "shop/net": (2, 5)}
    assert seen.max_length() == expected
    assert SizesSeen(gs.from_space(ROW)).max_length() is None
