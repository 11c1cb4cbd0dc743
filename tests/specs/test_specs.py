import math
import pickle
import warnings

import numpy as np
import pytest
import torch

import gym_specs as gs
from gym_specs import (
    Binary,
    Bounded,
    Categorical,
    Choice,
    Composite,
    MultiCategorical,
    MultiOneHot,
    NonTensor,
    OneHot,
    SpecMetadata,
    Unbounded,
)


def robot():
    return Composite(arm={"joints": Bounded(-1, 1, (2,)), "grip": Categorical(2)}, on=Binary(1))


@pytest.mark.parametrize("ends", [(0, math.inf), (-math.inf, 0), ([-1, -math.inf], [1, math.inf])])
def test_infinite_bounds_draw_finite_values(ends):
    values = Bounded(*ends).rand((500,))
    assert values.isfinite().all()
    assert values.std() > 0.3
    assert Bounded(*ends).is_in(values)


@pytest.mark.parametrize("name", ["float16", "float32", "float64", "int8", "int64"])
def test_samples_cover_the_whole_range_of_a_dtype(name):
    dtype = getattr(torch, name)
    top = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max
    shares = Bounded(-top, top, dtype=dtype).rand((2000,)).double() / top
    assert torch.histc(shares, 4, -1, 1).min() > 400


def test_zero_is_the_nearest_member():
    assert Bounded(1, 2, (3,)).zero().tolist() == [1, 1, 1]
    assert Categorical(3, start=-7).zero() == -5
    assert OneHot(3, mask=[False, True, True]).zero().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bounded(2, 1), "low must not exceed high"),
        (lambda: Bounded(math.nan, 1), "got nan"),
        (lambda: Bounded(0, 1e6).to(torch.float16), "fit float16"),
        (lambda: Bounded(0.5, 3, dtype=torch.int64), "whole numbers"),
        (lambda: Bounded([0, 0], 1, (3,)), "must broadcast"),
        (lambda: Bounded(0, 1).project(math.nan), "NaN"),
        (lambda: OneHot(2).project([0, math.nan]), "NaN"),
        (lambda: Categorical(3).project(math.nan), "NaN"),
        (lambda: Categorical(3).encode(7), "from 0 to 2, got 7"),
        (lambda: Categorical(3).encode(1.9), "got 1.9"),
        (lambda: Categorical(300, dtype=torch.int8), "fit int8"),
        (lambda: Categorical(0), "at least 1"),
        (lambda: Categorical(2, mask=[False, False]), "allows nothing"),
        (lambda: Unbounded((1,), dtype=torch.uint8).encode([-1]), "fit uint8"),
        (lambda: OneHot(3).to_numpy(torch.zeros(3)), "exactly one"),
        (lambda: OneHot(3).expand(2, 4), "event axes"),
        (lambda: OneHot(3).unsqueeze(-1), "event axes"),
        (lambda: Bounded(0, 1, (2,)).expand(3), "Cannot expand"),
        (lambda: Composite(a=Bounded(0, 1, (2,)), shape=(3,)), "At 'a'"),
        (lambda: Choice([]), "one or more"),
        (lambda: Bounded(0, 1).enumerate(), "infinitely many"),
        (lambda: Binary(21).enumerate(), "Cannot enumerate"),
        (lambda: OneHot(10**5).enumerate(), "Cannot enumerate"),
        (lambda: Binary(shape=(10**6, 10**6)).enumerate(), "too many"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "joints", [torch.zeros(3), torch.tensor([0, math.nan]), "ab", None, [0, 2]]
)
def test_non_members_give_false_and_name_their_path(joints):
    value = robot().zero()
    value["arm"]["joints"] = joints
    assert robot().is_in(value) is False
    with pytest.raises((ValueError, TypeError), match="At 'arm/joints': Expected"):
        robot().assert_is_in(value)


def test_keys_and_batch_axes_must_agree():
    value = robot().zero()
    assert robot().is_in({"arm": value["arm"]}) is False
    assert robot().is_in({**value, "extra": 1}) is False
    assert robot().is_in({**value, "on": torch.zeros(4, 1)}) is False


def test_cardinality_and_shapes():
    assert Binary(3).cardinality() == 8
    assert Bounded(0, 4, dtype=torch.int64).cardinality() == 5
    assert Unbounded((2,), dtype=torch.uint64).cardinality() == 2**128
    assert Choice([Categorical(3), Categorical(3, start=2)]).cardinality() == 5
    assert MultiCategorical([3]).rand().shape == (1,)
    assert MultiCategorical([[2, 3]]).expand(1, 1, 2).squeeze().shape == (1, 2)
    assert gs.Text(2, charset="ba").enumerate() == ["a", "b", "aa", "ab", "ba", "bb"]


