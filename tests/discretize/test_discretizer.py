import math
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

import gym_specs as gs
from gym_specs import ActionDiscretizer
from gym_specs.discretize._levels import Grid
from tests.helpers import acting, record_minari

TORQUE = Box(-2, 2, (1,))
NAMES = ["median", "low", "high", "random", "linspace", "mu_law"]


def levels(space, *args, **options):
    return [row.tolist() for row in ActionDiscretizer(space, *args, **options).levels]


class Squares(gs.Sampler):
    """A user's own sampler."""

    def custom_arange(self, n):
        return torch.linspace(0, 1, n) ** 2


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        ("median", [-1.5, -0.5, 0.5, 1.5]),
        ("low", [-2, -1, 0, 1]),
        (gs.SamplingStrategy.HIGH, [-1, 0, 1, 2]),
        ("linspace", [-2, -2 / 3, 2 / 3, 2]),
        ({"type": "mu_law", "params": {"mu": 7}}, [-2, -2 / 7, 2 / 7, 2]),
        (gs.LevelsSampler([2, 0, -1, 1]), [2, 0, -1, 1]),
        (gs.QuantileSampler(np.linspace(0, 2, 801)), [0.25, 0.75, 1.25, 1.75]),
        (lambda n: np.arange(n) / 8, [-2, -1.5, -1, -0.5]),
        (Squares(), [-2, -14 / 9, -2 / 9, 2]),
        (f"{__name__}:Squares", [-2, -14 / 9, -2 / 9, 2]),
    ],
)
def test_levels_of_each_sampler(sampler, expected):
    assert levels(TORQUE, 4, sampler=sampler) == [pytest.approx(expected, abs=1e-6)]


def test_a_sampler_can_be_named():
    gs.register_sampler("squares", Squares)
    assert levels(Box(0, 4, (1,)), 3, sampler="squares") == [[0, 1, 4]]
    with pytest.raises(ValueError, match="built in"):
        gs.register_sampler("median", Squares)


@pytest.mark.parametrize("sampler", NAMES)
@pytest.mark.parametrize("n", [1, 49, 98, 103])
def test_the_number_of_levels_is_exact(sampler, n):
    assert len(set(levels(TORQUE, np.int64(n), sampler=sampler)[0])) == n


def test_levels_are_exact_where_it_matters():
    assert levels(Box(-1, 0.2, (1,)), 7, sampler="high")[0][-1] == float(np.float32(0.2))
    assert levels(Box(-1, 1, (1,)), 3)[0][1] == 0
    assert levels(Box(-1, 2, (1,), np.float64), 4, sampler="linspace")[0][1] == 0
    wide = Box(-40000, 40000, (1,), np.float16)
    assert levels(wide, 4) == [np.float16([-30000, -10000, 10000, 30000]).tolist()]


@pytest.mark.parametrize("sampler", ["median", "low", "high", "random", "linspace"])
def test_integer_boxes(sampler):
    assert levels(Box(-1, 1, (1,), np.int8), 3, sampler=sampler) == [[-1, 0, 1]]
    assert levels(Box(0, 3, (1,), np.uint8), 4, sampler=sampler) == [[0, 1, 2, 3]]
    assert levels(Box(0, 3, (1,), int), sampler=sampler) == [[0, 1, 2, 3]]
    with pytest.raises(ValueError, match="only 4 integers"):
        levels(Box(0, 3, (1,), int), 5, sampler=sampler)


def test_integer_middles_are_symmetric():
    assert levels(Box(-5, 5, (1,), int), 3) == [[-4, 0, 4]]


def test_shapes():
    assert ActionDiscretizer(Box(0, 1, (2, 2)), 2).space == spaces.Discrete(16)
    assert ActionDiscretizer(Box(0, 1, (2, 2)), 2).decode(1).tolist() == [[0.25] * 2, [0.25, 0.75]]
    scalar = ActionDiscretizer(Box(0, 1, ()), 2)
    assert (scalar.decode(1).shape, scalar.decode([0, 1]).tolist()) == ((), [0.25, 0.75])
    per_dimension = ActionDiscretizer(Box(0, 1, (2,)), torch.tensor([2, 3]), True)
    assert per_dimension.space == spaces.MultiDiscrete([2, 3])


