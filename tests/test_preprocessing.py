import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common import preprocessing as theirs
from torch import nn

import gym_specs as gs
from gym_specs import preprocess_obs
from tests.helpers import assert_same
from tests.strategies import boxes, nested_spaces, sizes

IMAGE = Box(0, 255, (3, 8, 8), np.uint8)
sb3_leaves = st.one_of(
    boxes(),
    st.sampled_from(
        [
            IMAGE,
            Box(0, 255, (8, 8, 3), np.uint8),
            Box(0, 255, (3, 8, 8)),
            Box(0, 9, (3, 8, 8), np.uint8),
        ]
    ),
    sizes.map(Discrete),
    st.lists(sizes, min_size=1, max_size=4).map(MultiDiscrete),
    (sizes | st.just((2, 3))).map(spaces.MultiBinary),
)


def ones(tensor):
    return tensor.nonzero().flatten().tolist()


@given(
    sb3_leaves | st.dictionaries(st.sampled_from("abc"), sb3_leaves, min_size=1).map(spaces.Dict),
    sizes,
    st.booleans(),
)
def test_it_has_the_bits_of_sb3(space, batch, normalize):
    obs = gs.from_space(space).rand((batch,), generator=torch.Generator().manual_seed(0))
    expected = theirs.preprocess_obs(obs, space, normalize)
    assert_same(preprocess_obs(obs, space, normalize), expected)
    assert_same(gs.Preprocessor(space, normalize)(obs), expected)
    for name in ("get_obs_shape", "get_flattened_obs_dim", "is_image_space"):
        assert getattr(gs, name)(space) == getattr(theirs, name)(space)


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@given(nested_spaces)
def test_every_space_is_covered(space):
    def numbers(value):
        if isinstance(value, (dict, tuple)):
            return [
                x
                for part in (value.values() if isinstance(value, dict) else value)
                for x in numbers(part)
            ]
        return [] if value is None else [value]

    space.seed(0)
    sample = space.sample()
    result = pickle.loads(pickle.dumps(gs.Preprocessor(space)))(sample)
    assert all(isinstance(x, torch.Tensor) for x in numbers(result))
    assert_same(preprocess_obs(gs.from_space(space).encode(sample), space), result)


def test_indices():
    assert (
        preprocess_obs(np.array([-1, 0, 1]), Discrete(3, start=-1)).tolist() == np.eye(3).tolist()
    )
    assert ones(preprocess_obs([1, 1], MultiDiscrete([3, 3], start=[1, 1]))) == [0, 3]
    grid = preprocess_obs([[0, 1], [2, 3]], MultiDiscrete([[2, 3], [4, 5]]))
    assert (grid.shape, ones(grid)) == ((14,), [0, 3, 7, 12])
    assert preprocess_obs(torch.zeros(4, 2, 2), MultiDiscrete([2, 3])).shape == (4, 2, 5)
    assert ones(preprocess_obs(np.int8([99, 99]), MultiDiscrete([100, 100], np.int8))) == [99, 199]
    blackjack = spaces.Tuple([Discrete(32), Discrete(11), Discrete(2)])
    assert [(len(x), ones(x)) for x in preprocess_obs((14, 10, 0), blackjack)] == [
        (32, [14]),
        (11, [10]),
        (2, [0]),
    ]


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (MultiDiscrete([2, 3]), torch.tensor([2, 0]), r"got 2 at index \[0\]"),
        (Discrete(3), torch.tensor(1.9), "got 1.8999"),
        (Discrete(3), -1, "got -1"),
        ({"a": Discrete(2), "b": Discrete(2)}, {"a": 0}, "At 'b'.*missing"),
        ({"a": (Box(0, 1, (3,)),)}, {"a": (np.zeros(7),)}, r"At 'a/0'.*\(3,\).*\(7,\)"),
        (spaces.Text(3, charset="ab"), "abc", r"\['c'\]"),
        (spaces.OneOf([Discrete(2)]), (1, 0), "index from 0 to 0"),
    ],
)
def test_bad_observations_are_refused(space, obs, message):
    with pytest.raises(ValueError, match=message):
        preprocess_obs(obs, space)


@pytest.mark.parametrize(
    "box",
    [
        Box(0, 255, (4, 96, 96, 3), np.uint8),
        Box(0, 4000, (8, 8), np.uint16),
        Box(0, 255, (8, 8, 3)),
        Box(0, 1, (8, 8, 3)),
    ],
)
def test_tagged_pixels_reach_one(box):
    pixels = box.high.copy()
    assert preprocess_obs(pixels, gs.from_space(box, "pixels")).unique().tolist() == [1]
    assert np.array_equal(pixels, box.high)


def test_metadata_decides_what_is_an_image():
    grid = gs.from_space(Box(0, 255, (7, 7, 3), np.uint8), "state")
    assert preprocess_obs(np.full((7, 7, 3), 5, np.uint8), gs.to_space(grid)).max() == 5
    assert not gs.is_image_space(grid, normalized_image=True)
    grid.meta["is_pixel"] = True
    assert gs.is_image_space(gs.to_space(grid), check_channels=True)
    assert not gs.is_image_space_channels_first(grid)
    assert gs.is_image_space_channels_first(gs.from_space(grid, "pixels_first"))
    assert gs.is_image_space_channels_first(Box(0, 255, (12, 8, 8), np.uint8))