def test_masks_restrict_every_operation():
    spec = MultiCategorical([2, 4], mask=[0, 1, 1, 0, 0, 1], start=[0, 10])
    assert (
        spec.rand((200,)).unique(dim=0).tolist() == spec.enumerate().tolist() == [[1, 10], [1, 13]]
    )
    assert spec.project([0, 12]).tolist() == [1, 13]
    assert not spec.is_in([1, 11])
    assert spec.to_one_hot_spec().cardinality() == 2
    spec.update_mask(None)
    assert spec.is_in([1, 11])


def test_one_hot_and_categorical_forms_are_inverse():
    spec = MultiOneHot([2, 3], metadata="action")
    index = spec.to_categorical_spec()
    assert index == MultiCategorical([2, 3])
    assert index.check_metadata("action")
    assert index.to_one_hot_spec() == spec
    assert index.to_one_hot([1, 2]).int().tolist() == [0, 1, 0, 0, 1]
    assert spec.to_categorical([0, 1, 0, 0, 1]).tolist() == [1, 2]
    assert spec.project([0.1, 0.9, -1, 5, 3]).int().tolist() == [0, 1, 0, 1, 0]


def test_equality_is_exact_and_ignores_metadata():
    assert Bounded(0, 1, metadata="state") == Bounded(0, 1)
    assert Bounded(0, 1) != Bounded(0, 1 + 1e-6)
    assert Bounded(0, 1) != Bounded(0, 1, dtype=torch.float64)
    assert Composite(a=Binary(1), b=Binary(1)) != Composite(b=Binary(1), a=Binary(1))


def test_bounds_cannot_be_changed_from_outside():
    low = np.array([0, 1], np.float32)
    spec = Bounded(low, 2)
    low[0] = spec.low[1] = -5
    assert spec.low.tolist() == [0, 1]


def test_scalar_bounds_take_no_memory_per_element():
    huge = Bounded(-1, 1).expand(10**6, 10**6).unsqueeze(0).reshape(10**3, -1)[1:]
    assert len(pickle.dumps(huge)) < len(pickle.dumps(Bounded(-1, 1))) + 50
    assert len(pickle.dumps(Bounded([0, 1], 2).expand(10**9, 2))) < 1000


def test_composite_is_a_mapping_of_paths():
    spec = robot()
    spec["leg", "knee"] = Unbounded()
    del spec["arm/grip"]
    assert ("leg", "knee") in spec
    assert "arm/grip" not in spec
    assert list(spec.keys()) == ["arm", "on", "leg"]
    assert list(spec.keys(True, True)) == [("arm", "joints"), "on", ("leg", "knee")]
    assert list(spec.values(leaves_only=True)) == [Binary(1)]
    assert robot().select("on", ("arm", "grip")).paths() == [("arm", "grip"), ("on",)]
    assert robot().select("arm") == robot().exclude("on")
    assert robot().update({"arm": {"x": Binary(1)}}).paths()[:3] == [
        *robot().paths()[:2],
        ("arm", "x"),
    ]
    with pytest.raises(KeyError, match="arm/joints"):
        spec["nose"]


def test_a_key_with_a_slash_takes_precedence_over_a_path():
    spec = Composite({"a": {"b": Binary(1)}, "a/b": Binary(2)})
    assert (spec["a/b"], spec["a", "b"]) == (Binary(2), Binary(1))


def test_a_failed_update_changes_nothing():
    spec = robot()
    with pytest.raises(TypeError, match="At 'bad'"):
        spec.update({"fine": Binary(1), "bad": 3})
    assert spec == robot()


def test_endless_nesting_is_refused():
    loop, spec = {}, robot()
    loop["again"] = loop
    for call in (Composite, gs.from_data, gs.from_space):
        with pytest.raises(ValueError, match="32 levels"):
            call(loop)
    with pytest.raises(ValueError, match="hold itself"):
        spec["arm", "self"] = spec
    assert spec == robot()


