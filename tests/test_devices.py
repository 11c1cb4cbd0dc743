"""On an accelerator: a GPU if there is one, and otherwise the stand-in, in a process of its own."""

import contextlib
import copy
import os

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Sequence
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import QUICK_PPO, QUICK_Q, MaskedEnv
from tests.batches import Tensors, batch_of
from tests.helpers import ACCELERATOR, SpaceEnv, needs_autoreset_modes, run_python

vector = gs.wrappers.vector
cuda, stand_in = pytest.mark.cuda, pytest.mark.stand_in
if ACCELERATOR == "fake":
    from tests.stand_in import counting, without_float64


@pytest.mark.slow
@pytest.mark.skipif(ACCELERATOR == "fake", reason="this is that process")
@pytest.mark.skipif(torch.__version__ < "2.13", reason="the stand-in needs a newer torch")
@pytest.mark.long
def test_on_the_stand_in():
    command = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "cuda or stand_in"]
    summary = run_python(*command, env={**os.environ, "STAND_IN": "1"}).splitlines()[-1]
    assert int(summary.split(" passed")[0]) > 40


def on(values, **options):
    return torch.tensor(values, device=ACCELERATOR, **options)


def ppo(env, device=ACCELERATOR, **options):
    kwargs = sb3.policy_kwargs(env, **options)
    return PPO(sb3.SpecPolicy, env, policy_kwargs=kwargs, device=device, **QUICK_PPO)


def padded():
    return sb3.adapt(SpaceEnv(Dict(x=Box(0, 1), jobs=Sequence(Box(0, 1, (2,))))), max_length=40)


@cuda
def test_a_model_trains_saves_and_exports_from_the_device(tmp_path):
    venv = sb3.adapt(Tensors(ACCELERATOR), mask="legal")
    model = ppo(venv, scaler="standard", critic_only="critic").learn(
        128, sb3.UpdateScalerCallback()
    )
    model.save(tmp_path / "m")
    sb3.export_agent(model, tmp_path / "a.pt2")
    batch = venv.reset()
    expected = model.predict(batch, deterministic=True)[0]
    assert (
        PPO.load(tmp_path / "m", device="cpu").predict(batch, deterministic=True)[0].tolist()
        == expected.tolist()
    )
    assert (
        gs.load_agent(tmp_path / "a.pt2")({"policy": [0, 0], "legal": [0, 1, 1]}) == expected[0] + 1
    )


@cuda
def test_scaled_padding_is_refused_there_too():
    model = PPO(
        sb3.SpecPolicy, VecNormalize(DummyVecEnv([padded])), device=ACCELERATOR, **QUICK_PPO
    )
    with pytest.raises(ValueError, match="At 'jobs/mask': .* VecNormalize"):
        model.learn(16)


@cuda
@pytest.mark.parametrize("path", ["x", "jobs/elements"])
@pytest.mark.parametrize("start", ["cpu", ACCELERATOR])
def test_a_module_that_its_factory_holds(path, start, tmp_path):
    module = torch.nn.Linear(1 if path == "x" else 2, 3).to(start)
    with pytest.warns(UserWarning, match="copy.deepcopy"):
        model = ppo(padded(), encoders={path: lambda spec: module})
    model.learn(16).save(tmp_path / "m")
    with pytest.warns(UserWarning, match="copy.deepcopy"):
        loaded = PPO.load(tmp_path / "m", device=ACCELERATOR)
    np.testing.assert_array_equal(
        loaded.policy.parameters_to_vector(), model.policy.parameters_to_vector()
    )


@cuda
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_module_of_its_own_is_not_warned_of():
    module = torch.nn.Linear(1, 3)
    assert (
        ppo(padded(), encoders={"x": lambda spec: copy.deepcopy(module)}).device.type == ACCELERATOR
    )
    assert module.weight.is_cpu


@cuda
@pytest.mark.parametrize("device", [None, ACCELERATOR])
@pytest.mark.parametrize("key", ["final_obs", "final_observation"])
def test_last_observations_are_counted_and_scaled(key, device):
    envs = vector.ScaleObservation(
        gs.adapt(Tensors(ACCELERATOR, 2, key=key), drop="legal"), device=device
    )
    envs.reset()
    for _ in range(2):
        info = envs.step(on([1, 1]))[4]
    seen = np.array([0, 0, 1, 1, 0, 2, 2])
    scaler = envs.scaler["policy"]
    assert (scaler.count, scaler.mean[0], scaler.std[0]) == pytest.approx(
        (7, seen.mean(), seen.std())
    )
    assert info[key]["policy"][0, 0].item() == pytest.approx(
        (2 - seen.mean()) / (seen.std() + 1e-3)
    )


@cuda
def test_fitting_on_a_simulator_of_tensors():
    envs = gs.adapt(Tensors(ACCELERATOR, 2), mask="legal")
    scaler = gs.scaler_for(envs.single_observation_space).fit_with_env(envs, steps=5)
    assert scaler["policy"].mean.tolist() == [0.75] * 2


@cuda
def test_nan_on_the_device_is_named_and_changes_nothing():
    simulator = Tensors(ACCELERATOR)
    envs = vector.ScaleObservation(gs.adapt(simulator), device=ACCELERATOR)
    envs.reset()
    simulator.steps[2] = torch.nan
    with pytest.raises(ValueError, match=r"At 'policy': .* nan at index \[2, 0\]"):
        envs.step(on([1] * 4))
    assert envs.scaler["critic"].count == 4