@given(
    st.sampled_from(NAMES),
    st.sampled_from([(), (1,), (3,), (2, 2)]),
    st.sampled_from(["float16", "float32", "float64", "int16", "uint16"]),
    st.sampled_from([(), (5,), (2, 3), (0,)]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.integers(1, 5),
)
def test_encode_undoes_decode(sampler, shape, dtype, batch, flags, n):
    multidiscrete, categorical, as_tensor = flags
    box = Box(3, 700, shape, dtype)
    discretizer = ActionDiscretizer(box, n, multidiscrete, sampler=sampler, categorical=categorical)
    discretizer.seed(0)
    index = discretizer.spec.rand(batch, generator=torch.Generator().manual_seed(n))
    index = index if as_tensor else discretizer.spec.to_numpy(index)
    action = discretizer.decode(index)
    assert isinstance(action, torch.Tensor if as_tensor else np.ndarray)
    assert action.shape == batch + shape
    assert str(action.dtype).endswith(dtype)
    assert gs.from_space(box).is_in(action)
    assert discretizer.encode(action).tolist() == index.tolist()


def test_encode_finds_the_nearest_level():
    discretizer = ActionDiscretizer(TORQUE, sampler=gs.LevelsSampler([1, -2, 0]))
    assert discretizer.encode([[-1.1], [0.4], [0.6], [2]]).tolist() == [1, 2, 0, 0]
    with pytest.raises(ValueError, match="finite action, got nan"):
        discretizer.encode([math.nan])


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (TORQUE, {"num_intervals": 0}, "at least 1"),
        (TORQUE, {"num_intervals": True}, "got True"),
        (TORQUE, {"num_intervals": 2.5}, "got 2.5"),
        (TORQUE, {"num_intervals": [2, 3]}, "each of the 1"),
        (TORQUE, {"num_intervals": 10**12}, "fewer intervals"),
        (TORQUE, {"num_intervals": 3, "bins": 3}, "not both"),
        (TORQUE, {"sampler": "middle"}, "Unknown sampler.*median"),
        (TORQUE, {"sampler": lambda n: [0.5]}, "11 points"),
        (TORQUE, {"sampler": lambda n: [math.nan] * n}, "got nan"),
        (TORQUE, {"sampler": lambda n: np.arange(n)}, r"in \[0, 1\], got 2"),
        (TORQUE, {"sampler": gs.LevelsSampler([0, 3])}, "from -2.0 to 2.0"),
        (TORQUE, {"sampler": gs.CodebookSampler([[0], [3]])}, "got 3"),
        (TORQUE, {"sampler": gs.LevelsSampler([0, 1]), "num_intervals": 3}, "fix the intervals"),
        (TORQUE, {"sampler": gs.QuantileSampler(np.zeros((9, 2)))}, "got the shape"),
        (TORQUE, {"out_action_key": "x"}, "inside a Dict"),
        (Box(0, np.inf, (1,)), {}, "no finite bounds"),
        (spaces.Dict(a=Box(0, np.inf, (1,))), {}, "At 'a'"),
        (Box(-1, 1, (19,)), {}, "61159090448414546291.*multidiscrete=True.*KMeansSampler"),
        (Box(-1, 1, (5000,)), {}, r"about 10\*\*5207"),
    ],
)
def test_bad_options_are_refused(space, options, message):
    with pytest.raises(ValueError, match=message):
        ActionDiscretizer(space, **options)


def test_a_discrete_space_is_refused():
    with pytest.raises(TypeError, match="no Box"):
        ActionDiscretizer(spaces.Discrete(3))


def test_a_huge_flat_space_warns_and_builds_no_table():
    tracemalloc.start()
    with pytest.warns(UserWarning, match="multidiscrete=True.*KMeansSampler") as caught:
        discretizer = ActionDiscretizer(Box(-1, 1, (17,)), sampler="high")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(caught), caught[0].filename) == (1, __file__)
    assert peak < 10**6
    assert discretizer.decode(11**17 - 1).tolist() == [1] * 17
    assert discretizer.encode(np.ones(17)) == 11**17 - 1