def test_tags_exclude_each_other():
    spec = Unbounded((4, 8, 8), metadata=["pixels", "action"])
    spec.metadata.add(SpecMetadata.STATE)
    assert spec.metadata == {SpecMetadata.STATE, SpecMetadata.ACTION}
    assert Composite(a=spec, b=Binary(1)).paths("state") == [("a",)]
    for bad in (0, "image", None):
        with pytest.raises((TypeError, ValueError), match="is no tag"):
            spec.metadata.add(bad)


@pytest.mark.parametrize("kind", [str, bytes, int, float, bool, list, dict])
def test_non_tensor_has_an_example_of_its_type(kind):
    assert NonTensor(data_type=kind).zero() == kind()
    assert NonTensor(data_type=kind).rand((2, 1)) == [[kind()], [kind()]]
    assert not NonTensor(data_type=kind).is_in(None)


def test_non_tensor_gives_copies():
    spec = NonTensor({"seen": []})
    spec.zero()["seen"].append(1)
    assert spec.rand() == {"seen": []}


def test_a_choice_of_ranges_never_samples_between_them():
    spec = Choice(torch.stack([Bounded(0, 1), Bounded(5, 10)]))
    values = spec.rand((1000,))
    assert 400 < (values <= 1).sum() == 1000 - (values >= 5).sum() < 600
    assert not spec.is_in(3.0)
    assert spec.project([2.0, 4.0, 7.0]).tolist() == [1, 5, 7]


def test_choice_of_objects():
    spec = Choice(torch.stack([NonTensor("a"), NonTensor("b")]))
    assert spec == Choice(["a", "b"])
    assert set(spec.rand((50,))) == {"a", "b"}
    assert (spec.is_in("c"), spec.project("c"), spec.enumerate()) == (False, "a", ["a", "b"])


def test_stacks_of_different_specs():
    dense = torch.stack([Bounded(0, 1, (3,)), Bounded(5, 6, (3,))], dim=1)
    assert dense.zero((4,)).tolist() == [[[0, 5]] * 3] * 4
    assert dense[:, 1] == Bounded(5, 6, (3,))
    assert dense.reshape(6).zero().tolist() == [0, 5] * 3
    ragged = torch.stack([Composite(x=Unbounded((2,))), Composite(x=Unbounded((3,)), y=Binary(1))])
    assert isinstance(ragged, gs.StackedComposite)
    assert (ragged.keys(), ragged["x"].shape) == (["x"], (2, -1))
    assert [part["x"].shape for part in ragged.rand()] == [(2,), (3,)]


@pytest.mark.parametrize(
    "spec",
    [
        robot(),
        Bounded([0, 1], 2),
        Categorical(3, mask=[True, False, True]),
        MultiCategorical([2, 3]),
        MultiOneHot([2, 3]),
        Choice([Bounded(0, 1), Bounded(5, 6)]),
        torch.stack([Bounded(0, 1), Bounded(5, 6)]),
    ],
)
def test_values_are_made_on_the_device(spec, device):
    moved = Composite(x=spec).to(device)
    for value in (moved.rand((2,)), moved.zero(), moved.project(moved.rand())):
        assert moved.is_in(value)
        assert {gs.from_data(value)[path].device.type for path in moved.paths()} == {device}


def test_domain_follows_the_dtype():
    assert isinstance(Unbounded(dtype=torch.int32), gs.UnboundedDiscrete)
    assert not isinstance(Unbounded(dtype=torch.int32), gs.UnboundedContinuous)
    assert gs.UnboundedDiscrete() == Unbounded(dtype=torch.int64)
    assert gs.BoundedDiscrete(0, 3).domain == "discrete"
    assert isinstance(gs.BoundedDiscrete(0, 3, (), None, torch.float16), gs.BoundedContinuous)
    assert not isinstance(Categorical(2), gs.BoundedDiscrete)


