import gc
import pickle
import weakref
from collections import OrderedDict

import gymnasium as gym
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
from gym_specs.preprocessing import _cache
from tests.helpers import SpaceEnv, assert_same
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
def test_preprocess_obs_matches_sb3_bit_for_bit(space, batch, normalize):
    obs = gs.from_space(space).rand((batch,), generator=torch.Generator().manual_seed(0))
    expected = theirs.preprocess_obs(obs, space, normalize)
    assert_same(preprocess_obs(obs, space, normalize), expected)
    assert_same(gs.Preprocessor(space, normalize)(obs), expected)
    for name in ("get_obs_shape", "get_flattened_obs_dim", "is_image_space"):
        assert getattr(gs, name)(space) == getattr(theirs, name)(space)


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
def test_tagged_pixels_are_scaled_so_that_white_is_one(box):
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
def test_unusual_arrays_are_accepted_and_left_unchanged():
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


def test_a_preprocessors_device_follows_module_to():
    assert gs.Preprocessor(Box(0, 1), device="cpu").to("meta")([0.5]).is_meta


@pytest.mark.parametrize("shape", [(4, 64, 64, 3), (84, 84)])
@pytest.mark.filterwarnings("error")
def test_untagged_uint8_that_may_be_an_image_warns(shape):
    space, obs = spaces.Dict(cam=Box(0, 255, shape, np.uint8)), {"cam": np.full(shape, 255)}
    with pytest.warns(UserWarning, match=r"at 'cam'.*tags=\{'cam': 'pixels'\}") as caught:
        assert preprocess_obs(obs, space)["cam"].max() == 255
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="tags='pixels'"):
        gs.Preprocessor(space["cam"])
    assert preprocess_obs(obs, gs.from_space(space, {"cam": "pixels"}))["cam"].max() == 1
    assert preprocess_obs(obs, gs.from_space(space, "state"))["cam"].max() == 255
    assert preprocess_obs(obs, space, False)["cam"].max() == 255


@pytest.mark.parametrize(
    ("feature", "stack"),
    [
        (Box(0, 1, (2,)), True),
        (Box(0, 1, ()), True),
        (Discrete(3), True),
        (spaces.Text(2), True),
        (spaces.Dict(a=Box(0, 1, (2,)), b=Discrete(2)), True),
        (spaces.Tuple([Discrete(2), Discrete(3)]), True),
        (spaces.Dict(a=Box(0, 1, (2,))), False),
        (spaces.Tuple([Discrete(2), Discrete(3)]), False),
    ],
)
def test_a_vector_batch_of_sequences_gives_one_result_per_environment(feature, stack):
    space = spaces.Sequence(feature, stack=stack)
    envs = gym.vector.SyncVectorEnv([lambda: SpaceEnv(space)] * 2)
    module = gs.Preprocessor(space)
    equally_long = (space.sample((2, None)), space.sample((2, None)))
    for batch in (envs.reset(seed=0)[0], equally_long):
        assert_same(module(batch), (module(batch[0]), module(batch[1])))


def test_a_sequence_of_a_vector_batch_may_be_empty():
    rows = np.float32([[0.5, 1]])
    for stack, batch in [(True, (rows, rows[:0])), (False, (tuple(rows), ()))]:
        full, empty = preprocess_obs(batch, spaces.Sequence(Box(0, 1, (2,)), stack=stack))
        assert (full.tolist(), empty.shape) == ([[0.5, 1]], (0, 2))
    one = preprocess_obs(((0.5, 1), (0, 0)), spaces.Sequence(Box(0, 1, (2,)), stack=True))
    assert one.shape == (2, 2)


def tagged(tag, dtype=np.uint8):
    return gs.to_space(gs.from_space(Box(0, 255, (3, 2, 2), dtype), tag))


def outcome(call):
    try:
        return call()
    except ValueError as error:
        return str(error)


PIXELS = np.full((3, 2, 2), 100, np.uint8)
GRAPH = spaces.GraphInstance(np.array([1]), np.array([1]), np.array([[0, 0]]))


