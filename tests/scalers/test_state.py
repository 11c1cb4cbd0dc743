"""All users of one scaler agree on its statistics, whatever changes them."""

import copy
import gc
import pickle
import sys
import tempfile
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from stable_baselines3 import SAC
from torch import nn

import gym_specs as gs
from gym_specs import MinMaxObservationScaler as MinMax
from gym_specs import PixelObservationScaler as Pixel
from gym_specs import QuantileObservationScaler as Quantile
from gym_specs import StandardObservationScaler as Standard
from gym_specs import sb3
from tests.helpers import SpaceEnv

DATA = np.random.default_rng(0).normal([0, 5, -300], [1, 0.1, 20], (40, 3))
FREE = Box(-np.inf, np.inf, (3,), np.float64)

SHAPES = {"cars": (4, 2), "mean": (3,), "quantile": (), "range": (2,)}
SPACE = spaces.Dict({key: Box(-np.inf, np.inf, shape) for key, shape in SHAPES.items()})
SEEDS = st.integers(0, 999)


def blank():
    return gs.DictObservationScaler(
        {
            "cars": Standard(shared_axes=0),
            "mean": Standard(),
            "quantile": Quantile(0.1, 0.9),
            "range": MinMax(),
        }
    )


def batch_of(seed):
    rng = np.random.default_rng(seed)
    rows, centre = rng.integers(2, 9), rng.normal(0, 30)
    return {k: rng.normal(centre, 5, (rows, *s)).astype(np.float32) for k, s in SHAPES.items()}


def oracle(seen, x):
    data = {key: np.concatenate(rows).astype(np.float64) for key, rows in seen.items()}
    low, high = np.quantile(data["quantile"], [0.1, 0.9])
    return {
        "cars": (x["cars"] - data["cars"].mean((0, 1))) / (data["cars"].std((0, 1)) + 1e-3),
        "mean": (x["mean"] - data["mean"].mean(0)) / (data["mean"].std(0) + 1e-3),
        "quantile": (x["quantile"] - low) / (high - low) * 2 - 1,
        "range": (x["range"] - data["range"].min(0)) / np.ptp(data["range"], axis=0) * 2 - 1,
    }