@pytest.mark.parametrize(
    ("old", "new", "args"),
    [
        ("OneHotDiscreteTensorSpec", "OneHot", (3,)),
        ("MultiOneHotDiscreteTensorSpec", "MultiOneHot", ([2, 3],)),
        ("DiscreteTensorSpec", "Categorical", (3,)),
        ("MultiDiscreteTensorSpec", "MultiCategorical", ([2, 3],)),
        ("BinaryDiscreteTensorSpec", "Binary", (3,)),
        ("BoundedTensorSpec", "Bounded", (0, 1)),
        ("UnboundedContinuousTensorSpec", "UnboundedContinuous", ()),
        ("UnboundedDiscreteTensorSpec", "UnboundedDiscrete", ()),
        ("CompositeSpec", "Composite", ()),
        ("NonTensorSpec", "NonTensor", ()),
        ("LazyStackedTensorSpec", "Stacked", (Binary(1), Binary(2))),
        ("LazyStackedCompositeSpec", "StackedComposite", (robot(), Composite())),
    ],
)
def test_long_names_warn_at_the_callers_line(old, new, args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        by_old, by_new = getattr(gs, old)(*args), getattr(gs, new)(*args)
    (warning,) = caught
    assert str(warning.message) == f"The {old} has been deprecated. Please use {new} instead."
    assert (warning.category, warning.filename) == (DeprecationWarning, __file__)
    assert isinstance(by_old, getattr(gs, new))
    assert isinstance(by_new, getattr(gs, old))


def test_long_unbounded_names_follow_the_dtype():
    with pytest.warns(DeprecationWarning, match="deprecated"):
        spec = gs.UnboundedContinuousTensorSpec(dtype=torch.int32)
    assert isinstance(spec, gs.UnboundedDiscreteTensorSpec)
    assert not isinstance(spec, gs.UnboundedContinuousTensorSpec)


@pytest.mark.parametrize(
    ("choices", "value", "nearest"),
    [
        ([1, 2, 3], 2.9, 3),
        (np.array([1, 2, 3]), 2.9, 3),
        (["a", 0.1, 0.9], 0.8, 0.9),
        ([(0, 1), (1, 0)], (5, 1), (1, 0)),
        ([(0, 1), (1, 0)], [(5, 1), (0, 3)], [(1, 0), (0, 1)]),
        ([Composite(a=Bounded(0, 1)), Composite(a=Bounded(5, 10))], {"a": 11.0}, {"a": 10}),
        (["a", "b"], "c", "a"),
        ([1, [2, 3]], [[[2, 3]], [1]], [[[2, 3]], [1]]),
        (["a", "b"], [["a"], ["c"]], [["a"], ["a"]]),
    ],
)
def test_a_choice_projects_to_the_nearest(choices, value, nearest):
    assert Choice(choices).project(value) == nearest


@pytest.mark.parametrize("batch", [[[2, 3]], []])
def test_a_batch_is_not_taken_for_one_choice(batch):
    assert not Choice([1, [2, 3]]).is_in([1, batch])


def test_a_choice_of_numbers_has_a_zero_and_refuses_nan():
    assert Choice([5, -1, 3]).zero() == -1
    assert Choice([Categorical(2), Binary(2)]).to("meta").zero().is_meta
    with pytest.raises(ValueError, match="NaN"):
        Choice([1, 2]).project(math.nan)


def test_many_choices_are_counted_and_named():
    assert Choice(torch.arange(3000) // 2).cardinality() == 1500
    assert Choice([*range(5000), 7, 7.0, Categorical(2)]).cardinality() == 5000
    with pytest.raises(ValueError, match="one of 0, 1, .* 7 and 4 more, got 12"):
        Choice(list(range(12))).assert_is_in(12)


def test_a_masked_spec_projects_from_the_unrounded_value():
    spec = Categorical(3, mask=[1, 0, 1], start=5)
    assert spec.project([6.4, 5.6, math.inf, -math.inf]).tolist() == [7, 5, 7, 5]


def test_shapes_may_be_given_as_numpy_values():
    spec = Bounded(-1, 1, (3,))
    assert spec.rand(np.int64(2)).shape == (2, 3)
    assert spec.zero(np.array([2, 4])).shape == (2, 4, 3)


def test_an_error_shows_the_bounds_that_failed():
    with pytest.raises(ValueError, match=r"from 0 to 11, got 12 at index \[10\]"):
        Bounded(0, np.arange(1, 21), dtype=int).assert_is_in(12 * np.eye(20, dtype=int)[10])
    with pytest.raises(ValueError, match=r"got 1.9.*n=3"):
        Categorical(3).assert_is_in(1.9)


def test_update_reads_the_text_of_a_path_and_select_keeps_tuples_whole():
    spec = Composite(a={"b": Bounded(0, 1)}, c=(Binary(1), Binary(2)))
    assert spec.update({"a/b": Categorical(2)})["a"] == Composite(b=Categorical(2))
    assert list(spec) == ["a", "c"]
    with pytest.raises(TypeError, match="'c' is a Tuple"):
        spec.select(("c", 0))


def test_paths_and_items_of_a_stack_of_composites():
    specs = [Composite(a=Bounded(0, n, metadata="state"), b=Binary(1)) for n in (1, 2)]
    stack = torch.stack(specs)
    assert (stack.paths(), stack.paths("state")) == ([("a",), ("b",)], [("a",)])
    assert stack.values() == [stack["a"], Binary(shape=(2, 1))]


@pytest.mark.parametrize(
    "choice", [Composite(a=gs.Text(3)), Composite(b={"a": gs.Text(3)}), gs.Tuple([gs.Text(3)])]
)
def test_an_empty_batch_in_a_container_is_not_taken_for_one_value(choice):
    assert Choice([choice, "x"]).is_in(["x", choice.zero()])
    assert not Choice([choice, "x"]).is_in(["x", choice.zero((0,))])
    assert not gs.Sequence(choice).is_in((choice.zero((0,)),))
    assert not gs.OneOf([choice]).is_in((0, choice.zero((0,))))


def test_batches_of_lists_agree_with_the_other_leaves():
    spec = Composite(a=Choice([1, [2, 3]]), b=Bounded(0, 1))
    assert spec.is_in({"a": [2, 3], "b": 0})
    assert spec.is_in({"a": [[2, 3], 1], "b": [0, 0]})
    assert spec.is_in({"a": [], "b": np.zeros((0, 4))})
    assert not spec.is_in({"a": [], "b": 0})
    assert not spec.is_in({"a": [[2, 3], 1], "b": [0, 0, 0]})
    assert not Choice([spec.select("a"), "x"]).is_in(["x", {"a": [[2, 3]]}])


def test_a_mask_in_gymnasiums_form():
    mask = (np.int8([1, 0, 1]), np.int8([0, 1]))
    spec = MultiCategorical([3, 2])
    spec.update_mask(mask)
    assert spec.enumerate().tolist() == [[0, 1], [2, 1]]
    assert MultiOneHot([3, 2], mask=mask) == spec.to_one_hot_spec()
    assert MultiCategorical([2, 2], mask=([0, 1], [1, 0])).enumerate().tolist() == [[1, 0]]
    grid = MultiCategorical([[2], [3]], mask=(([0, 1],), ([0, 0, 1],)))
    assert grid.enumerate().tolist() == [[[1], [2]]]
    batched = MultiCategorical([3, 2], (2, 2), mask=([[1, 0, 0], [0, 0, 1]], [0, 1]))
    assert batched.rand().tolist() == [[0, 1], [2, 1]]
    for bad, message in [
        (mask[::-1], "At '0'.*needs 3 flags"),
        ((mask[0], [1]), "At '1'.*needs 2 flags"),
        ((mask[0], [0, 0]), "allows nothing"),
    ]:
        with pytest.raises(ValueError, match=message):
            spec.update_mask(bad)
    assert spec.cardinality() == 2


def test_a_one_hot_encodes_a_batch_of_indices():
    assert torch.equal(OneHot(3).encode([0, 1, 2, 1]), torch.eye(3, dtype=bool)[[0, 1, 2, 1]])
    assert MultiOneHot([2, 3]).encode([[1, 2]]).int().tolist() == [[0, 1, 0, 0, 1]]
    assert OneHot(3).encode([0, 1, 0]).tolist() == [False, True, False]
    for bad, message in [
        ([0, 1, 2], "to_one_hot"),
        ([1, 1, 0], "exactly one"),
        ([0, 3], "from 0 to 2, got 3"),
        ([0.0, 1.0, 0.0, 0.0], r"shape \(3,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            OneHot(3).encode(bad)


@pytest.mark.parametrize(
    "key",
    [
        np.s_[0, :, [0, 1]],
        np.s_[[0, 1], :, -1],
        np.s_[torch.tensor(1), ..., torch.tensor([[0], [4]])],
        np.s_[0, None, [2, 1]],
        np.s_[[0, 1], :, [1, 2]],
        np.s_[:, [0, 1], ..., [1, 2], :],
        np.s_[1, :, torch.eye(4, 5, dtype=bool)],
        np.s_[0, 1, 2, 3],
    ],
)
def test_indexing_has_torchs_axis_order(key):
    low = torch.arange(120.0).reshape(2, 3, 4, 5)
    assert torch.equal(Bounded(low, low + 1)[key].low, low[key])


@pytest.mark.parametrize("key", [np.s_[0, 0], np.s_[..., 0], np.s_[..., ...], 2])
def test_an_index_past_the_batch_axes_is_refused(key):
    with pytest.raises(IndexError):
        OneHot(3, (2, 3))[key]
