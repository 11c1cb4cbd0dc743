"""Ids, angles, gaps and heavy tails through ``make``, ``load``, export and ``inspect``."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import gym_specs as gs
from gym_specs import sb3
from gym_specs._cli import main
from tests.agent_helpers import Tape, assert_repeats, make_lively, needs_onnx, record
from tests.helpers import SpaceEnv
from tests.made import made
from tests.tables import IN_ROWS, TAGS, Gappy, rows, table


def test_make_takes_many_options_for_ids_unless_told_otherwise():
    space = Dict(
        few=Discrete(1024),
        many=Discrete(1025),
        said=Discrete(2000),
        huge=Discrete(2**40),
        rows=Sequence(MultiDiscrete([2, 3000])),
    )
    model = made(PPO, SpaceEnv(space), tags={"said": "state"}, drop="huge", max_length=3)
    assert gs.observation_spec(model.env).paths("id") == [("many",), ("rows/elements",)]
    own = {"features_extractor_class": FlattenExtractor}
    model = made(PPO, SpaceEnv(Discrete(2000)), policy_kwargs=own)
    assert model.observation_space == Discrete(2000)


def test_a_model_of_a_table_counts_each_value_once_and_loads(tmp_path):
    envs = []

    def recorded():
        envs.append(table())
        return envs[-1]

    model = made(PPO, recorded, tags=TAGS, scaler="symlog").learn(16)
    model.save(tmp_path / "table")
    loaded = sb3.load(tmp_path / "table", table)
    observation = model.env.reset()
    with torch.no_grad():
        values = [
            m.policy.predict_values(m.policy.obs_to_tensor(observation)[0]) for m in (model, loaded)
        ]
    assert values[0].isfinite().all()
    assert values[0] == values[1]
    scaler = sb3.get_scaler(loaded.learn(16))["lab"]
    assert scaler.count == 16
    assert (scaler.present < 16).all()
    np.testing.assert_allclose(scaler.mean, np.log(101), atol=0.02)


def test_the_rows_of_a_box_that_are_chosen_from_keep_their_meaning():
    ids = made(
        PPO, SpaceEnv(Dict(r=Box(2, 9, (4, 2), int)), Discrete(4)), tags="id", selects="r"
    ).learn(16)
    tables = [m for m in ids.policy.modules() if isinstance(m, torch.nn.Embedding)]
    assert [table.num_embeddings for table in tables] == [8]
    env = Gappy(Dict(lab=Box(-np.inf, np.inf, (4, 2))), Discrete(4))
    scaler = sb3.get_scaler(made(PPO, env, tags="nullable", selects="lab").learn(32))["lab"]
    np.testing.assert_allclose(scaler.mean, [[100, 100]], atol=1)


def test_a_grid_of_ids_that_sb3_transposes_reaches_the_network_as_it_was():
    bare = SpaceEnv(Box(0, 255, (4, 5, 3), np.uint8))
    model = made(PPO, DummyVecEnv([lambda: bare]), tags="id")
    (leaf,) = model.policy.features_extractor._inputs
    ids = leaf.prepare(torch.tensor(model.env.reset()).float())
    assert ids.tolist() == [bare.observations[-1].tolist()]


def test_her_gets_the_rewards_of_goals_that_make_takes_for_ids():
    env = BitFlippingEnv(11, max_steps=3, discrete_obs_space=True)
    model = made(DQN, env, replay_buffer_class=HerReplayBuffer).learn(8)
    batch = model.replay_buffer.sample(32)
    are_reached = batch.next_observations["achieved_goal"] == batch.observations["desired_goal"]
    assert 0 < are_reached.sum() < 32
    assert batch.rewards.tolist() == (are_reached.float() - 1).tolist()


def test_vec_normalize_may_not_touch_them():
    env = DummyVecEnv([lambda: sb3.adapt(table(), TAGS)])
    with pytest.raises(ValueError, match="VecNormalize changes .*'lab'.* NULLABLE"):
        sb3.policy_kwargs(VecNormalize(env, norm_obs_keys=["lab"]))


@pytest.mark.slow
@needs_onnx
def test_an_onnx_agent_takes_gaps_and_refuses_inf_and_unknown_ids(tmp_path):
    model = made("DQN", lambda: Tape(table()), tags=TAGS, frames=2, scaler="symlog").learn(24)
    sb3.export_agent(make_lively(model), tmp_path / "table.onnx", ignore=[Tape])
    agent = gs.load_agent(tmp_path / "table.onnx")
    episodes = record(model, 30)
    assert assert_repeats(agent, episodes) == 2
    row = episodes[0][0][0]
    with pytest.raises(ValueError, match="At 'lab'.*got inf"):
        agent({**row, "lab": [np.nan, np.inf, 0]})
    with pytest.raises(ValueError, match="At 'heading'.*got nan"):
        agent({**row, "heading": np.nan})
    with pytest.raises(ValueError, match="At 'stores'.*an id within.*got -2"):
        agent({**row, "stores": [-2, 0]})


@pytest.mark.slow
def test_a_pt2_agent_takes_gaps_in_elements_that_only_the_policy_was_told_of(tmp_path):
    env = sb3.adapt(Tape(rows()), max_length=30)
    kwargs = sb3.policy_kwargs(env, tags=IN_ROWS)
    model = make_lively(PPO("MultiInputPolicy", env, policy_kwargs=kwargs, seed=0))
    sb3.export_agent(model, tmp_path / "rows.pt2", ignore=[Tape])
    agent = gs.load_agent(tmp_path / "rows.pt2")
    assert json.loads(agent._runtime.manifest)["version"] == 3
    episodes = record(model, 10)
    assert_repeats(agent, episodes)
    row = episodes[0][0][0]
    with pytest.raises(ValueError, match="an id within.*got 2"):
        agent({**row, "items": ({**row["items"][0], "kind": 2},)})


def test_a_conversion_passes_gaps_on():
    conversion = gs.conversion_of(gs.adapt(table(), TAGS))
    batch = {"product": [10], "stores": [[0, 1]], "heading": [1.0], "lab": [[np.nan, 1, 2]]}
    seen = conversion.encode_observations(batch)
    assert seen["product"].tolist() == [[0]]
    np.testing.assert_array_equal(seen["lab"], batch["lab"])


class Prices(Gappy):
    def __init__(self):
        anything = {key: Box(-np.inf, np.inf, (2,)) for key in ("lab", "price", "size")}
        super().__init__(Dict(anything))

    def _observe(self):
        return {**super()._observe(), "price": self.np_random.lognormal(0, 4, 2).astype(np.float32)}


def test_inspect_suggests_what_the_values_call_for(capsys, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Prices-v0", Prices)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert main(["inspect", spec.id, "--steps", "300"]) == 0
    printed = capsys.readouterr().out
    assert "The numbers at ['price'] have heavy tails" in printed
    assert "make(PPO, 'Prices-v0', tags={'lab': 'nullable'}, scaler='symlog')" in printed


def test_a_recurrent_policy_takes_ids_that_do_not_start_at_zero():
    env = SpaceEnv(Dict(product=Box(1, 100, (1,), np.int64)))
    model = made("RecurrentPPO", gym.wrappers.TimeLimit(env, 5), tags={"product": "id"})
    table = model.policy.features_extractor.encoders[0].things.weight
    before = table.clone()
    model.learn(16)
    seen = np.unique(model.rollout_buffer.observations["product"]) - 1
    assert (table != before).any(1).nonzero().ravel().tolist() == seen.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metadata": "id"}, "needs integers"),
        ({"metadata": "angle", "dtype": torch.int64}, "needs floats"),
        ({"metadata": ["angle", "nullable"]}, "exclude each other"),
    ],
)
def test_a_spec_refuses_a_meaning_that_it_would_lose(options, message):
    with pytest.raises(ValueError, match=message):
        gs.Bounded(0, 5000, (1,), **options)
