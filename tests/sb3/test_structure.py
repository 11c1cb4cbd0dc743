"""Masks, padding and text reach the policy unharmed, or the stack is refused."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence, Text
from gymnasium.wrappers import FilterObservation, FlattenObservation, FrameStackObservation
from stable_baselines3 import PPO
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

import gym_specs as gs
from gym_specs import sb3
from gym_specs.wrappers._adapt._findings import findings
from tests.action_helpers import QUICK_PPO, QUICK_Q, MaskedEnv
from tests.helpers import SpaceEnv

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def first_always(space, rng):
    return np.int8([1, *rng.integers(2, size=2)])


def masked(space=None, **options):
    return sb3.adapt(MaskedEnv(Discrete(3), space, first_always), mask="legal", **options)


def with_text():
    return sb3.adapt(SpaceEnv(Dict(x=Box(0, 1, (2,)), word=Text(3))))


def padded():
    return sb3.adapt(SpaceEnv(Dict(x=Box(0, 1, (2,)), jobs=Sequence(Box(0, 1)))), max_length=30)


def vectorized(env):
    return DummyVecEnv([lambda: env])


@pytest.mark.parametrize(
    ("shape", "tag"), [((7, 7, 3), "state"), ((12, 8, 8), "pixels"), ((40, 40), "pixels")]
)
def test_whole_numbers_behind_vec_normalize_are_refused(shape, tag):
    venv = VecNormalize(vectorized(sb3.adapt(SpaceEnv(Box(0, 255, shape, np.uint8)), tag)))
    with pytest.raises(ValueError, match="VecNormalize makes fractions of the whole numbers"):
        sb3.policy_kwargs(venv)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FlattenObservation(masked()), "FlattenObservation drops the action mask"),
        (
            lambda: FilterObservation(masked(), ["observation"]),
            "FilterObservation drops the action",
        ),
        (lambda: FlattenObservation(padded()), "FlattenObservation drops the padded values"),
        (lambda: VecNormalize(VecNormalize(vectorized(masked()))), "A second VecNormalize"),
        (
            lambda: vec_env.VecExtractDictObs(vectorized(masked()), "observation"),
            "VecExtractDictObs",
        ),
        (
            lambda: VecFrameStack(VecNormalize(vectorized(SpaceEnv(Box(0, 1)))), 2),
            "one frame, repeated",
        ),
    ],
)
def test_what_only_some_policies_bear_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        sb3.policy_kwargs(make())


def test_masks_text_and_padding_survive_these_stacks():
    for env in (
        VecNormalize(VecFrameStack(vectorized(FrameStackObservation(masked(), 2)), 2)),
        VecNormalize(VecFrameStack(vectorized(with_text()), 2), norm_obs_keys=["x"]),
        vec_env.VecExtractDictObs(VecNormalize(vectorized(with_text())), "x"),
        VecNormalize(vectorized(FilterObservation(padded(), ["x"]))),
        FilterObservation(padded(), ["jobs/elements", "jobs/mask"]),
    ):
        kwargs = sb3.policy_kwargs(env)
        model = PPO(sb3.SpecPolicy, env, policy_kwargs=kwargs, device="cpu", **QUICK_PPO).learn(16)
        assert np.isfinite(model.policy.parameters_to_vector()).all()


def test_an_unknown_wrapper_that_moves_the_flags_is_refused():
    env = masked()
    space = Dict({**env.observation_space.spaces, "action_mask": Box(0, 3, (3,))})
    moved = gym.wrappers.TransformObservation(
        env, lambda seen: {**seen, "action_mask": 1 + 2 * seen["action_mask"]}, space
    )
    with pytest.raises(ValueError, match="TransformObservation drops the action mask"):
        sb3.policy_kwargs(moved)


def test_the_keys_that_are_advised_for_vec_normalize_hold_no_structure():
    space = Dict(x=Box(0, 1, (2,)), word=Text(3))
    with pytest.raises(ValueError, match=r"norm_obs_keys=\['x'\]"):
        sb3.policy_kwargs(VecNormalize(vectorized(masked(space))))


def test_text_behind_vec_normalize_is_refused():
    venv = VecNormalize(vectorized(with_text()))
    with pytest.raises(ValueError, match=r"VecNormalize .* \['word'\].* norm_obs_keys=\['x'\]"):
        sb3.policy_kwargs(venv)
    with pytest.raises(ValueError, match="At 'word': .* norm_obs_keys of any VecNormalize"):
        PPO(sb3.SpecPolicy, venv, device="cpu", **QUICK_PPO).learn(16)
    with pytest.raises(ValueError, match="makes fractions"):
        sb3.policy_kwargs(venv, tags={"word": "state"})


def flattened_mask():
    return FlattenObservation(masked())


def stacked_padding():
    return FrameStackObservation(padded(), 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (flattened_mask, "FlattenObservation drops the action mask"),
        (stacked_padding, "FrameStackObservation stacks frames of padded leaves"),
    ],
)
def test_wrappers_in_worker_processes_are_named(make, message):
    venv = SubprocVecEnv([make], "fork")
    with pytest.raises(ValueError, match=message):
        sb3.policy_kwargs(venv)
    venv.close()


def test_inspect_reports_the_same_problems():
    assert "FlattenObservation drops the action mask" in next(findings(flattened_mask())).problem


@pytest.mark.parametrize(("option", "flags"), [("standard", [0, 1]), ("auto", [-1, 1])])
def test_a_stacked_mask_stays_readable_and_a_feature(option, flags):
    env = gs.ScaleObservation(FrameStackObservation(masked(), 2), option)
    model = PPO(
        sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env), device="cpu", **QUICK_PPO
    )
    model.learn(64)
    assert np.unique(model.rollout_buffer.observations["action_mask"]).tolist() == flags
    assert set(env.unwrapped.actions) == {0, 1, 2}
    assert model.policy.features_extractor.features_dim == 2 * (2 + 3)


def test_a_stored_scaler_still_scales_a_stacked_mask_and_fitting_obeys_it():
    env = FrameStackObservation(masked(), 2)
    scaler = gs.scaler_for(env.observation_space, overrides={"action_mask": "standard"})
    scaler.fit_with_env(env, steps=50)
    assert len(env.unwrapped.actions) == 50
    scaled = gs.ScaleObservation(env, scaler.to_config())
    assert scaled.reset(seed=0)[0]["action_mask"][:, 0].tolist() == [0, 0]
    with pytest.raises(ValueError, match="ScaleObservation drops the action mask"):
        sb3.policy_kwargs(scaled)


class OpensLast(MaskedEnv):
    """Its last option is allowed only on a truncated step, and its first only there is not."""

    def __init__(self):
        super().__init__(Discrete(3), draw=lambda *_: np.int8([1, 1, 0]), length=999)

    def step(self, action):
        observation, reward, *_ = super().step(action)
        is_last = self.steps == 300
        return (
            observation,
            reward,
            False,
            is_last,
            {"legal": np.int8([0, 1, 1]) if is_last else self.mask},
        )


def test_a_target_reads_a_last_mask_right_behind_vec_normalize():
    venv = VecNormalize(vectorized(sb3.adapt(OpensLast(), mask="legal")))
    options = {**QUICK_Q, "buffer_size": 400, "learning_starts": 400}
    model = sb3.FactorizedDQN("MultiInputPolicy", venv, device="cpu", **options).learn(304)
    venv.obs_rms["action_mask"].update(np.tile([0, 1, 1], (300, 1)))
    batch = model.replay_buffer._get_samples(np.array([298, 299]), venv)
    assert model.q_net.head.allowed(batch.next_observations).tolist() == [[1, 1, 0], [0, 1, 1]]


class OwnMask(SpaceEnv):
    def __init__(self, key="action_mask"):
        super().__init__(Dict({"x": Box(0, 1), key: MultiBinary(3)}), Discrete(3))
        self.key = key

    def _observe(self):
        observation = super()._observe()
        observation[self.key][self.np_random.integers(3)] = 1
        return observation

    def step(self, action):
        assert self.observations[-1][self.key][action]
        return super().step(action)


@pytest.mark.parametrize("key", ["action_mask", "legal"])
def test_a_leaf_that_is_tagged_as_a_mask_is_obeyed(key):
    env = OwnMask(key)
    options = {"policy_kwargs": sb3.policy_kwargs(env, tags={key: "mask"}), "device": "cpu"}
    PPO(sb3.SpecPolicy, env, **options, **QUICK_PPO).learn(64)
    sb3.FactorizedDQN("MultiInputPolicy", env, **options, **QUICK_Q).learn(64)
    assert np.bincount(env.actions).min() > 10


def test_a_mask_that_nothing_obeys_is_asked_about():
    with pytest.warns(UserWarning, match=r"nothing obeys. Use .*mask='action_mask'"):
        sb3.adapt(OwnMask())
    for options in (
        {"mask": "action_mask"},
        {"drop": "action_mask"},
        {"tags": {"action_mask": "state"}},
    ):
        sb3.adapt(OwnMask(), **options)
    env = SpaceEnv(Dict(x=Box(0, 1), legal=MultiBinary(2)), Discrete(3))
    with pytest.raises(ValueError, match="hidden but not obeyed"):
        PPO(
            sb3.SpecPolicy,
            env,
            policy_kwargs=sb3.policy_kwargs(env, tags={"legal": "mask"}),
            device="cpu",
        )


def test_the_statistics_of_vec_normalize_serve_a_masked_policy():
    env = masked(Dict(x=Box(5, 9, (2,))))
    venv = VecNormalize(vectorized(env))
    for _ in range(3):
        shown = venv.reset()
    kwargs = sb3.policy_kwargs(env, sb3.scaler_from_vec_normalize(venv))
    policy = PPO(sb3.SpecPolicy, env, policy_kwargs=kwargs, device="cpu").policy
    features = policy.extract_features(policy.obs_to_tensor(venv.get_original_obs())[0])
    torch.testing.assert_close(features, torch.tensor(shown["x"]))


def test_an_observation_of_only_a_mask_is_refused():
    with pytest.raises(ValueError, match="holds only a mask"):
        sb3.policy_kwargs(FilterObservation(masked(), ["action_mask"]), "auto")


def test_a_frame_stack_hides_a_single_observation_space():
    venv = vectorized(gym.make("CartPole-v1"))
    venv.single_observation_space = venv.observation_space
    assert gs.observation_spec(VecFrameStack(venv, 4)).shape == (16,)


class OwnBoxMask(OwnMask):
    def __init__(self):
        super().__init__("legal")
        self.observation_space["legal"] = Box(0, 1, (3,), np.int8)


def test_a_scaled_mask_of_ones_own_is_refused():
    with pytest.raises(ValueError, match="ScaleObservation drops the action mask"):
        sb3.policy_kwargs(gs.ScaleObservation(OwnBoxMask(), "standard"), tags={"legal": "mask"})


@pytest.mark.parametrize("is_tagged_inside", [True, False])
def test_a_stacked_mask_of_ones_own_is_obeyed(is_tagged_inside):
    tags, env = {"legal": "mask"}, OwnBoxMask()
    env = FrameStackObservation(gs.TagObservation(env, tags) if is_tagged_inside else env, 2)
    kwargs = sb3.policy_kwargs(env, tags=None if is_tagged_inside else tags)
    PPO(sb3.SpecPolicy, env, policy_kwargs=kwargs, device="cpu", **QUICK_PPO).learn(32)
    assert len(env.unwrapped.actions) == 32


def test_weights_that_never_obeyed_a_tagged_leaf_act_as_before():
    env, shown = OwnMask("legal"), {"x": np.float32([0]), "legal": np.int8([1, 0, 0])}
    kwargs = sb3.policy_kwargs(env, tags={"legal": "mask"})
    policy = PPO(sb3.SpecPolicy, env, policy_kwargs=kwargs, device="cpu").policy
    policy.action_net.bias.data[2] = 9
    policy.load_state_dict(policy.state_dict())
    assert policy.predict(shown, deterministic=True)[0] == 0
    of_0_2_0 = {key: x for key, x in policy.state_dict().items() if "tagged_mask" not in key}
    with pytest.warns(UserWarning, match="hidden but not obeyed"):
        policy.load_state_dict(of_0_2_0)
    assert policy.predict(shown, deterministic=True)[0] == 2


def test_unusual_stacks_are_read_without_a_warning():
    image = SpaceEnv(Dict(i=Box(0, 255, (40, 40, 1), np.uint8)))
    assert sb3.policy_kwargs(VecNormalize(VecFrameStack(vectorized(image), 4)))
    assert sb3.policy_kwargs(FilterObservation(FrameStackObservation(with_text(), 2), ["x"]))
    declaring = gym.Wrapper(gym.Env())
    declaring.observation_space, declaring.action_space = Box(0, 4), Discrete(2)
    assert gs.ScaleObservation(declaring).observation(np.float32([1])) == -0.5