@pytest.mark.filterwarnings("ignore:The uint8 Box")
@pytest.mark.parametrize("nest", [False, True])
@pytest.mark.parametrize(
    ("make", "obs", "change"),
    [
        (lambda: Box(0, 1, (2,)), [0, 1], "s.__init__(0, 1, (3,))"),
        (lambda: Box(0, 255, (3, 2, 2)), PIXELS, "s.__init__(0, 255, (3, 2, 2), np.uint8)"),
        (lambda: Box(0, 255, (3, 2, 2)), PIXELS, "s._gym_specs = tagged('pixels')._gym_specs"),
        (lambda: Box(0, 255, (3, 2, 2), np.uint8), PIXELS, "s.high[2, 1, 1] = 9"),
        (lambda: Box(0, 255, (3, 2, 2), np.uint8), PIXELS, "s.low[1, 0, 1] = 9"),
        (lambda: tagged("pixels", np.float32), PIXELS, "s.high[0, 0, 0] = 400"),
        (lambda: tagged("pixels"), PIXELS, "s._gym_specs['tags'][0] = 'STATE'"),
        (lambda: tagged("pixels"), PIXELS, "s._gym_specs['meta']['is_pixel'] = False"),
        (lambda: tagged("pixels"), PIXELS, "s._gym_specs['meta']['scaled'] = True"),
        (lambda: tagged("pixels"), PIXELS, "s._gym_specs['meta']['white'] = 200"),
        (lambda: tagged("state"), PIXELS, "del s._gym_specs"),
        (lambda: Discrete(3), 1, "s.n += 1"),
        (lambda: Discrete(3), 1, "s.start += 1"),
        (lambda: MultiDiscrete([2, 3]), [1, 1], "s.nvec[0] = 4"),
        (lambda: MultiDiscrete([2, 3]), [1, 1], "s.start[1] = 1"),
        (lambda: spaces.MultiBinary(2), [1, 1], "s.__init__(3)"),
        (lambda: spaces.Text(2, charset="b"), "b", "s.max_length = 3"),
        (lambda: spaces.Text(2, charset="b"), "b", "s.__init__(2, charset='ab')"),
        (lambda: spaces.Dict(a=Discrete(2)), {"a": 1}, "s['a'] = Discrete(3)"),
        (lambda: {"a": Discrete(2), "b": Discrete(2)}, {"a": 1, "b": 0}, "s['a'] = s.pop('a')"),
        (lambda: spaces.Sequence(Discrete(2)), (1,), "s.stack = True"),
        (lambda: spaces.Sequence(Discrete(2)), (1,), "s.feature_space.n += 1"),
        (lambda: spaces.Graph(Discrete(2), Discrete(2)), GRAPH, "s.edge_space.n += 1"),
        (lambda: spaces.OneOf([Discrete(2), Discrete(2)]), (0, 1), "s.spaces[1].n += 1"),
        (lambda: gs.from_space(tagged("pixels")), PIXELS, "s.metadata.add('state')"),
        (lambda: gs.from_space(tagged("pixels")), PIXELS, "s.meta['is_pixel'] = False"),
        (lambda: gs.Composite(a=gs.Binary(2)), {"a": [1, 0]}, "s['a'] = gs.Categorical(2, (2,))"),
        (lambda: gs.Text(2), "a", "s.max_length = 3"),
    ],
)
def test_a_space_that_changes_in_place_gets_a_new_plan(make, obs, change, nest):
    changing = space = make()
    if nest:
        space, obs = {"x": (changing,)}, {"x": (obs,)}
    before = [preprocess_obs(obs, space) for _ in range(2)][1]
    exec(change, {**globals(), "s": changing})
    after = outcome(lambda: preprocess_obs(obs, space))
    assert_same(after, outcome(lambda: gs.Preprocessor(space)(obs)))
    assert repr(after) != repr(before)


def test_a_plan_is_cached_for_each_set_of_options():
    space = spaces.Dict(a=IMAGE, b=Discrete(2), c=gym.Space())
    assert _cache.plan_for(space, True, None) is _cache.plan_for(space, True, None)
    obs = {"a": IMAGE.high, "b": 0, "c": None}
    assert [preprocess_obs(obs, space, flag)["a"].max() for flag in (True, False)] == [1, 255]
    assert preprocess_obs(obs, space, device="meta")["a"].is_meta


def test_registering_a_converter_invalidates_cached_plans():
    class Dial(gym.Space):
        n = 2

    dial = Dial()
    assert preprocess_obs(1, dial) == 1
    gs.register_converter(Dial, lambda space: gs.Categorical(space.n))
    assert preprocess_obs(1, dial).tolist() == [0, 1]
    dial.n = 3
    assert preprocess_obs(1, dial).tolist() == [0, 1, 0]


def test_the_plan_cache_is_bounded_and_keeps_no_space_alive():
    box, foreign, spec = Box(0, 1), gym.Space(), gs.Categorical(2)
    sequence = spaces.Sequence(foreign)
    preprocess_obs({"a": [0], "b": None, "c": 0}, {"a": box, "b": foreign, "c": spec})
    preprocess_obs(((),), (sequence,))
    preprocess_obs([0], box)
    key = (id(box), True, None)
    assert key in _cache._entries
    references = [weakref.ref(space) for space in (box, foreign, spec, sequence)]
    del box, foreign, spec, sequence
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
    assert key not in _cache._entries
    many = [Discrete(2) for _ in range(_cache.MAX_PLANS + 1)]
    assert all(ones(preprocess_obs(1, space)) == [1] for space in many)
    assert len(_cache._entries) <= _cache.MAX_PLANS


def test_endless_nesting_is_refused():
    loop = {}
    loop["again"] = loop
    with pytest.raises(ValueError, match="32 levels"):
        preprocess_obs({}, loop)
