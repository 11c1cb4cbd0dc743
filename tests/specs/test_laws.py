"""Laws that hold for every class of spec."""

import copy
import pickle

import torch
from hypothesis import assume, example, given
from hypothesis import strategies as st

import gym_specs as gs
from gym_specs import SpecMetadata
from gym_specs.specs._axes import AtLeast
from tests.helpers import assert_same, fields
from tests.strategies import exact_boxes, examples, leaf_specs, nested_spaces, nested_specs, shapes


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@given(nested_specs, shapes)
def test_rand_and_zero_are_members(spec, batch):
    spec.assert_is_in(spec.rand(batch, generator=seeded()))
    spec.assert_is_in(spec.zero(batch))
    assert spec.is_in(spec.rand()) is True


@given(nested_specs, shapes)
def test_project_leaves_members_alone(spec, batch):
    member = spec.rand(batch, generator=seeded())
    assert_same(spec.project(member), member)


@given(leaf_specs, st.sampled_from([3, 1e4, 1e30]), st.sampled_from([torch.float32, torch.float64]))
def test_project_gives_a_member(spec, scale, dtype):
    assume(spec.dtype is not None)
    noise = torch.randn(4, *spec.shape, generator=seeded(), dtype=dtype) * scale
    assert spec.project(noise).dtype == spec.dtype
    spec.assert_is_in(spec.project(noise))


@examples(60)  # Most drawn specs have too many members, so each example takes a dozen draws.
@given(nested_specs)
def test_enumerate_lists_cardinality_members(spec):
    assume(spec.cardinality() <= 2000)
    members = spec.enumerate()
    spec.assert_is_in(members)
    assert spec._check(members) in (AtLeast(), (spec.cardinality(),))
    if isinstance(members, (list, torch.Tensor)):
        assert len(members) == spec.cardinality()
    if isinstance(members, torch.Tensor):
        assert len(set(map(str, members.tolist()))) == len(members)


@given(nested_specs, st.integers(0, 100))
def test_one_seed_gives_one_result(spec, seed):
    state = torch.get_rng_state()
    assert_same(spec.rand((2,), generator=seeded(seed)), spec.rand((2,), generator=seeded(seed)))
    assert torch.equal(state, torch.get_rng_state())


@given(nested_specs)
@example(torch.stack([gs.Bounded(-1, [[0], [0], [1]]), gs.Unbounded((3, 1))]))
def test_operations_keep_metadata_and_members(spec):
    spec = spec.clone()
    spec.metadata.update(["action", "state"])
    spec.meta["unit"] = ["m"]
    twice = spec.unsqueeze(0).expand(2, *spec.shape)
    results = [
        spec.clone(),
        spec.to("cpu"),
        copy.deepcopy(spec),
        pickle.loads(pickle.dumps(spec)),
        spec.unsqueeze(0).squeeze(0),
        spec.reshape(1, *spec.shape).unbind()[0],
        twice.unbind(0)[1],
        torch.stack([spec, spec]).unbind()[0],
    ]
    assert twice.shape == (2, *spec.shape)
    assert twice.is_in(twice.rand())
    for result in results:
        assert result == spec
        assert result.metadata == {SpecMetadata.ACTION, SpecMetadata.STATE}
        assert result.meta == {"unit": ["m"]}
        result.metadata.add("text")
        result.meta["unit"].append("s")
    assert spec.check_metadata("state")
    assert spec.meta == {"unit": ["m"]}


@given(leaf_specs, st.sampled_from([0, -1, slice(None, None, 2), [0, 0], None, (Ellipsis,)]))
def test_indexing_follows_the_values(spec, index):
    assume(spec.dtype not in (None, torch.uint16, torch.uint32, torch.uint64))
    spec = spec if spec._batch else spec.expand(3, *spec.shape)
    value = spec.rand(generator=seeded())[index]
    assert spec[index].shape == value.shape
    spec[index].assert_is_in(value)


@given(nested_specs)
def test_values_convert_to_the_space_and_back(spec):
    member = spec.rand(generator=seeded())
    assert spec.to_numpy(member) in gs.to_space(spec)
    assert_same(spec.encode(spec.to_numpy(member)), member)


@given(nested_spaces | exact_boxes)
def test_round_trip_of_a_space_is_exact(space):
    assert fields(gs.to_space(gs.from_space(space))) == fields(space)


@given(nested_spaces)
def test_samples_of_a_space_and_of_its_spec_fit_each_other(space):
    spec = gs.from_space(space)
    assert spec.to_numpy(spec.rand(generator=seeded())) in space
    assert spec.to_numpy(spec.zero()) in space
    space.seed(0)
    spec.assert_is_in(spec.encode(space.sample()))


@given(nested_spaces)
def test_tags_survive_a_pickled_space(space):
    spec = gs.from_space(space, tags=["action", "text"])
    spec.meta["note"] = 1
    back = gs.from_space(pickle.loads(pickle.dumps(gs.to_space(spec))))
    assert back == spec
    assert repr(back) == repr(spec)
    assert back.meta == {"note": 1}
