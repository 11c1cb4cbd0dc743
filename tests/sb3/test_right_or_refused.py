"""Set-ups of training that give the right result, or else an error that names a way on."""

import copy
import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence
from gymnasium.wrappers import FlattenObservation, RecordEpisodeStatistics
from sb3_contrib import QRDQN, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn
from torch.distributions import Categorical

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import QUICK_PPO, QUICK_Q, MaskedEnv
from tests.helpers import SpaceEnv, acting
from tests.sb3.helpers import OPTIONS, ppo

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*on the GPU")


def backbone():
    layers = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    return layers.requires_grad_(False).eval()


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_a_frozen_encoder_gives_the_same_features_after_training(algorithm):
    frozen, env, rows = backbone(), acting(Box(-1, 1)), torch.randn(5, 2)
    encoders = {"state": lambda _: nn.Sequential(copy.deepcopy(frozen), nn.Linear(4, 3))}
    kwargs = {**sb3.policy_kwargs(env, encoders=encoders), "net_arch": [4]}
    options = {"policy_kwargs": kwargs, "device": "cpu", **OPTIONS[algorithm.__name__]}
    policy = algorithm("MlpPolicy", env, **options).learn(16).policy.train()
    extractors = [m for m in policy.modules() if isinstance(m, sb3.SpecFeaturesExtractor)]
    assert len(extractors) == (1 if algorithm is PPO else 3)
    for extractor in extractors:
        trained, head = extractor.encoders[0]
        torch.testing.assert_close(trained(rows), frozen(rows))
        assert head.training


def test_only_what_is_frozen_and_in_eval_mode_stays_in_it():
    for module, trains in [
        (backbone(), False),
        (backbone().train(), True),
        (backbone().requires_grad_(), True),
    ]:
        encoder = gs.nn.Encoder(SpaceEnv(), encoders={"state": lambda _, m=module: m})
        assert {part.training for part in encoder.eval().train().encoders[0].modules()} == {trains}
    encoder = gs.nn.Encoder(SpaceEnv(), encoders={"state": lambda _: backbone()})
    assert encoder.requires_grad_().train().encoders[0].training


SHARED = nn.Linear(2, 3)


def shared(spec):
    return SHARED


def test_a_module_that_was_trained_serves_no_new_model_but_its_own_still_loads(tmp_path):
    env = SpaceEnv()
    kwargs = sb3.policy_kwargs(env, encoders={"state": shared})
    kwargs["optimizer_kwargs"] = {"fused": True}  # It hides its writes from torch's counter.
    model = PPO("MlpPolicy", env, policy_kwargs=kwargs, device="cpu", **QUICK_PPO).learn(16)
    with pytest.raises(ValueError, match=r"earlier model has trained.*copy\.deepcopy"):
        ppo(env, encoders={"state": shared})
    model.save(tmp_path / "model")
    loaded = PPO.load(tmp_path / "model", env, device="cpu")
    assert (
        loaded.policy.parameters_to_vector().tolist()
        == model.policy.parameters_to_vector().tolist()
    )


def image(env):
    return VecNormalize(DummyVecEnv([lambda: env(SpaceEnv(Box(0, 255, (3, 64, 64), np.uint8)))]))


def frames_outside(env):
    return VecFrameStack(VecNormalize(DummyVecEnv([lambda: env(SpaceEnv(Box(0, 1)))])), 2)


@pytest.mark.parametrize(
    ("make", "right", "wrong", "message"),
    [(image, PPO, DQN, "last observation"), (frames_outside, PPO, DQN, "one frame")],
)
def test_the_algorithm_decides_whether_a_buffer_is_right(make, right, wrong, message):
    def adapted_for(*algorithms):
        def adapt(env):
            for algorithm in algorithms:
                env = sb3.adapt(env, algorithm=algorithm)
            return env

        return make(adapt)

    expected = sb3.policy_kwargs(adapted_for(), algorithm=right)
    assert sb3.policy_kwargs(adapted_for(right)) == expected
    assert sb3.policy_kwargs(adapted_for(wrong), algorithm=right.__name__) == expected
    for env, algorithm in [
        (adapted_for(), None),
        (adapted_for(wrong), None),
        (adapted_for(right), wrong),
        (adapted_for(wrong, right), None),
        (adapted_for(sb3.FactorizedDQN), None),  # PPO takes that form too.
    ]:
        with pytest.raises(ValueError, match=f"{message}.*sb3.make.*algorithm="):
            sb3.policy_kwargs(env, algorithm=algorithm)


