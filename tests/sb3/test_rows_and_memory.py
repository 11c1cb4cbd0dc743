"""selects= on the rows of a Box and with plain options, and RecurrentSpecPolicy."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary
from stable_baselines3 import PPO
from torch.testing import assert_close

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import MaskedEnv
from tests.agent_helpers import Tape, assert_repeats, exported, make_lively, record
from tests.helpers import SpaceEnv, run_python
from tests.made import made
from tests.structures import ITEMS

ROWS = spaces.Dict(rows=Box(-1, 1, (4, 3)), x=Box(-1, 1, (2,)))


@torch.no_grad()
def probs_of(model, observation):
    seen = model.policy.obs_to_tensor(observation)[0]
    return model.policy.get_distribution(seen).distribution.probs[0][0].detach().cpu()


def test_the_rows_of_a_box_share_their_weights_and_their_statistics(tmp_path):
    def model_for(count):
        observation = spaces.Dict(rows=Box(-1, 1, (count, 3)), x=ROWS["x"])
        env = Tape(MaskedEnv(Discrete(count + 1), observation), lambda _, info: info["legal"])
        return made("PPO", env, selects="rows", mask="legal", frames=2).learn(32)

    def shapes(model):
        return {name: weight.shape for name, weight in model.policy.named_parameters()}

    model = make_lively(model_for(4))
    assert shapes(model) == shapes(model_for(7))
    scaled = sb3.get_scaler(model)["rows"](torch.ones(4, 3))
    assert_close(scaled, scaled[:1].expand(4, 3))
    assert assert_repeats(exported(model, tmp_path / "agent.pt2"), record(model, 12)) > 2


def test_the_probabilities_follow_the_rows_of_a_box():
    env = sb3.adapt(SpaceEnv(Box(-9, 9, (4, 3)), Discrete(5)), selects="")
    model = make_lively(PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env)))
    rows = np.random.default_rng(0).uniform(-9, 9, (4, 3)).astype(np.float32) / 2
    probs = probs_of(model, rows).log()
    # Only a faint embedding of its position tells a row where it is.
    assert_close(
        probs_of(model, rows[::-1].copy()).log(),
        probs[[3, 2, 1, 0, 4]],
        atol=0.1 * probs.std().item() + 0.5,
        rtol=0,
    )
    assert probs.std() > 2


def test_plain_options_follow_the_elements_and_are_never_padding():
    bare = SpaceEnv(ITEMS, Discrete(5))
    bare.observation_space = spaces.Sequence(ITEMS.feature_space)
    bare.observation_space.sample = lambda: ()
    env = sb3.adapt(bare, selects="", max_length=3)
    model = PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env))
    observation = env.reset()[0]
    assert (probs_of(model, observation) > 0).tolist() == [False, False, False, True, True]
    observation["mask"][:2] = True
    assert (probs_of(model, observation) > 0).tolist() == [True, True, False, True, True]
    env.reset()
    env.step(4)
    with pytest.raises(ValueError, match="chooses row 0 of 0"):
        env.step(0)


@pytest.mark.parametrize(
    ("observation", "action", "options", "kind", "message"),
    [
        (ROWS, Discrete(3), {"selects": "rows"}, ValueError, "needs 4 options"),
        (ROWS, Discrete(4), {"selects": "x"}, KeyError, r"Use one of \['rows'\]"),
        (ROWS, spaces.Sequence(Discrete(2)), {"each": "rows"}, TypeError, "always has 4 rows"),
        (
            ROWS,
            MultiBinary(4),
            {"each": "rows", "tags": {"rows": "pixels"}},
            ValueError,
            "an image",
        ),
    ],
)
def test_rows_that_do_not_fit_are_refused(observation, action, options, kind, message):
    with pytest.raises(kind, match=message):
        gs.adapt(SpaceEnv(observation, action), **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"enable_critic_lstm": False}, {"enable_critic_lstm": False, "shared_lstm": True}],
)
def test_without_a_mask_the_recurrent_policy_is_that_of_sb3_contrib(options):
    contrib = pytest.importorskip("sb3_contrib")
    settings = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "learning_rate": 0}
    settings["policy_kwargs"] = {"lstm_hidden_size": 4, **options}
    ours = contrib.RecurrentPPO(sb3.RecurrentSpecPolicy, SpaceEnv(None, Discrete(3)), **settings)
    stock = contrib.RecurrentPPO("MlpLstmPolicy", SpaceEnv(None, Discrete(3)), **settings).policy
    stock.load_state_dict(make_lively(ours).policy.state_dict())
    batch = next(ours.learn(16).rollout_buffer.get(16))
    given = (
        batch.observations,
        batch.actions.long().flatten(),
        batch.lstm_states,
        batch.episode_starts,
    )
    assert_close(ours.policy.evaluate_actions(*given), stock.evaluate_actions(*given))
    given = batch.observations, batch.lstm_states, batch.episode_starts, True
    assert_close(ours.policy(*given), stock(*given))


@pytest.mark.parametrize("has_lstm", [True, False])
def test_make_gives_recurrent_ppo_a_policy_that_obeys_and_keeps_leaves_for_the_critic(
    has_lstm, tmp_path
):
    pytest.importorskip("sb3_contrib")
    env = Tape(MaskedEnv(Discrete(4), ROWS), lambda _, info: info["legal"])
    networks = {"lstm_hidden_size": 4, "enable_critic_lstm": has_lstm}
    model = made("RecurrentPPO", env, mask="legal", critic_only="rows", policy_kwargs=networks)
    critic = model.policy.lstm_critic if has_lstm else model.policy.critic
    before = next(critic.parameters()).clone()
    model.learn(32).policy.save(tmp_path / "policy")
    assert before.shape[1] == 14
    assert not torch.equal(before, next(critic.parameters()))
    loaded = sb3.RecurrentSpecPolicy.load(tmp_path / "policy")
    assert_close(loaded.state_dict(), model.policy.state_dict())
    if has_lstm:
        agent = exported(make_lively(model), tmp_path / "agent.pt2")
        assert assert_repeats(agent, record(model, 12)) > 1


def test_only_the_recurrent_policy_needs_sb3_contrib():
    code = """
import sys
sys.modules["sb3_contrib"] = None
from gym_specs.sb3 import *
from gym_specs import sb3
try:
    sb3.RecurrentSpecPolicy
except ImportError as error:
    print(error)
"""
    assert "pip install sb3-contrib" in run_python("-c", code)


@pytest.mark.parametrize(
    ("tag", "rows"),
    [
        ("nullable", Box(-9, 9, (3, 2))),
        ("id", Box(0, 5, (3, 2), np.int64)),
        ("angle", Box(0, 6, (3, 2))),
    ],
)
def test_the_rows_of_a_box_keep_their_meaning(tag, rows):
    model = made("PPO", SpaceEnv(rows, Discrete(3)), tags=tag, selects="").learn(32)
    seen = np.array([[1, 2], [3, np.nan if tag == "nullable" else 4], [5, 0]], rows.dtype)
    assert probs_of(model, seen).sum().item() == pytest.approx(1)
    (encoder,) = model.policy.features_extractor.encoders
    assert encoder.sequence.elements.width == (32 if tag == "id" else 4)