def test_levels_that_collapse_warn():
    with pytest.warns(UserWarning, match="collapse in float16"):
        ActionDiscretizer(Box(1000, 1001, (1,), np.float16), 9)


def test_random_draws_differ_by_row_and_fill_the_interval():
    for index in (np.ones(500, int), torch.ones(500, dtype=int)):
        actions = ActionDiscretizer(TORQUE, 4, sampler="random").decode(index)
        assert len(set(actions.ravel().tolist())) > 490
        assert -1 <= actions.min() < -0.9 < -0.1 < actions.max() < 0


def test_codebooks_are_one_discrete_even_without_bounds():
    controls = [[0, 0], [5, -9], [1, 1]]
    box = Box(-np.inf, np.inf, (2,))
    discretizer = ActionDiscretizer(box, None, True, sampler=gs.CodebookSampler(controls))
    assert discretizer.space == spaces.Discrete(3)
    assert discretizer.decode(torch.arange(3)).tolist() == controls
    assert discretizer.encode([[4, -7], [0.6, 0.6]]).tolist() == [1, 2]


def test_kmeans_finds_clusters_in_many_dimensions():
    rng = np.random.default_rng(0)
    centres = np.sort(rng.uniform(-0.3, 0.3, (3, 17)), axis=0)
    actions = centres.repeat(200, 0) + rng.normal(0, 0.005, (600, 17))
    discretizer = ActionDiscretizer(Box(-0.4, 0.4, (17,)), 3, sampler=gs.KMeansSampler(actions))
    np.testing.assert_allclose(discretizer.decode([0, 1, 2]), centres, atol=0.002)


def test_kmeans_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.cluster", None)
    with pytest.raises(ImportError, match=r"gym-specs\[kmeans\]"):
        ActionDiscretizer(TORQUE, 2, sampler=gs.KMeansSampler(np.zeros(5)))


def test_samplers_read_each_box_from_a_minari_dataset():
    space = spaces.Dict(a=Box(0, 1, (1,)), b=spaces.Tuple([Box(10, 20, (1,)), spaces.Discrete(2)]))
    dataset = record_minari(acting(space))
    actions = [episode.actions for episode in dataset.iterate_episodes()]
    a, b = (
        np.concatenate(parts) for parts in zip(*((x["a"], x["b"][0]) for x in actions), strict=True)
    )
    medians = np.ravel(levels(space, 1, sampler=gs.QuantileSampler(dataset)))
    means = np.ravel(levels(space, 1, sampler=gs.KMeansSampler(dataset)))
    assert medians == pytest.approx([np.median(a), np.median(b)])
    assert means == pytest.approx([a.mean(), b.mean()])


def test_nested_actions_and_keys():
    space = spaces.Dict(arm=spaces.Dict(x=TORQUE, y=TORQUE), on=spaces.Discrete(2))
    assert ActionDiscretizer(space, 2).decode({"on": 1, "arm": {"x": 0, "y": 1}})["arm"] == {
        "x": -1,
        "y": 1,
    }
    picked = ActionDiscretizer(space, 2, action_key="arm/y", out_action_key="which")
    picked = pickle.loads(pickle.dumps(picked))
    assert picked.space["arm"] == spaces.Dict(x=TORQUE, which=spaces.Discrete(2))
    index = {"arm": {"x": 0.3, "which": 1}, "on": 0}
    assert picked.decode(index) == {"arm": {"x": 0.3, "y": 1}, "on": 0}
    assert picked.encode(picked.decode(index)) == index
    assert "num_intervals=[2]" in repr(picked)
    assert "action_key='arm/y', out_action_key='which'" in repr(picked)
    with pytest.raises(ValueError, match="a new key"):
        ActionDiscretizer(space, action_key="arm/y", out_action_key="x")


@pytest.mark.parametrize("options", [{}, {"multidiscrete": True}, {"categorical": False}])
def test_tensors_stay_on_their_device(options, device):
    discretizer = ActionDiscretizer(Box(-1, 1, (2,)), 3, **options)
    action = discretizer.decode(discretizer.spec.rand((4,)).to(device))
    assert action.device.type == discretizer.encode(action).device.type == device


