"""Inputs on which training could go on with a wrong number, and no word of it."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Text
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

import gym_specs as gs
from gym_specs import sb3
from gym_specs.nn._networks import _attention
from gym_specs.wrappers._adapt._findings import findings
from tests.action_helpers import QUICK_PPO, QUICK_Q, MaskedEnv, always
from tests.agent_helpers import ONNX
from tests.helpers import SpaceEnv, acting
from tests.varying import JOBS, Replay

ROW = np.float32([1, 2])


def ppo(env, policy=sb3.SpecPolicy, **options):
    return PPO(policy, env, device="cpu", **{**QUICK_PPO, "n_epochs": 2, **options})


class Spoiled(SpaceEnv):
    def __init__(self, action_space, position):
        super().__init__(action_space=action_space)
        self.position = position

    def step(self, action):
        result = list(super().step(action))
        if len(self.actions) == 3:
            result[self.position] = result[self.position] * np.nan
        return tuple(result)


@pytest.mark.parametrize("position", [0, 1], ids=["observation", "reward"])
@pytest.mark.parametrize("space", [Box(-1, 1), Discrete(2)])
def test_nan_stops_spec_policy(space, position):
    with pytest.raises(ValueError, match="hold NaN or inf"):
        ppo(Spoiled(space, position)).learn(16)
    with pytest.raises(ValueError, match="hold NaN or inf"):
        ppo(acting(space)).predict(np.float32([np.nan, 0]), deterministic=True)


@pytest.mark.parametrize("size", [1e12, 1e30])
def test_no_finite_logit_loses_to_a_forbidden_option(size):
    head = gs.nn.ActionHead(gs.adapt(MaskedEnv(Discrete(3)), mask="legal"), 1)
    head.linear.bias.data = torch.tensor([0, -size, 0])
    distribution = head(torch.zeros(50, 1), {"action_mask": np.tile([0, 1, 0], (50, 1))})
    assert set(distribution.sample().tolist()) == set(distribution.mode.tolist()) == {1}
    assert distribution.entropy().tolist() == [0] * 50


def test_a_huge_element_does_not_lead_to_padding():
    env = sb3.adapt(
        Replay(JOBS, [(ROW * 1e12,), (-ROW * 1e12,)], Discrete(4)), max_length=4, selects=""
    )
    for seed in range(4):
        model = ppo(env, policy_kwargs=sb3.policy_kwargs(env), seed=seed)
        assert [model.predict(env.reset()[0])[0] for _ in range(4)] == [0] * 4


@pytest.mark.parametrize("options", [{}, {"mask": "legal"}, {"selects": ""}])
def test_after_a_refused_observation_only_a_reset_goes_on(options):
    bare = always(Discrete(2), [1, 1])
    values = iter([(ROW,), (ROW,) * 3, (ROW,), (ROW,)])
    bare.observation_space, bare.mask, bare._observe = JOBS, [1, 1], lambda: next(values)
    env = sb3.adapt(bare, max_length=2, **options)
    env.reset()
    with pytest.raises(ValueError, match="Got 3 elements"):
        env.step(0)
    with pytest.raises(ValueError, match=r"out of date. Call reset\(\)"):
        env.step(0)
    env.reset()
    env.step(0)
    assert bare.actions == [0, 0]


def test_after_a_refused_mask_too_but_not_after_a_refused_action():
    masks = iter([[1, 0], [1, 0], [1, 7]])
    env = sb3.adapt(MaskedEnv(Discrete(2), draw=lambda *_: next(masks)), mask="legal")
    env.reset()
    with pytest.raises(ValueError, match="forbids"):
        env.step(1)
    env.step(0)
    for message in ("a mask of 0 and 1", "out of date"):
        with pytest.raises(ValueError, match=message):
            env.step(0)


class Counter(MaskedEnv):
    """Counts its steps in one array, and is truncated at its length."""

    def __init__(self, action_space, length=2):
        super().__init__(action_space, Dict(n=Box(0, 9), x=Box(0, 9)), length=length)
        self.shown = {"n": np.zeros(1, np.float32), "x": np.zeros(1, np.float32)}

    def _observe(self):
        super()._observe()
        self.shown["n"][0] = self.steps
        return self.shown

    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, False, self.steps == self.length, info


@pytest.mark.parametrize(
    "make",
    [
        lambda: sb3.adapt(Counter(Discrete(1)), mask="legal"),
        lambda: TimeLimit(sb3.adapt(Counter(Discrete(1), length=9), mask="legal"), 2),
        lambda: sb3.adapt(Counter(Box(0, 1)), drop="x"),
        lambda: sb3.adapt(Counter(Box(0, 1)), tags="state"),
        lambda: sb3.adapt(Counter(Box(0, 1)), algorithm="DQN"),
        lambda: gs.DiscretizeAction(Counter(Box(0, 1)), 2),
        lambda: gs.MapObservation(Counter(Box(0, 1)), abs, "x"),
        lambda: gs.ScaleObservation(Counter(Box(0, 1)), gs.DictObservationScaler({"x": "min_max"})),
    ],
)
def test_a_last_observation_outlives_the_reset(make):
    venv = DummyVecEnv([make])
    venv.reset()
    for _ in range(2):
        shown, _, _, (info,) = venv.step(np.array([venv.action_space.sample()]))
    assert (info["terminal_observation"]["n"], shown["n"]) == (2, 0)


def test_a_squashed_action_is_a_member(tmp_path):
    env = sb3.adapt(acting(Dict(x=Box(-0.3, 0.9))))
    model = ppo(env, "MlpPolicy", use_sde=True, policy_kwargs={"squash_output": True})
    model.policy.action_net.bias.data.fill_(50)
    sb3.export_agent(model.learn(16), tmp_path / "a.pt2")
    assert (
        env.unwrapped.actions[0]["x"]
        == gs.load_agent(tmp_path / "a.pt2")(ROW)["x"]
        == np.float32(0.9)
    )


@pytest.mark.parametrize("suffix", [".pt2", ONNX])
def test_a_leaf_without_elements_trains_and_exports(suffix, tmp_path):
    bare = SpaceEnv(Dict(none=Box(0, 1, (0,)), x=Box(0, 1, (2,))), Box(-1, 1))
    assert [finding.where for finding in findings(bare)][:1] == ["observation/none"]
    env = sb3.adapt(bare)
    model = ppo(env, "MultiInputPolicy", policy_kwargs=sb3.policy_kwargs(env, "auto")).learn(16)
    sb3.export_agent(model, tmp_path / f"a{suffix}")
    expected = model.predict(env.reset()[0], deterministic=True)[0]
    assert gs.load_agent(tmp_path / f"a{suffix}")(bare.observations[-1]) == pytest.approx(
        expected, abs=1e-6
    )
    with pytest.raises(ValueError, match="holds no number at all"):
        sb3.adapt(SpaceEnv(Box(0, 1, (0,))))


def test_the_extractor_called_directly():
    flatten = {"pixels": lambda spec: torch.nn.Flatten()}
    extractor = sb3.SpecFeaturesExtractor(Box(0, 255, (1, 2, 2), np.uint8), encoders=flatten)
    assert extractor(torch.full((1, 1, 2, 2), 200, dtype=torch.uint8))[0, 0] == pytest.approx(
        200 / 255
    )
    with pytest.raises(ValueError, match="At 'n': .* use nn.Encoder"):
        sb3.SpecFeaturesExtractor(Dict(n=Discrete(3)))({"n": torch.tensor([0, 1, 2])})


def test_a_mask_that_was_scaled_names_the_scaling():
    bare = Replay(Dict(x=Box(0, 1), legal=Box(0, 1, (2,))), [{"x": ROW[:1], "legal": ROW - 1}])
    with pytest.raises(ValueError, match="At 'legal': ScaleObservation has scaled this mask"):
        sb3.adapt(gs.ScaleObservation(bare), mask="legal").reset()
    env = sb3.adapt(gs.ScaleObservation(gs.TagObservation(bare, {"legal": "mask"})), mask="legal")
    assert env.reset()[0]["action_mask"].tolist() == [0, 1]


def test_maskable_ppo_is_told_of_its_own_evaluation():
    maskable = pytest.importorskip("sb3_contrib").MaskablePPO
    env = sb3.adapt(MaskedEnv(Discrete(4)), mask="legal")
    with pytest.raises(ValueError, match="MaskableEvalCallback"):
        evaluate_policy(maskable("MultiInputPolicy", env, device="cpu"), env, warn=False)


def test_elements_may_require_gradients():
    rows = (torch.ones(2, requires_grad=True) * 3,) * 2
    for env in (Replay(JOBS, [rows]), gs.ScaleObservation(Replay(JOBS, [rows]), elements=True)):
        shown = sb3.adapt(env, max_length=3).reset()[0]["elements"]
        assert shown[:, 0] / shown[0, 0] == pytest.approx([1, 1, 0])


def test_many_scores_are_warned_of():
    with pytest.warns(UserWarning, match="37,037 scores are too many"):
        sb3.adapt(acting(Box(0, 1000, (37,), int)), algorithm=SAC)


def test_a_huge_text_is_refused_at_once():
    with pytest.raises(ValueError, match="may be 16,777,216 ids, got 1,000,000,000"):
        sb3.adapt(SpaceEnv(Text(10**9)))
    with pytest.raises(ValueError, match="may be 16,777,216 ids"):
        gs.preprocess_obs("a", Text(10**9))


def long_sequences(length):
    encoder = gs.nn.Encoder(gs.adapt(SpaceEnv(Sequence(Box(-1, 1, (2,)))), max_length=length))
    mask = torch.arange(length) < torch.tensor([[0], [5], [length]])
    return encoder, {"elements": torch.randn(3, length, 2), "mask": mask}


def test_long_sequences_have_the_results_of_the_written_out_attention(monkeypatch):
    def results(encoder):
        features, weights = encoder(batch)[0], list(encoder.parameters())
        slopes = torch.autograd.grad(features.square().sum(), weights, create_graph=True)
        curvature = torch.autograd.grad(sum(slope.square().sum() for slope in slopes), weights)
        return features, torch.autograd.grad(encoder(batch)[0].square().sum(), weights), curvature

    # In float32, the second derivative cancels differently on each CPU.
    whole, given = long_sequences(70)
    encoder = whole.encoders[0].double()
    batch = {"elements": given["elements"].double(), "mask": given["mask"]}
    fused = results(copy.deepcopy(encoder))
    monkeypatch.setattr(_attention, "_SHORT", 70)
    torch.testing.assert_close(fused, results(encoder), rtol=1e-8, atol=1e-8)


def test_a_long_sequence_keeps_no_tensor_of_all_pairs():
    (encoder, batch), sizes = long_sequences(1000), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda x: x):
        encoder(batch)
    assert 3 * 1000 < max(sizes) < 1000**2


@pytest.mark.slow
def test_trpo_trains_on_long_sequences():
    trpo = pytest.importorskip("sb3_contrib").TRPO
    env = sb3.adapt(SpaceEnv(Sequence(Box(-1, 1, (2,)))), max_length=70)
    kwargs = {**sb3.policy_kwargs(env), "share_features_extractor": False}
    model = trpo(sb3.SpecPolicy, env, n_steps=16, batch_size=16, policy_kwargs=kwargs, seed=0)
    weight = model.policy.pi_features_extractor.encoders[0].layers[0].project[1].weight
    before = weight.detach().clone()
    model.learn(16)
    assert 0 < (weight - before).abs().max() < 1


def test_nan_stops_factorized_dqn():
    model = sb3.FactorizedDQN("MlpPolicy", Spoiled(Discrete(2), 1), device="cpu", **QUICK_Q)
    with pytest.raises(ValueError, match="loss is NaN"):
        model.learn(100)
    assert np.isfinite(model.policy.parameters_to_vector()).all()


def test_a_single_wrapper_passes_the_flags_of_a_batch():
    bare, flags = SpaceEnv(), np.array([True, False])
    bare.step = lambda action: (ROW, 0.0, flags, flags, {})
    assert gs.TagObservation(bare, "state").step(0)[2] is flags
