"""The two scalers for tables, beside NumPy."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

import gym_specs as gs
from gym_specs import NullableObservationScaler as Nullable
from gym_specs import SymlogObservationScaler as Symlog
from gym_specs import sb3
from tests.helpers import SpaceEnv
from tests.tables import TAGS, Gappy, table, table_space


def symlog(x):
    return np.sign(x) * np.log(1 + abs(x))


def data(has_gaps):
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 4, (300, 2, 3)) * rng.choice([-1, 1], (300, 2, 3))
    return np.where(rng.random(values.shape) < 0.3 * has_gaps, np.nan, values)


# How to make it, what it takes the moments of, and whether it takes NaN.
KINDS = pytest.mark.parametrize(
    ("make", "measure", "has_gaps"),
    [
        (Symlog, symlog, False),
        (Nullable, np.asarray, True),
        (lambda **options: Nullable(symlog=True, **options), symlog, True),
    ],
    ids=["symlog", "nullable", "both"],
)


@KINDS
@pytest.mark.parametrize("shared", [(), (0,)])
def test_it_learns_merges_and_inverts(make, measure, has_gaps, shared):
    x, axes = data(has_gaps), (0, *(axis + 1 for axis in shared))
    expected = (measure(x) - np.nanmean(measure(x), axes)) / np.nanstd(measure(x), axes)
    first, second = (make(eps=0, shared_axes=shared) for _ in range(2))
    scaler = first.partial_fit(x[:1]).partial_fit(x[1:90]).merge(second.fit(x[90:]))
    for scaled in (scaler.transform_numpy(x), scaler(torch.tensor(x)).numpy()):
        assert scaled.dtype == np.float32
        np.testing.assert_allclose(scaled, expected, atol=1e-5)
    slack = {"rtol": 1e-4, "atol": 1e-5 if measure is symlog else 0.1}
    np.testing.assert_allclose(scaler.reverse_transform_numpy(expected), x, **slack)
    np.testing.assert_allclose(scaler.reverse_transform(torch.tensor(expected)), x, **slack)


@KINDS
def test_files_copies_and_traces_scale_alike(make, measure, has_gaps, tmp_path):
    x = torch.tensor(data(has_gaps), dtype=torch.float32)
    scaler, blank = make(clip=2).fit(x), make()
    scaler.save(tmp_path / "scaler.json")
    blank.load_state_dict(scaler.state_dict())
    others = [gs.load_scaler(tmp_path / "scaler.json"), pickle.loads(pickle.dumps(scaler)), blank]
    swapped = {name: tensor.clone() for name, tensor in scaler.state_dict().items()}
    results = [other(x) for other in others] + [torch.func.functional_call(scaler, swapped, x)]
    for result in results:
        torch.testing.assert_close(result, scaler(x), equal_nan=True)
    more = [copy.deepcopy(one).partial_fit(x[:9]).mean for one in (scaler, others[0])]
    torch.testing.assert_close(*more)


def test_a_gradient_flows_through_zero():
    x = torch.tensor([-1.0, 0.0, 3.0], requires_grad=True)
    Symlog(0, 1, eps=0)(x).sum().backward()
    assert x.grad.tolist() == [0.5, 1, 0.25]


def test_a_feature_that_was_never_there_is_not_magnified():
    scaler = Nullable().fit(np.array([[1, np.nan], [1, np.nan]]))
    assert scaler.transform_numpy([1.0, 5.0]).tolist() == [0, 5]
    assert scaler.partial_fit(np.array([[1, 5.0]])).transform_numpy([1.0, 5.0]).tolist() == [0, 0]


def test_what_is_no_gap_is_refused_and_changes_nothing():
    for scaler, bad in ((Nullable(), np.inf), (Symlog(), np.nan)):
        scaler.partial_fit(np.ones((2, 1)))
        with pytest.raises(ValueError, match=f"got {bad}"):
            scaler.partial_fit(np.array([[bad]]))
        assert scaler.count == 2
    with pytest.raises(ValueError, match="present to be from 0 to 3"):
        Nullable([0], [1], count=3, present=[4])


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize(("name", "measure"), [("standard", np.asarray), ("symlog", symlog)])
def test_a_wrapper_learns_what_is_present_and_passes_the_gaps_on(name, measure, rows):
    bare = [table() for _ in range(max(rows, 1))]
    tagged = [gs.TagObservation(env, TAGS) for env in bare]
    if rows:
        batch = gym.vector.SyncVectorEnv([lambda env=env: env for env in tagged])
        env = gs.wrappers.vector.ScaleObservation(batch, name)
    else:
        env = gs.ScaleObservation(tagged[0], name)
    env.reset(seed=0)
    shown = [env.step(env.action_space.sample())[0] for _ in range(4)][-1]
    seen = measure(np.array([row["lab"] for one in bare for row in one.observations], float))
    np.testing.assert_allclose(env.scaler["lab"].mean, np.nanmean(seen, 0))
    last = bare[0].observations[-1]
    assert (np.isnan(shown["lab"]).reshape(-1, 3)[0] == np.isnan(last["lab"])).all()
    assert np.ravel(shown["heading"])[0] == last["heading"]
    assert np.ravel(shown["stores"])[:2].tolist() == last["stores"].tolist()


def test_a_wrapper_learns_the_logarithms_of_a_bare_box():
    env = gs.ScaleObservation(SpaceEnv(Box(0, 1e6, (2,))), "symlog")
    env.reset(seed=0)
    shown = [env.step(0)[0] for _ in range(4)][-1]
    logs = symlog(np.array(env.unwrapped.observations, float))
    np.testing.assert_allclose(shown, (logs[-1] - logs.mean(0)) / (logs.std(0) + 1e-3), atol=1e-5)


def test_a_scaler_that_would_spoil_a_meaning_is_refused():
    env = gs.TagObservation(table(), TAGS)
    with pytest.raises(ValueError, match="tagged ID, which is never scaled"):
        gs.ScaleObservation(env, gs.scaler_for(table_space()))
    with pytest.raises(ValueError, match="QuantileObservationScaler cannot learn from NaN"):
        gs.ScaleObservation(gs.TagObservation(Gappy(Dict(lab=Box(0, 1))), "nullable"), "quantile")


def test_logarithms_are_never_taken_for_plain_statistics():
    x = np.array([[900.0], [1100.0]])
    logarithmic, plain = Symlog().fit(x), gs.StandardObservationScaler().fit(x)
    for target, source in ((plain, logarithmic), (logarithmic, plain)):
        with pytest.raises(RuntimeError, match="another kind of scaler"):
            target.load_state_dict(source.state_dict())
    assert (plain.mean, logarithmic.mean) == (1000, pytest.approx(symlog(x).mean()))
    with pytest.raises(ValueError, match="takes logarithms"):
        Nullable().fit(x).merge(Nullable(symlog=True).fit(x))


def test_the_reverse_of_symlog_has_a_slope_at_zero():
    y = torch.zeros(1, requires_grad=True)
    Symlog(0.0, 1.0, eps=0).reverse_transform(y).backward()
    assert y.grad == 1


def test_a_policy_refuses_timestamps_under_a_logarithm_too():
    env = SpaceEnv(Box(0, np.inf, (1,), np.float64))
    sb3.policy_kwargs(env, Symlog().fit(np.geomspace(1, 1e12, 60)[:, None]))
    with pytest.raises(ValueError, match=r"steps near 1.7e\+09 are 128 apart"):
        sb3.policy_kwargs(env, Symlog().fit(1.7e9 + np.arange(60.0)[:, None]))


def test_an_override_for_a_tag_that_is_never_scaled_is_a_path():
    with pytest.raises(KeyError, match="arm/angle"):
        gs.scaler_for(Dict(arm=Dict(angle=Box(-3, 3))), overrides={"angle": "quantile"})
