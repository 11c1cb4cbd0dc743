"""A batch as a VecEnv: its modes, its idle rows, and the rest of SB3 around it."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Sequence
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3 import PPO, SAC
from stable_baselines3.common import vec_env
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import QUICK_PPO, QUICK_Q, TAXI, MaskedEnv, always
from tests.batches import MODES, Corridor, Fickle, Tensors, Unknown, batch_of
from tests.helpers import SpaceEnv, needs_autoreset_modes

ONES = np.ones(3, int)


def masked():
    return Fickle(Discrete(3))


def ppo(venv, scaler=None, **options):
    kwargs = sb3.policy_kwargs(venv, scaler, **options)
    return PPO(sb3.SpecPolicy, venv, policy_kwargs=kwargs, device="cpu", **QUICK_PPO)


class Countdown(gym.Env):
    """Shows 1, 2, and at its end NaN."""

    observation_space, action_space = Box(-np.inf, np.inf), Box(10, 20)

    def reset(self, *, seed=None, options=None):
        self.shown = [np.float32([x]) for x in (np.nan, 2, 1)]
        return self.shown.pop(), {}

    def step(self, action):
        assert action in self.action_space
        return self.shown.pop(), 3.0, not self.shown, False, {}


def test_an_idle_row_repeats_what_was_acted_on_and_takes_any_action():
    venv = sb3.adapt(Unknown(batch_of(Countdown, size=1)), algorithm=SAC, idle_rows="keep")
    venv.reset()
    steps = [venv.step(np.float32([[action]])) for action in (15, 15, np.nan, 15)]
    shown = [(step[0]["observation"].item(), step[0]["idle"].item()) for step in steps]
    assert shown == [(2, 0), (2, 1), (1, 0), (2, 0)]
    assert [(step[1].item(), step[2].item()) for step in steps] == [(3, 0), (3, 1), (0, 1), (3, 0)]


def test_idle_rows_reach_no_statistic_and_have_only_their_flag():
    venv = sb3.adapt(Unknown(batch_of(Countdown, size=2)), algorithm="PPO")
    model = ppo(venv, "standard")
    model.learn(64, sb3.UpdateScalerCallback())
    fitted = gs.StandardObservationScaler().fit_with_env(venv, steps=299)
    buffer = model.rollout_buffer
    stored = gs.DictObservationScaler({"observation": "standard"}).fit(buffer)["observation"]
    assert [s.mean.item() for s in (sb3.get_scaler(model), fitted, stored)] == pytest.approx(
        [1.5] * 3, abs=0.05
    )
    batch = {"observation": np.float32([[2], [2]]), "idle": np.float32([[0], [1]])}
    encoder = gs.nn.Encoder(venv, "standard")
    encoder.update_scaler({**batch, "observation": np.float32([[1], [9]])}, clip=5)
    assert encoder(batch).tolist() == [[5, 0], [0, 1]]


def test_a_users_own_idle_is_a_feature_or_in_the_way():
    def make():
        return SpaceEnv(Dict(idle=Box(0, 1), x=Box(0, 1)))

    assert gs.nn.Encoder(make())({"idle": [[0.5]], "x": [[0.25]]}).tolist() == [[0.5, 0.25]]
    with pytest.raises(ValueError, match="has a key 'idle'.* drop='idle'"):
        sb3.adapt(batch_of(make))
    assert list(sb3.adapt(batch_of(make), drop="idle").reset()) == ["x", "idle"]


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_and_the_log_count_real_episodes(mode, tmp_path):
    def make():
        venv = sb3.adapt(batch_of(lambda: SpaceEnv(length=3), mode), algorithm=PPO)
        return VecNormalize(VecFrameStack(venv, 2))

    callback = EvalCallback(make(), n_eval_episodes=6, eval_freq=8, verbose=0, log_path=tmp_path)
    model = ppo(make()).learn(96, callback)
    assert {episode["l"] for episode in model.ep_info_buffer} == {3}
    assert np.unique(callback.evaluations_length).tolist() == [3]
    assert evaluate_policy(model, make(), 7, return_episode_rewards=True)[1] == [3] * 7


@pytest.mark.parametrize("mode", MODES)
def test_every_kind_of_policy_obeys_the_masks(mode):
    contrib = pytest.importorskip("sb3_contrib")

    def adapted(**options):
        return sb3.adapt(batch_of(masked, mode), **{"algorithm": PPO, **options})

    for model in (
        ppo(VecNormalize(adapted(mask="legal"))),
        sb3.FactorizedDQN("MultiInputPolicy", VecNormalize(adapted(mask="legal")), **QUICK_Q),
        contrib.MaskablePPO("MultiInputPolicy", adapted(mask="action_masks"), **QUICK_PPO),
        contrib.MaskablePPO(
            "MultiInputPolicy" if mode == "next_step" else "MlpPolicy", adapted(), **QUICK_PPO
        ),
    ):
        taken = model.learn(96).env.get_attr("actions")  # Each row refuses a forbidden one.
        assert set(np.concatenate(taken)) == {0, 1, 2}


def test_recurrent_ppo_starts_anew_after_an_idle_row():
    recurrent = pytest.importorskip("sb3_contrib").RecurrentPPO
    venv = sb3.adapt(Unknown(batch_of(lambda: SpaceEnv(length=2), size=1)), algorithm=PPO)
    model = recurrent(
        "MultiInputLstmPolicy", venv, policy_kwargs=sb3.policy_kwargs(venv), **QUICK_PPO
    )
    assert model.learn(16).rollout_buffer.episode_starts.ravel()[:6].tolist() == [1, 0, 1] * 2


def test_a_forbidden_action_names_its_row_and_steps_nothing():
    venv = sb3.adapt(gym.make_vec(TAXI, 3), mask="action_mask")
    masks = venv.reset()["action_mask"]
    actions = masks.argmax(1)
    with pytest.raises(ValueError, match="In row 1: The mask .* forbids the action 5.*SpecPolicy"):
        venv.step(np.where([0, 1, 0], 5, actions))
    assert venv.get_attr("_elapsed_steps") == [0] * 3
    assert np.stack(venv.env_method("action_masks")).tolist() == masks.tolist()


def test_padding_is_not_chosen():
    def make():
        return SpaceEnv(Sequence(Box(0, 1)), Discrete(60))

    venv = sb3.adapt(batch_of(make), max_length=60, selects="", algorithm=PPO)
    ppo(venv).learn(48)
    venv.reset()
    with pytest.raises(ValueError, match="In row 0: The action .*59.* which is padding"):
        venv.step(np.full(3, 59))


def test_a_wrapper_that_drops_the_flag_of_idle_rows_is_refused():
    venv = vec_env.VecExtractDictObs(sb3.adapt(Unknown(batch_of(SpaceEnv))), "observation")
    with pytest.raises(ValueError, match="flag of idle rows unreadable"):
        sb3.policy_kwargs(venv)


@needs_autoreset_modes
@pytest.mark.parametrize(
    ("make", "declared", "message"),
    [
        (lambda: Unknown(batch_of(Corridor, "same_step")), "next_step", "info has 'final_obs'"),
        (lambda: Unknown(batch_of(Corridor, "same_step")), "disabled", "info has 'final_obs'"),
        (lambda: Unknown(batch_of(Corridor)), "same_step", "without a last observation"),
        (lambda: gym.make_vec("CartPole-v1", 3), "disabled", "resets more rows than"),
    ],
)
def test_a_mode_that_the_simulator_contradicts(make, declared, message):
    def play(venv):
        venv.seed(0)
        venv.reset()
        for step in range(99):
            venv.step(np.array([0, step % 2, 1]))

    with pytest.raises(ValueError, match=message):
        play(sb3.adapt(make(), autoreset=declared))


def test_a_mode_must_be_known():
    class Silent(Tensors):
        autoreset_mode = None

    with pytest.raises(ValueError, match="Silent does not say when it resets.* autoreset="):
        sb3.adapt(Silent())
    with pytest.raises(ValueError, match="autoreset= must be one of"):
        sb3.adapt(Silent(), autoreset="soon")
    with pytest.raises(TypeError, match="autoreset= is for a batch"):
        sb3.adapt(SpaceEnv(), autoreset="disabled")
    assert sb3.adapt(Silent(), autoreset="same_step").reset()["critic"][:, 0].tolist() == [
        20,
        30,
        40,
        50,
    ]


@needs_autoreset_modes
def test_the_metadata_that_all_classes_share_says_nothing(monkeypatch):
    class Plain(gym.vector.VectorEnv):
        num_envs, single_observation_space, single_action_space = 2, Box(0, 1), Discrete(2)

    monkeypatch.setitem(gym.vector.VectorEnv.metadata, "autoreset_mode", "NextStep")
    with pytest.raises(ValueError, match="does not say when it resets"):
        sb3.adapt(Plain())


@needs_autoreset_modes
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_q_learner_needs_last_masks(kind):
    batch = batch_of(masked, "same_step", kind=kind)
    with pytest.raises(ValueError, match='a method cannot give that.* "next_step" or "disabled"'):
        sb3.adapt(batch, algorithm=sb3.FactorizedDQN, mask="action_masks")
    batch.close()


@pytest.mark.parametrize("key", ["final_obs", "final_observation"])
def test_a_simulator_of_tensors_that_reuses_them(key, device):
    if device == "meta":
        pytest.skip("it has no values")
    simulator = Tensors(device, key=key)
    venv = sb3.adapt(gym.wrappers.OrderEnforcing(simulator), mask="legal")
    first = venv.reset()
    for _ in range(2):
        shown, _, dones, infos = venv.step(np.full(4, 2))
    assert (first["policy"][:, 0].tolist(), shown["policy"][:, 0].tolist()) == (
        [0] * 4,
        [0, 2, 2, 2],
    )
    assert (dones.tolist(), infos[0]["TimeLimit.truncated"], infos[0]["episode"]["r"]) == (
        [1, 0, 0, 0],
        True,
        2,
    )
    assert infos[0]["terminal_observation"]["policy"].tolist() == [2, 2]
    assert (simulator.actions[0].device.type, simulator.actions[0].tolist()) == (device, [3] * 4)
    assert (venv.last_info["log"]["mean"], venv.get_attr("key", [1, 2])) == (2, [key] * 2)


def test_a_truncation_needs_its_last_observation():
    def second_step(**options):
        venv = sb3.adapt(Tensors(key=None), **options)
        venv.reset()
        return [venv.step(np.full(4, 2)) for _ in range(2)][1]

    with pytest.raises(ValueError, match="Row 0 was truncated.* final_observations=False"):
        second_step()
    _, _, dones, infos = second_step(final_observations=False)
    assert (dones[0], infos[0]["TimeLimit.truncated"]) == (True, False)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_reset_right_after_an_end_makes_up_no_transition(shared_memory):
    batch = batch_of(Corridor, kind=AsyncVectorEnv, shared_memory=shared_memory)
    venv = sb3.adapt(batch, algorithm=PPO)
    venv.reset()
    venv.step(np.array([0, 1, 1]))
    were_idle = venv.reset()["idle"][:, 0]
    shown = venv.step(ONES)[0]["observation"]
    venv.close()
    assert (shown + were_idle).tolist() == [1, 1, 1]


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_attributes_methods_seeds_and_frames(kind):
    batch = batch_of(lambda: gym.make("CartPole-v1", render_mode="rgb_array"), kind=kind)
    venv = sb3.adapt(batch)
    venv.seed(7)
    np.testing.assert_array_equal(
        venv.reset()["observation"][1], gym.make("CartPole-v1").reset(seed=8)[0]
    )
    venv.set_attr("gravity", 3.0)
    assert (venv.get_attr("gravity", 1), venv.has_attr("gravity")) == ([3], True)
    assert (venv.has_attr("action_masks"), venv.has_attr("wings")) == (False, False)
    with pytest.raises(AttributeError, match="no attribute 'wings'"):
        venv.get_attr("wings")
    assert venv.env_method("get_wrapper_attr", "gravity") == [3] * 3
    assert venv.render().shape == (800, 1200, 3)
    venv.close()
    assert batch.closed


def test_one_simulator_answers_for_all_rows():
    venv = sb3.adapt(gym.make_vec("CartPole-v1", 3))
    venv.set_attr("gravity", 3.0)
    assert venv.get_attr("gravity") == [3] * 3
    with pytest.raises(ValueError, match="only to all its rows"):
        venv.set_attr("gravity", 1.0, indices=0)


def test_a_row_without_its_mask_is_named():
    class Forgetful(MaskedEnv):
        def reset(self, *, seed=None, options=None):
            observation, info = super().reset(seed=seed)
            return observation, {} if seed == 1 else info

    with pytest.raises(ValueError, match="no key of the info of row 1"):
        gs.adapt(batch_of(lambda: Forgetful(Discrete(2))), mask="legal").reset(seed=0)


class Counters(gym.vector.VectorEnv):
    """Row ``n`` ends after ``n + 2`` steps, and nothing resets by itself. It states no mode."""

    num_envs, single_observation_space, single_action_space = 2, Box(0, np.inf), Discrete(2)
    observation_space = Box(0, np.inf, (2, 1))

    def __init__(self, obeys=True):
        self.metadata, self.obeys, self.counts = {}, obeys, np.zeros((2, 1), np.float32)

    def reset(self, *, seed=None, options=None):
        self.counts[options["reset_mask"] if options and self.obeys else ...] = 0
        return self.counts, {}

    def step(self, actions):
        assert type(actions) is np.ndarray
        self.counts += 1
        return self.counts, np.ones(2), self.counts[:, 0] >= [2, 3], np.zeros(2, bool), {}


def two_steps(env):
    env.reset()
    return [env.step([0, 0]) for _ in range(2)][-1]


@needs_autoreset_modes
def test_a_guessed_mode_must_prove_itself():
    assert two_steps(sb3.adapt(Counters(), autoreset="disabled"))[0].tolist() == [[0], [2]]
    with pytest.raises(ValueError, match="resets more rows than those of a reset_mask"):
        two_steps(sb3.adapt(Counters(obeys=False), autoreset="disabled"))


@needs_autoreset_modes
@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("is_told_inside", [False, True])
def test_a_scaler_between_counts_each_row_once_and_the_simulator_gets_arrays(
    is_told_inside, device
):
    inner = gs.adapt(Counters(), autoreset="disabled") if is_told_inside else Counters()
    scaling = gs.wrappers.vector.ScaleObservation(inner, "standard", device=device)
    two_steps(sb3.adapt(scaling, autoreset=None if is_told_inside else "disabled"))
    assert (scaling.scaler.count, scaling.scaler.mean.item()) == (7, pytest.approx(6 / 7))


def test_a_drawn_seed_fits_int32_and_a_single_environment_is_no_batch(tmp_path):
    env = sb3.adapt(gym.make_vec("CartPole-v1", 2))
    assert max(env.seed()[0] for _ in range(40)) < 2**31
    ppo(env).save(tmp_path / "m")
    with pytest.raises(ValueError, match="trained on a batch with idle rows"):
        sb3.export_agent(PPO.load(tmp_path / "m"), tmp_path / "a.pt2", gym.make("CartPole-v1"))


@needs_autoreset_modes
def test_a_reset_of_some_rows_leaves_the_others_ignored():
    envs = gs.adapt(batch_of(Corridor), algorithm=SAC)
    envs.reset()
    envs.step(np.float32([[1, 0]] * 3))
    envs.reset(options={"reset_mask": np.array([True, False, False])})
    with pytest.raises(ValueError, match="scores that are numbers"):
        envs.step(np.full((3, 2), np.nan))
    assert envs.step(np.float32([[0, 1], [np.nan] * 2, [np.nan] * 2]))[0].tolist() == [1, 0, 0]


@needs_autoreset_modes
def test_a_reset_of_some_rows_keeps_the_masks_of_the_others():
    envs = gs.adapt(
        batch_of(lambda: always(Discrete(3), np.int8([0, 1, 0])), "disabled"), mask="legal"
    )
    envs.reset()
    shown, _ = envs.reset(options={"reset_mask": np.array([True, False, False])})
    assert shown["action_mask"].tolist() == [[0, 1, 0]] * 3


def test_an_idle_row_may_choose_padding():
    class LastJob(gym.Env):
        observation_space = Sequence(Box(0, 1))
        action_space = gym.spaces.OneOf([Discrete(3), Box(0, 1)])

        def reset(self, *, seed=None, options=None):
            return (np.float32([1]),), {}

        def step(self, action):
            return (), 1.0, True, False, {}

    venv = sb3.adapt(Unknown(batch_of(LastJob)), max_length=3, selects="", algorithm=PPO)
    first_job = np.zeros((3, *venv.action_space.shape), np.float32)
    venv.reset()
    assert [venv.step(first_job)[1].tolist() for _ in range(2)] == [[1, 1, 1], [0, 0, 0]]


def test_a_dense_last_observation_counts_only_where_its_flag_is_set():
    class Flagged(Tensors):
        def step(self, action):
            *result, info = super().step(action)
            return *result, {**info, "_final_obs": torch.zeros(4, dtype=torch.bool)}

    venv = sb3.adapt(Flagged())
    venv.reset()
    venv.step(np.ones(4, int))
    with pytest.raises(ValueError, match="Row 0 was truncated"):
        venv.step(np.ones(4, int))


def test_an_episode_has_no_reward_of_a_filler_step_or_from_before_a_reset():
    paying = gym.wrappers.vector.TransformReward(
        Unknown(batch_of(Corridor)), lambda rewards: rewards + 10
    )
    venv = sb3.adapt(paying, algorithm=PPO)
    venv.reset()
    venv.step(ONES)
    venv.reset()
    steps = [venv.step(ONES) for _ in range(5)]
    assert [step[1][0] for step in steps] == [10, 11, 0, 10, 11]
    episodes = [steps[n][3][0]["episode"] for n in (1, 4)]
    assert [(episode["r"], episode["l"]) for episode in episodes] == [(21, 2)] * 2


def test_a_row_gets_only_the_info_that_it_gave():
    class Proud(Corridor):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"is_success": True} if result[1] else {}

    venv = sb3.adapt(batch_of(Proud), algorithm=PPO)
    venv.reset()
    venv.step(ONES)
    infos = venv.step(np.array([0, 1, 0]))[3]
    assert [info.get("is_success") for info in infos] == [None, True, None]