class ScalerOfAPolicy(RuleBasedStateMachine):
    """The scaler of SAC's actor, critics and targets, which a wrapper also learns."""

    def __init__(self):
        super().__init__()
        env = sb3.adapt(SpaceEnv(SPACE, Box(-1, 1)))
        options = {**sb3.policy_kwargs(env, blank()), "net_arch": []}
        self.model = SAC(
            "MultiInputPolicy", env, policy_kwargs=options, buffer_size=1, device="cpu"
        )
        self.scaler = sb3.get_scaler(self.model)
        self.fit(0)
        self.wrapper = gs.ScaleObservation(SpaceEnv(SPACE), self.scaler, update=True)
        self.folder = tempfile.TemporaryDirectory()

    def teardown(self):
        self.folder.cleanup()

    def restart(self, batch):
        self.seen = {key: [rows] for key, rows in batch.items()}

    def add(self, batch):
        for key, rows in batch.items():
            self.seen[key].append(rows)

    @rule(seed=SEEDS)
    def fit(self, seed):
        self.scaler.fit(batch_of(seed))
        self.restart(batch_of(seed))

    @rule(seed=SEEDS, as_tensors=st.booleans())
    def partial_fit(self, seed, as_tensors):
        batch = batch_of(seed)
        self.scaler.partial_fit({k: torch.tensor(x) if as_tensors else x for k, x in batch.items()})
        self.add(batch)

    @rule(seed=SEEDS)
    def merge(self, seed):
        self.scaler.merge(blank().fit(batch_of(seed)))
        self.add(batch_of(seed))

    @rule(seed=SEEDS)
    def step_the_wrapper(self, seed):
        batch = batch_of(seed)
        self.wrapper.observation({key: rows[0] for key, rows in batch.items()})
        self.add({key: batch[key][:1] for key in ("cars", "mean")})

    @rule(
        seed=SEEDS,
        clone=st.sampled_from([copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]),
    )
    def change_a_copy(self, seed, clone):
        copied = clone(self.scaler)
        assert copied.to_config() == self.scaler.to_config()
        copied.partial_fit(batch_of(seed))["mean"].fit(np.eye(9))

    @rule(target_type=st.sampled_from([torch.float16, torch.float64, "cpu"]))
    def to(self, target_type):
        self.scaler.to(target_type)
        self.model.policy.to("cpu")

    @rule(seed=SEEDS, network=st.sampled_from(["actor", "critic_target"]))
    def load_state_dict(self, seed, network):
        view = getattr(self.model, network).features_extractor.scaler
        view.load_state_dict(blank().fit(batch_of(seed)).state_dict())
        self.restart(batch_of(seed))

    @rule(seed=SEEDS)
    def write_into_the_buffers(self, seed):
        source = Standard().fit(batch_of(seed)["mean"])
        for ours, theirs in zip(self.scaler["mean"].buffers(), source.buffers(), strict=True):
            ours.copy_(theirs)
        self.seen["mean"] = [batch_of(seed)["mean"]]

    @rule(
        seed=SEEDS,
        key=st.sampled_from(["mean", "range"]),
        method=st.sampled_from(["fit", "partial_fit", "merge", "load_state_dict", "nan"]),
    )
    def refused_call(self, seed, key, method):
        batch = batch_of(seed)
        batch[key] = batch[key] * np.nan if method == "nan" else batch[key][:, :1]
        if method in ("merge", "load_state_dict"):
            batch = blank().fit(batch) if method == "merge" else blank().fit(batch).state_dict()
        with pytest.raises((ValueError, RuntimeError), match=key):
            getattr(self.scaler, "partial_fit" if method == "nan" else method)(batch)

    @invariant()
    def all_agree_with_the_oracle(self):
        x, path = batch_of(1000), Path(self.folder.name) / "scaler.json"
        expected, tensors = oracle(self.seen, x), {k: torch.tensor(v) for k, v in x.items()}
        self.scaler.save(path)
        results = [
            self.scaler.transform_numpy(x),
            self.scaler(tensors),
            gs.load_scaler(path).transform_numpy(x),
        ]
        for key in SHAPES:
            for result in results:
                np.testing.assert_allclose(result[key], expected[key], rtol=1e-5, atol=1e-5)
        features = np.column_stack([rows.reshape(len(rows), -1) for rows in expected.values()])
        tensors["quantile"] = tensors["quantile"][:, None]
        for network in (self.model.actor, self.model.critic, self.model.critic_target):
            extractor = network.features_extractor
            np.testing.assert_allclose(extractor(tensors), features, rtol=1e-5, atol=1e-5)
            held = extractor.scaler["mean"].state_dict()["mean"]
            np.testing.assert_allclose(held, np.concatenate(self.seen["mean"]).mean(0, float))


TestScalerOfAPolicy = ScalerOfAPolicy.TestCase
TestScalerOfAPolicy.settings = settings(
    max_examples=settings().max_examples // 20, stateful_step_count=20
)