@cuda
@pytest.mark.parametrize("place", [np.array, on])
@pytest.mark.parametrize(
    ("wrap", "action"),
    [
        (vector.ScaleAction, [[0.5]] * 4),
        (lambda e, **o: vector.DiscretizeAction(e, 2, **o), [1] * 4),
    ],
)
def test_actions_for_a_simulator_of_tensors(wrap, action, place):
    envs = gs.adapt(Tensors(ACCELERATOR, action_space=Box(0, 4)))
    decoded = wrap(envs, device=ACCELERATOR).actions(place(action))
    assert (decoded.device.type, decoded.dtype, decoded.tolist()) == (
        ACCELERATOR,
        torch.float32,
        [[3]] * 4,
    )
    assert type(wrap(envs).actions(place(action))) is np.ndarray


@stand_in
@pytest.mark.parametrize("space", [None, Dict(a=Discrete(3), b=Box(0, 4))])
def test_a_step_copies_no_batch_and_waits_once(space):
    simulator = Tensors(ACCELERATOR, 4096, 48, action_space=space)
    simulator.step = lambda action: Tensors.step(
        simulator, action if space is None else action["b"]
    )
    envs = vector.ScaleObservation(gs.adapt(simulator, mask="legal"), device=ACCELERATOR)
    shown, head = envs.reset()[0], gs.nn.ActionHead(envs, 1).to(ACCELERATOR)
    for _ in range(3):
        actions = head(torch.zeros(4096, 1, device=ACCELERATOR), shown).sample()
        with counting() as counts:
            shown = envs.step(actions)[0]
    assert counts["wait"] + counts["d2h"] == 1
    assert max(counts["d2h_bytes"], counts["h2d_bytes"]) < 4096
    assert {leaf.device.type for leaf in shown.values()} == {ACCELERATOR}


@stand_in
@needs_autoreset_modes
def test_last_rows_cross_together():
    envs = batch_of(lambda: SpaceEnv(length=1), "same_step", size=16)
    envs = vector.ScaleObservation(envs, "standard", device=ACCELERATOR)
    envs.reset()
    with counting() as counts:
        finals = envs.step(np.zeros(16, int))[4]["final_obs"]
    assert counts["h2d"] <= 4
    assert {final.device.type for final in finals} == {ACCELERATOR}


@stand_in
def test_factorized_dqn_sends_an_observation_once():
    env = sb3.adapt(MaskedEnv(Discrete(3)), mask="legal")
    model, shown = (
        sb3.FactorizedDQN("MultiInputPolicy", env, device=ACCELERATOR, **QUICK_Q),
        env.reset()[0],
    )
    model.predict(shown)
    with counting() as counts:
        model.predict(shown)
    assert counts["h2d"] == len(shown)


class Shifted(gs.ObservationScaler):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.tensor([1.0, 2.0]))

    get_type = staticmethod(lambda: "shifted")

    def transform(self, x):
        return x + self.shift


@cuda
def test_a_scaler_with_a_buffer_of_its_own():
    env = gs.ScaleObservation(SpaceEnv(), Shifted(), device=ACCELERATOR)
    assert env.observation(np.float32([1, 1])).tolist() == [2, 3]
    assert Shifted().to(ACCELERATOR).transform_numpy(np.float32([1, 1])).tolist() == [2, 3]


@cuda
def test_specs_answer_as_on_the_cpu():
    spec = gs.Bounded(0, 1, (2,), device=ACCELERATOR)
    assert (spec.is_in([on(0.5), on(1.0)]), spec.is_in([on(0.5), on(2.0)])) == (True, False)
    choices = gs.MultiCategorical([2, 3], device=ACCELERATOR)
    choices.update_mask((on([False, True]), on([False, False, True])))
    assert choices.rand().tolist() == [1, 2]
    unbounded = gs.Unbounded((2,), device=ACCELERATOR)
    assert gs.from_data(unbounded.rand()) == unbounded


@stand_in
def test_float32_work_needs_no_float64():
    with without_float64():
        assert gs.OneHot(3, device=ACCELERATOR).project(on([0.1, 0.7, 0.2])).tolist() == [0, 1, 0]
        assert gs.Categorical(3, device=ACCELERATOR, mask=on([False, False, True])).zero() == 2
        assert gs.ActionDiscretizer(Box(0, 4), 2).encode(on([[2.5]])).tolist() == [1]
        assert gs.preprocess_obs([0.5, 1.0], Box(0, 1, (2,)), device=ACCELERATOR).tolist() == [
            0.5,
            1,
        ]
        scaler = gs.StandardObservationScaler(1e6 + 0.3, 0.5, 0).to(ACCELERATOR)
        assert scaler(on([1e6 + 1])).item() == pytest.approx(1.4)
        assert scaler.reverse_transform(on([1.4])).item() == 1e6 + 1


@stand_in
@pytest.mark.parametrize("has_float64", [True, False])
def test_an_in_policy_scaler_learns_the_cpus_statistics_and_is_saved(has_float64, tmp_path):
    def trained(device):
        model = ppo(gym.make("CartPole-v1"), device, scaler="auto")
        return model.learn(32, sb3.UpdateScalerCallback())

    with contextlib.nullcontext() if has_float64 else without_float64():
        trained(ACCELERATOR).save(tmp_path / "m")
        # SB3 puts all that it reads on the given device, and the statistics are float64.
        loaded = PPO.load(tmp_path / "m", device=ACCELERATOR if has_float64 else "cpu")
    assert sb3.get_scaler(loaded).to_config() == sb3.get_scaler(trained("cpu")).to_config()