@pytest.mark.parametrize("options", [{}, {"multidiscrete": True}, {"categorical": False}])
def test_decode_exports_with_its_check(options):
    discretizer = ActionDiscretizer(Box(-1, 1, (2,)), 3, **options)
    example, index = discretizer.spec.rand((2,)), discretizer.spec.rand((7,))
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(discretizer, (example,), dynamic_shapes=shapes).module()
    assert torch.equal(program(index), discretizer.decode(index))
    with pytest.raises(RuntimeError, match="Expected"):
        program(torch.full_like(index, -1))


def test_plot_draws_levels_over_a_histogram():
    discretizer = ActionDiscretizer(spaces.Dict({"$a_": Box(0, 1, (2,))}), [2, 3])
    figure = discretizer.plot({"$a_": np.random.default_rng(0).random((50, 2))})
    figure.canvas.draw()
    assert [len(panel.collections[0].get_segments()) for panel in figure.axes] == [2, 3]
    assert sum(bar.get_height() for bar in figure.axes[0].patches) == 50


@pytest.mark.parametrize(
    ("sampler", "name"),
    [(gs.MuLawSampler(10), "MuLawSampler"), ({"type": "mu_law"}, "mu_law"), (2, "high")],
)
def test_repr_names_the_given_sampler(sampler, name):
    assert f"sampler={name!r}" in repr(ActionDiscretizer(TORQUE, 3, sampler=sampler))


def test_out_action_key_as_the_text_of_a_path():
    space = spaces.Dict(arm=spaces.Dict(joint=TORQUE))
    discretizer = ActionDiscretizer(space, action_key="arm/joint", out_action_key="arm/index")
    assert discretizer.spec.paths() == [("arm", "index")]


def test_the_index_of_a_batched_composite_has_no_batch_axes():
    spec = gs.Composite(a=gs.Bounded(0, 1, (4, 2)), shape=(4,))
    assert ActionDiscretizer(spec, 3).spec == gs.Composite(a=gs.Categorical(3**8))


@pytest.mark.parametrize("given", [3, {"a": [1]}, "abc"])
def test_levels_that_are_not_a_list_are_refused(given):
    with pytest.raises((TypeError, ValueError), match="list of levels|real numbers"):
        gs.LevelsSampler(given)


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_repeated_quantiles_warn_and_suggest_kmeans(jitter):
    rng = np.random.default_rng(0)
    actions = np.concatenate([rng.normal(0, jitter, 700), rng.uniform(-2, 2, 300)])
    with pytest.warns(UserWarning, match=r"dimensions \[0\] repeat.*KMeansSampler") as caught:
        ActionDiscretizer(TORQUE, sampler=gs.QuantileSampler(actions))
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_distinct_quantiles_do_not_warn():
    actions = np.random.default_rng(0).laplace(0, 0.1, 5000)
    assert len(set(levels(TORQUE, sampler=gs.QuantileSampler(actions))[0])) == 11


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (2**11, {"sampler": gs.LevelsSampler(np.linspace(0, 1, 2049))}, "more than 4194304"),
        (1, {"sampler": gs.LevelsSampler(np.zeros(2**22 + 1, bool))}, "more than 4194304"),
        (100_000, {}, "does not fit int64"),
        (100_000, {"sampler": "linspace"}, "does not fit int64"),
        (100_000, {"sampler": gs.LevelsSampler([0, 1])}, "does not fit int64"),
        (100_000, {"sampler": gs.QuantileSampler(np.zeros((1, 100_000)))}, "does not fit int64"),
    ],
)
def test_limits_are_checked_before_any_level_is_placed(size, options, message, monkeypatch):
    monkeypatch.setattr(Grid, "__init__", lambda *_: pytest.fail("Levels were placed."))
    with pytest.raises(ValueError, match=message):
        ActionDiscretizer(Box(-1, 1, (size,)), **options)


def test_plot_of_actions_that_are_constant_up_to_rounding():
    discretizer = ActionDiscretizer(Box(0, 1, (1,), float), 2)
    figure = discretizer.plot([0.3, 0.1 + 0.2])
    assert sum(bar.get_height() for bar in figure.axes[0].patches) == 2