def test_wrappers_in_threads_share_one_scaler():
    scaler, rows = Standard(), np.random.default_rng(0).normal(0, [1, 5, 9], (4, 1500, 3))
    envs = [gs.ScaleObservation(SpaceEnv(FREE), scaler) for _ in rows]
    threads = [
        threading.Thread(target=list, args=[map(env.observation, part)])
        for env, part in zip(envs, rows, strict=True)
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert scaler.count == 6000
    np.testing.assert_allclose(scaler.std, rows.std((0, 1)), rtol=1e-10)


@pytest.mark.parametrize(
    "call",
    [
        lambda scaler, data: scaler.fit(data),
        lambda scaler, data: scaler.partial_fit(data),
        lambda scaler, data: scaler.merge(Standard().fit(data)),
        lambda scaler, data: scaler.load_state_dict(Standard().fit(data).state_dict()),
        lambda scaler, data: scaler.load_state_dict(Standard(data[0], 1).state_dict()),
        lambda scaler, data: scaler.fit_with_env(SpaceEnv(Box(0, 1, (2,))), steps=2),
    ],
)
def test_a_scaler_refuses_another_shape_while_a_wrapper_uses_it(call):
    env = pickle.loads(pickle.dumps(gs.ScaleObservation(SpaceEnv(FREE), Standard())))
    scaler = env.scaler
    with pytest.raises((ValueError, RuntimeError), match=r"shape \(3,\), got \(2,\)"):
        call(scaler, DATA[:, :2])
    assert not scaler.built
    del env
    gc.collect(1)
    call(scaler, DATA[:, :2])
    assert scaler.mean.shape == (2,)


@pytest.mark.parametrize(
    ("scaler", "call", "message"),
    [
        (
            Standard().fit(np.full(2, 1e308)),
            lambda s: s.partial_fit(np.full(2, -1e308)),
            "overflow",
        ),
        (Standard(0, 1, count=2**63 - 1), lambda s: s.partial_fit(np.ones(2)), "overflow"),
        (Standard(0, 1), lambda s: s.partial_fit(np.ones(2)), "count="),
        (Standard(0, 1), lambda s: s.load_state_dict(Quantile().state_dict()), "another kind"),
        (Standard(0, 1), lambda s: s.load_state_dict({**Standard().state_dict(), "x": 1}), "x"),
        (Pixel(), lambda s: s.load_state_dict({**Pixel(9).state_dict(), "x": 1}), "Unexpected"),
        (Pixel(), lambda s: s.load_state_dict({"settings": torch.zeros(3).long()}), "maximum"),
        (MinMax(0, 1), lambda s: s.fit(np.ma.masked_less(DATA, 0)), "masked"),
        (Quantile(), lambda s: s.partial_fit(list(np.ma.masked_less(DATA, 0))), "masked"),
    ],
)
def test_a_refused_call_changes_nothing(scaler, call, message):
    config, tensors = scaler.to_config(), copy.deepcopy(scaler.state_dict())
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        with pytest.raises((ValueError, RuntimeError, UserWarning), match=message):
            call(scaler)
    assert scaler.to_config() == config
    torch.testing.assert_close(scaler.state_dict(), tensors)


@pytest.mark.parametrize("seen", [0, 2])
def test_a_wrapper_learns_from_no_masked_observation(seen):
    env = gs.ScaleObservation(SpaceEnv(FREE))
    for row in DATA[:seen]:
        env.observation(row)
    with pytest.raises(ValueError, match="masked"):
        env.observation(np.ma.masked_less(DATA[0], 0))
    assert env.scaler.count == seen


class Gained(Standard):
    def __init__(self, gain=2.0):
        super().__init__(eps=0)
        self.gain = nn.Parameter(torch.tensor(gain))

    def transform(self, x):
        return super().transform(x) * self.gain

    def reverse_transform(self, x):
        return super().reverse_transform(x / self.gain)


class Swapped(gs.TupleObservationScaler):
    def transform(self, x):
        return super().transform(x)[::-1]


def test_a_subclass_has_its_own_transform_on_every_path(tmp_path):
    scaler = Gained().fit(DATA)
    env = gs.ScaleObservation(SpaceEnv(FREE), scaler)
    converted = gs.conversion_of(env).encode_observations(DATA)
    for scaled in (scaler.transform_numpy(DATA), env.observation(DATA), converted):
        np.testing.assert_allclose(scaled.std(0), 2, rtol=1e-6)
    np.testing.assert_allclose(scaler.reverse_transform_numpy(scaled), DATA, atol=1e-4)
    with pytest.raises(TypeError, match="plain 'standard'.*get_type"):
        scaler.save(tmp_path / "s.json")
    pair = spaces.Tuple([Box(0, 9), Box(0, 9)])
    env = gs.ScaleObservation(SpaceEnv(pair), Swapped([Pixel(2), Pixel(4)]))
    assert env.observation((np.ones(1), np.ones(1))) == (0.25, 0.5)


def test_a_subclass_keeps_its_parameter():
    scaler = Gained()
    scaler.load_state_dict(Gained(5.0).fit(DATA).state_dict())
    assert (scaler.gain, scaler.count) == (5, len(DATA))
    assert (scaler.half().gain.dtype, scaler.mean.dtype) == (torch.float16, torch.float64)
    with pytest.raises(RuntimeError, match="negative"):
        scaler.load_state_dict({**Gained().fit(DATA).state_dict(), "std": -torch.ones(3)})
    assert scaler.gain == 5
    assert scaler.to("meta").gain.is_meta