@pytest.mark.filterwarnings("error")
def test_odd_arrays_are_read_and_never_written():
    values = np.arange(192, dtype=np.float32).reshape(3, 8, 8)
    values.flags.writeable = False
    spec = gs.Bounded(0, 255, (3, 8, 8), metadata="pixels")
    for view in (values, values[::-1], values.astype(">f4")):
        assert torch.equal(preprocess_obs(view, spec), torch.tensor(view.tolist()) / 255)


def test_the_space_sets_the_order_and_may_change():
    space = spaces.Dict([("z", Discrete(2))])
    assert list(preprocess_obs({"z": 0}, space)) == ["z"]
    space["a"] = Discrete(2)
    for form in (space, OrderedDict(space.spaces), gs.from_space(space)):
        assert list(preprocess_obs({"a": 0, "z": 0}, form)) == ["z", "a"]


def test_text_graphs_sequences_unions_and_objects():
    assert preprocess_obs(("ca", "b"), spaces.Text(3, charset="cba")).tolist() == [
        [3, 1, 0],
        [2, 0, 0],
    ]
    graph = spaces.GraphInstance(np.array([1, 0]), np.array([[0.5]]), np.array([[1, 0]]))
    result = preprocess_obs(graph, spaces.Graph(Discrete(2), Box(0, 1, (1,))))
    assert isinstance(result, spaces.GraphInstance)
    assert [part.tolist() for part in result] == [[[0, 1], [1, 0]], [[0.5]], [[1, 0]]]
    assert [ones(x) for x in preprocess_obs((2, 0), spaces.Sequence(Discrete(3)))] == [[2], [0]]
    union = spaces.OneOf([Discrete(2), Box(1, 9, (1,))])
    assert [x.tolist() for x in preprocess_obs((1, [7]), union)] == [[0, 1], [0, 0], [7]]
    batch = preprocess_obs([(1, [7]), (0, 1)], union)
    assert [x.tolist() for x in batch] == [[[0, 1], [1, 0]], [[0, 0], [0, 1]], [[7], [0]]]
    assert preprocess_obs(len, gs.NonTensor()) is len


def test_results_are_on_the_device(device):
    spec = gs.from_space((IMAGE, Discrete(3), MultiDiscrete([2, 3]), spaces.Text(2)))
    moved = preprocess_obs(spec.to_numpy(spec.rand()), spec, device=device)
    stayed = preprocess_obs(spec.to(device).rand((2,)), spec)[:3]
    assert {x.device.type for x in (*moved, *stayed)} == {device}


def test_a_preprocessor_exports():
    spec = gs.from_space({"a": IMAGE, "b": MultiDiscrete([2, 3], start=[1, 0])})
    module, obs = gs.Preprocessor(spec), spec.rand((2,))
    assert_same(torch.export.export(module, (spec.zero((2,)),)).module()(obs), module(obs))


def test_transitions():
    pixels, actions, done = (
        np.full((2, 3, 8, 8), 255, np.uint8),
        np.array([0, 2]),
        np.array([True, False]),
    )
    result = gs.preprocess_transition(IMAGE, Discrete(3), pixels, actions, pixels, done, scale=True)
    assert [x.dtype for x in result] == [torch.float32] * 4
    assert (result[0].max(), ones(result[1][1]), result[3].tolist()) == (1, [2], [1, 0])
    assert (
        gs.preprocess_transition(IMAGE, Discrete(3), pixels, actions, pixels, done)[2].max() == 255
    )
    with pytest.raises(ValueError, match=r"At 'next_state': The batch size is \[1\]"):
        gs.preprocess_transition(IMAGE, Discrete(3), pixels, actions, pixels[:1], done)


def test_output_shapes():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))
    assert gs.compute_output_shape(IMAGE, network) == (4, 6, 6)
    assert network[1].training
    assert network[1].num_batches_tracked == 0
    assert gs.compute_output_shape({"a": IMAGE, "b": (Discrete(5),)}, []) == {
        "a": (3, 8, 8),
        "b": ((5,),),
    }
    with pytest.raises(ValueError, match="batch axis"):
        gs.compute_output_shape(IMAGE, [nn.Flatten(0)])


def test_sizes_of_nested_spaces():
    space = spaces.Tuple([Discrete(4), spaces.Dict(a=MultiDiscrete([[2, 3]]), b=spaces.Text(6))])
    assert gs.get_obs_shape(space) == ((1,), {"a": (1, 2), "b": (6,)})
    assert (gs.get_flattened_obs_dim(space), gs.get_action_dim(space)) == (15, 9)
    with pytest.raises(TypeError, match="At 'x'.*no fixed shape"):
        gs.get_obs_shape({"x": spaces.Sequence(Discrete(2))})


def test_a_given_device_follows_to():
    assert gs.Preprocessor(Box(0, 1), device="cpu").to("meta")([0.5]).is_meta