@pytest.mark.parametrize(("algorithm", "fault"), [(PPO, "fractions"), (DQN, "last observation")])
def test_whole_numbers_behind_vec_normalize_are_refused_without_a_time_limit(algorithm, fault):
    """An environment may truncate by itself, as MiniGrid does."""
    env = VecNormalize(DummyVecEnv([lambda: SpaceEnv(Box(0, 9, (2,), np.int32))]))
    with pytest.raises(ValueError, match=f"{fault}.*sb3.make.*norm_obs=False"):
        sb3.policy_kwargs(env, algorithm=algorithm)


@pytest.mark.parametrize(
    ("algorithm", "way_on"), [(DQN, "FactorizedDQN"), (QRDQN, "FactorizedDQN"), (CrossQ, "SAC")]
)
def test_a_mask_is_refused_for_an_algorithm_that_cannot_obey(algorithm, way_on):
    with pytest.raises(ValueError, match=way_on):
        sb3.adapt(MaskedEnv(Discrete(3)), algorithm=algorithm, mask="legal")
    env = sb3.adapt(MaskedEnv(Discrete(3)), algorithm=algorithm.__name__, mask="legal")
    with pytest.raises(ValueError, match=way_on):
        sb3.policy_kwargs(env)
    assert sb3.policy_kwargs(env, algorithm=RecurrentPPO) == sb3.policy_kwargs(env, algorithm=PPO)


def test_selects_is_refused_for_an_algorithm_that_would_choose_padding():
    env = sb3.adapt(SpaceEnv(Sequence(Box(0, 1))), algorithm=SAC, max_length=2, selects="")
    with pytest.raises(ValueError, match="SAC does not know selects=.*SpecPolicy"):
        sb3.policy_kwargs(env)


@pytest.mark.parametrize(("algorithm", "options"), [(MaskablePPO, QUICK_PPO), (SAC, QUICK_Q)])
def test_some_algorithms_obey_a_mask_without_its_leaf(algorithm, options):
    env = FlattenObservation(sb3.adapt(MaskedEnv(Discrete(3)), algorithm=algorithm, mask="legal"))
    kwargs = {**sb3.policy_kwargs(env), "net_arch": [4]}
    algorithm("MlpPolicy", env, policy_kwargs=kwargs, device="cpu", **options).learn(16)
    assert len(env.unwrapped.actions) == 16  # It checks each against its mask.


def test_flattened_padding_passes_if_plain_numbers_are_meant():
    env = FlattenObservation(sb3.adapt(SpaceEnv(Sequence(Box(0, 1))), max_length=3))
    with pytest.raises(ValueError, match='the padding counts as data.*the tag "state"'):
        sb3.policy_kwargs(env)
    assert ppo(env, tags="state").policy.features_extractor.features_dim == 6


def with_masks(*keys):
    return SpaceEnv(Dict(x=Box(0, 1, (2,)), **dict.fromkeys(keys, MultiBinary(3))), Discrete(3))


def test_a_leaf_that_is_called_like_a_mask_must_be_explained():
    env = with_masks("action_mask")
    with pytest.raises(ValueError, match="nothing obeys.*mask='action_mask'"):
        sb3.policy_kwargs(env)
    for options in ({"tags": {"action_mask": "state"}}, {"algorithm": MaskablePPO}):
        assert ppo(env, **options).policy.features_extractor.features_dim == 5


@pytest.mark.parametrize("key", ["legal", "action_mask"])
def test_a_tagged_mask_is_refused_by_a_stock_policy(key):
    env = sb3.adapt(with_masks(key), tags={key: "mask"})
    kwargs = sb3.policy_kwargs(env)
    PPO(sb3.SpecPolicy, env, policy_kwargs=kwargs)
    for given in (kwargs, copy.deepcopy(kwargs)):
        with pytest.raises(ValueError, match=f"'{key}' is tagged MASK.*SpecPolicy"):
            PPO("MultiInputPolicy", env, policy_kwargs=given)
    kwargs = sb3.policy_kwargs(env, algorithm=MaskablePPO)
    assert MaskablePPO("MultiInputPolicy", env, policy_kwargs=kwargs).policy.features_dim == 2


@pytest.mark.parametrize("key", ["legal", "action_mask"])
def test_two_tagged_masks_are_refused_before_any_step(key):
    space = with_masks(key, "b").observation_space
    env = sb3.adapt(SpaceEnv(space, Discrete(3)), tags={key: "mask", "b": "mask"})
    for build in (
        lambda: sb3.policy_kwargs(env),
        lambda: gs.nn.ActionHead(env, 4),
        lambda: PPO(sb3.SpecPolicy, env, **QUICK_PPO).learn(16),
        lambda: sb3.FactorizedDQN("MultiInputPolicy", env, **QUICK_Q).learn(16),
    ):
        with pytest.raises(ValueError, match="hidden but not obeyed.*mask="):
            build()
    assert not env.unwrapped.actions


def test_the_empty_path_names_nothing_in_a_dict():
    with pytest.raises(KeyError, match="for an encoder of the whole"):
        sb3.policy_kwargs(with_masks(), encoders={(): lambda _: nn.Flatten()})


@pytest.mark.parametrize("scaler", [None, "auto"])
def test_an_empty_box_in_the_elements_trains_and_predicts(scaler):
    element = Dict(none=Box(0, 1, (0,)), size=Box(0, np.inf, (2,)))
    env = sb3.adapt(SpaceEnv(Dict(jobs=Sequence(element), x=Box(0, 1))), max_length=60)
    assert set(env.observation_space) == {"jobs/elements/size", "jobs/mask", "x"}
    model = ppo(env, scaler, check_finite=True)
    model.learn(16, sb3.UpdateScalerCallback() if scaler else None)
    assert model.predict(env.reset()[0])[0] in env.action_space
    assert np.isfinite(model.policy.parameters_to_vector()).all()


@pytest.fixture
def recording_id():
    wrappers = (RecordEpisodeStatistics.wrapper_spec(),)
    entry_point = gym.spec("Pendulum-v1").entry_point
    gym.register("tests/Base-v0", entry_point, max_episode_steps=3, additional_wrappers=wrappers)
    gs.register_env("tests/Ours-v0", "tests/Base-v0", discretize={"num_intervals": 5})
    yield "tests/Ours-v0"
    del gym.registry["tests/Base-v0"], gym.registry["tests/Ours-v0"]


@pytest.mark.parametrize("limit", [None, 5])
def test_the_wrappers_of_a_base_id_see_the_time_limit(recording_id, limit):
    made = gym.make(recording_id, limit, g=2.0, num_intervals=7, sampler="linspace")
    assert len(json.loads(made.spec.to_json())["additional_wrappers"]) == 2
    for env in (made, gym.make(EnvSpec.from_json(made.spec.to_json()))):
        assert (env.action_space, env.unwrapped.g) == (Discrete(7), 2.0)
        assert [str(env).count(name) for name in ("TimeLimit", "Record", "Discretize")] == [1] * 3
        env.reset(seed=0)
        steps = [env.step(0) for _ in range(limit or 3)]
        assert steps[-1][4]["episode"]["r"] == pytest.approx(sum(step[1] for step in steps))
    assert gym.make(recording_id).action_space == Discrete(5)


def test_factors_expand_and_broadcast_as_categorical_does():
    head = gs.nn.ActionHead(acting(Discrete(3)), 4)
    ours = head(100 * torch.randn(2, 4))
    theirs = Categorical(probs=ours.probs[0])
    for a, b in [(ours, theirs), (ours.expand((5, 2)), theirs.expand((5, 2)))]:
        assert a.sample((7,)).shape == b.sample((7,)).shape
        torch.testing.assert_close((a.entropy(), a.mode, *a.probs), (b.entropy(), b.mode, b.probs))
        for value in (torch.tensor(1), torch.tensor([2]), b.sample((7,))):
            torch.testing.assert_close(a.log_prob(value), b.log_prob(value))
    values = torch.arange(-1, 4)
    assert ours.support.check(values).tolist() == theirs.support.check(values).tolist()
    options = torch.arange(3)[:, None]
    torch.testing.assert_close(ours.log_prob(options), theirs.log_prob(options))


def test_the_support_and_expansion_of_several_parts():
    choices = gs.nn.ActionHead(acting(MultiDiscrete([2, 3])), 1)(torch.ones(1, 1))
    assert choices.support.check(torch.tensor([[1, 2], [2, 1]])).tolist() == [True, False]
    env = gs.adapt(acting(Dict(a=Discrete(2), b=Box(0, 1))))
    one = gs.nn.ActionHead(env, 1)(torch.ones(1, 1))
    many, action = one.expand((3, 4)), one.sample()[0]
    assert many.support.check(many.sample()).tolist() == [[True] * 4] * 3
    torch.testing.assert_close(many.log_prob(action), one.log_prob(action).expand(3, 4))
    torch.testing.assert_close(many.mean, one.mean.expand(3, 4, 3))
