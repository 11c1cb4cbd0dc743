"""depends=, distinct= and each= in training, batches, games and agents.

``Ruled`` fails at any illegal action, so each run here is also a check of all that it played.
"""

import itertools
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from stable_baselines3 import PPO, SAC
from torch.testing import assert_close

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import always
from tests.agent_helpers import Tape as BareTape
from tests.agent_helpers import (
    assert_repeats,
    assert_repeats_without_torch,
    assert_same_action,
    exported,
    make_lively,
    needs_onnx,
    record,
    stacked,
)
from tests.helpers import SpaceEnv
from tests.made import made
from tests.structures import ITEMS, Ruled, Rules, ruled_game

EVERYTHING = Rules("both", "keys", "sequence", speed=True, selects=True)
SMALL = Rules("chain", None, "sequence", selects=True)


def taped(rules):
    return lambda: BareTape(Ruled(rules), lambda env, info: info.get("legal"))


def assert_scored_as_drawn(model):
    batch = next(model.rollout_buffer.get())
    _, log_prob, _ = model.policy.evaluate_actions(batch.observations, batch.actions)
    assert_close(log_prob, batch.old_log_prob, atol=1e-3, rtol=0)


@pytest.mark.parametrize("seed", range(9))
def test_training_sends_only_legal_actions_and_scores_them_as_drawn(seed):
    rules = Rules.drawn(seed, numbers=True)
    model = made("PPO", lambda: Ruled(rules), learning_rate=0, scaler=None, **rules.options)
    assert_scored_as_drawn(make_lively(model).learn(16))


@pytest.mark.parametrize("algorithm", ["A2C", "TRPO", "RecurrentPPO"])
def test_the_other_actor_critics_train_every_head_and_resume(algorithm, tmp_path):
    model = made(algorithm, lambda: Ruled(SMALL), **SMALL.options)
    before = [weight.clone() for weight in model.policy.stages.parameters()]
    model.learn(32).save(tmp_path / "model")
    assert not any(map(torch.equal, before, model.policy.stages.parameters()))
    loaded = sb3.load(tmp_path / "model", lambda: Ruled(SMALL))
    assert_close(loaded.policy.state_dict(), model.policy.state_dict())
    assert loaded.learn(16).num_timesteps == 16


def test_load_refuses_another_structure(tmp_path):
    env = sb3.adapt(Ruled(SMALL), **SMALL.options)
    PPO(sb3.SpecPolicy, env, policy_kwargs=sb3.policy_kwargs(env)).save(tmp_path / "model")
    PPO.load(tmp_path / "model", env)
    options = SMALL.options | {"depends": {"b": "a", "c": "b"}}
    with pytest.raises(ValueError, match="Action spaces do not match"):
        PPO.load(tmp_path / "model", sb3.adapt(Ruled(SMALL), **options))


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "masked"), [("FactorizedDQN", True), ("MaskablePPO", False)])
@pytest.mark.long
def test_those_of_flat_masks_get_one_discrete_of_the_legal_actions(algorithm, masked, tmp_path):
    rules = Rules("chain", "keys", selects=True, masked=masked)
    env = sb3.adapt(Ruled(rules), algorithm=algorithm, **rules.options)
    observation, bare = env.reset(seed=0)[0], env.unwrapped
    count = len(bare.seen["items"])
    legal = [rules.allows(bare.mask, count, action) for action in rules.members(count)]
    assert env.action_space == Discrete(4 * 2 * 3 * 4 * 4)
    assert env.action_masks().tolist() == observation["action_mask"].tolist() == legal
    model = make_lively(made(algorithm, taped(rules), **rules.options).learn(16))
    assert assert_repeats(exported(model, tmp_path / "agent.pt2"), record(model, 9)) > 3


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "rules", "suffix", "options"),
    [
        (
            "RecurrentPPO",
            Rules(None, "array", "stacked", one_of=True),
            ".pt2",
            {"stochastic": True},
        ),
        pytest.param("PPO", EVERYTHING, ".onnx", {"stochastic": True}, marks=needs_onnx),
        pytest.param(
            "PPO",
            Rules("chain", "array", "numbers", one_of=True, masked=False),
            ".onnx",
            {"stochastic": True, "portable": True},
            marks=needs_onnx,
        ),
    ],
)
def test_an_agent_repeats_the_model_and_samples_legal_actions(
    algorithm, rules, suffix, options, tmp_path
):
    model, path = make_lively(made(algorithm, taped(rules), **rules.options)), tmp_path / "agent"
    agent = exported(model, path.with_suffix(suffix), **options)
    assert '"version": 3' in agent._runtime.manifest
    episodes = record(model, 9)
    assert assert_repeats(agent, episodes) > 3
    if suffix == ".onnx":
        assert_repeats_without_torch(path.with_suffix(suffix), episodes)
    for observation, mask, _ in itertools.chain(*episodes * (10 if options else 0)):
        rules.require_legal(observation, mask, agent(observation, mask, deterministic=False))


def test_an_agents_samples_have_the_frequencies_of_the_model(tmp_path):
    env = sb3.adapt(SpaceEnv(Box(0, 1), MultiDiscrete([3] * 4)), distinct=[0, 1], depends={3: 2})
    model = make_lively(PPO(sb3.SpecPolicy, env))
    agent = exported(model, tmp_path / "agent.pt2", stochastic=True)
    agent.seed(0)
    samples = agent.predict(np.ones((20_000, 1), np.float32), deterministic=False)[0]
    rows = torch.tensor(list(itertools.product(range(3), repeat=4)), device=model.device)
    seen = torch.ones(len(rows), 1, device=model.device)
    probs = model.policy.get_distribution(seen).log_prob(rows).exp().detach().cpu()
    shares = np.bincount(samples @ [27, 9, 3, 1], minlength=81) / 20_000
    np.testing.assert_allclose(shares, probs, atol=0.008)
    assert ((shares > 0) <= (probs > 0).numpy()).all()


@pytest.mark.parametrize("mask", ["legal", "rules_now"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_batch_trains_on_legal_actions(mode, mask):
    if not hasattr(gym.vector, "AutoresetMode"):
        pytest.skip("Gymnasium 1.0 has one mode")
    rules = Rules("chain", "keys", "axis" if mask == "legal" else "sequence", selects=True)
    batch = gym.vector.SyncVectorEnv([lambda: Ruled(rules)] * 3, autoreset_mode=mode)
    model = made(
        "PPO",
        batch,
        learning_rate=0,
        scaler=None,
        n_steps=8,
        batch_size=24,
        **rules.options | {"mask": mask},
    )
    assert_scored_as_drawn(make_lively(model).learn(24))
    assert sum(len(env.played) for env in batch.envs) == 24


def test_the_idle_rows_of_a_batch_may_hold_any_action_and_a_real_row_may_not():
    rows = gym.vector.SyncVectorEnv([lambda: SpaceEnv(None, MultiDiscrete([3, 3]), length=1)] * 2)
    batch = gs.adapt(rows, distinct=True, autoreset="next_step")
    batch.reset()
    with pytest.raises(
        ValueError, match=r"In row 1: The distinct choices \{'0': 2, '1': 2\} repeat"
    ):
        batch.step([[0, 1], [2, 2]])
    batch.step([[0, 1], [2, 1]])
    batch.step([[0, 0], [0, 0]])
    assert [np.array(env.actions).tolist() for env in rows.envs] == [[[0, 1]], [[2, 1]]]


def test_maskable_ppo_on_a_batch_gets_the_legal_actions():
    rows = gym.vector.SyncVectorEnv([lambda: SpaceEnv(None, MultiDiscrete([3, 3]))] * 2)
    made("MaskablePPO", rows, distinct=True).learn(64)
    pairs = {tuple(action) for env in rows.envs for action in env.actions}
    assert pairs == set(itertools.permutations(range(3), 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "rules", [SMALL, Rules(None, "array", "stacked", one_of=True, speed=True, masked=False)]
)
@pytest.mark.long
def test_all_players_of_a_game_keep_to_the_rules(rules, tmp_path):
    pytest.importorskip("pettingzoo")

    def game():
        return ruled_game(rules)

    model = made("PPO", game, learners="red", self_play=rules is SMALL, **rules.options).learn(16)
    pairs = [(model, "random"), (model, model)]
    if rules is not SMALL:
        agent = exported(model, tmp_path / "agent.pt2")
        pairs += [(agent, "random"), (model, agent)]
    for player, others in pairs:
        result = sb3.evaluate(player, game, episodes=2, others=others)
        assert result.lengths.tolist() == [3, 3]


def test_an_opponents_illegal_move_is_refused():
    pytest.importorskip("pettingzoo")
    rules = Rules(picks="keys", masked=False)
    options = {"learners": "red", "others": lambda *_: {"first": 1, "second": 1}}
    with pytest.raises(ValueError, match="'blue'.*illegal move"):
        made("PPO", lambda: ruled_game(rules), **options, **rules.options).learn(16)


def test_a_scaler_is_fitted_on_legal_random_actions():
    rules = Rules("chain", "keys", "numbers", selects=True)
    env = gs.adapt(Ruled(rules), **rules.options)
    gs.scaler_for(env.observation_space, overrides={"x": "standard"}, elements=False).fit_with_env(
        env, steps=30
    )
    assert len({repr(action) for *_, action in env.unwrapped.played}) == 30


def test_a_conversion_goes_both_ways():
    env = gs.adapt(Ruled(SMALL), **SMALL.options)
    model, sent = make_lively(PPO(sb3.SpecPolicy, env)), []
    for seed in range(6):
        shown = env.reset(seed=seed)[0]
        sent.append((shown, model.predict(shown)[0]))
        env.step(sent[-1][1])
    observations, masks, actions = zip(*env.unwrapped.played, strict=True)
    observations, masks = stacked(Ruled.observation_space, observations), list(masks)
    actions, flat = stacked(SMALL.space, actions), np.stack([action for _, action in sent])
    conversion = gs.conversion_of(env)
    encoded = conversion.encode_observations(observations, masks)["action_mask"]
    np.testing.assert_array_equal(encoded, [shown["action_mask"] for shown, _ in sent])
    np.testing.assert_array_equal(conversion.encode_actions(actions, masks), flat)
    assert_same_action(conversion.decode_actions(flat, masks, observations), actions)
    with pytest.raises(ValueError, match="observations="):
        conversion.decode_actions(flat)
    with pytest.raises(ValueError, match="In row .*forbidden by the mask"):
        conversion.encode_actions({**actions, "b": 11 - actions["b"], "c": 2 - actions["c"]}, masks)


def test_an_adapted_environment_is_pickled_and_made_again_from_its_spec():
    rules = Rules("chain", "keys", "axis", selects=True)
    env = gs.adapt(
        gym.make(gym.envs.registration.EnvSpec("Ruled-v0", lambda: Ruled(rules))), **rules.options
    )
    again = gym.make(env.spec)
    assert (again.action_space, again.action_space.packing) == (
        env.action_space,
        env.action_space.packing,
    )
    bare = gs.adapt(Ruled(rules), **rules.options)
    expected = bare.reset(seed=1)[0]["action_mask"].tolist()
    assert pickle.loads(pickle.dumps(bare)).reset(seed=1)[0]["action_mask"].tolist() == expected


PAIR = spaces.Dict([("job", Discrete(3)), ("crew", Discrete(2))])
WITH_SPEED = spaces.Dict([*PAIR.items(), ("speed", Box(0, 1))])
TRIPLE = MultiDiscrete([3, 3, 3])
UNITS = {"each": "", "max_length": 3}


@pytest.mark.parametrize(
    ("action", "options", "kind", "message"),
    [
        (PAIR, {"depends": {"job": "crew", "crew": "job"}}, ValueError, "cycle 'job' -> 'crew'"),
        (PAIR, {"depends": {"job": "job"}}, ValueError, "cycle 'job' -> 'job'"),
        (PAIR, {"depends": {"crew": "jobs"}}, KeyError, "'jobs', which is none of"),
        (PAIR, {"depends": "any"}, TypeError, "or \"all\", got 'any'"),
        (WITH_SPEED, {"depends": {"job": "speed"}}, ValueError, "'speed/0' is a number"),
        (TRIPLE, {"depends": {2: [0, 1]}, "mask": "legal"}, ValueError, r"'1' depend on \['0'\]"),
        (TRIPLE, {"depends": {2: 1}, "distinct": [0, 1]}, ValueError, "'1' is one of the distinct"),
        (PAIR, {"distinct": True}, ValueError, r"equal options, got \{'crew': range\(0, 2\)"),
        (MultiDiscrete([2] * 3), {"distinct": True}, ValueError, "3 choices.*with 2 options"),
        (MultiDiscrete([200] * 129), {"distinct": True}, ValueError, "129 times.*limit is 128"),
        (MultiDiscrete([2] * 10**4), {"depends": "all"}, ValueError, "9999 times"),
        (
            MultiDiscrete([100] * 10),
            {"depends": "all", "mask": "legal"},
            ValueError,
            "limit is 1,048,576. The table of '9'",
        ),
        (TRIPLE, {"distinct": True, "algorithm": SAC}, ValueError, "SAC cannot obey distinct="),
        (PAIR, {"depends": "all", "algorithm": "DQN"}, ValueError, "DQN cannot obey depends="),
        (TRIPLE, UNITS | {"algorithm": "MaskablePPO"}, ValueError, "cannot obey each="),
        (
            MultiDiscrete([50] * 3),
            {"distinct": True, "algorithm": "FactorizedDQN"},
            ValueError,
            "125000 actions, more than 65536",
        ),
        (MultiDiscrete([2, 2]), UNITS, ValueError, r"shape is \(2,\). Give it a leading axis of 3"),
        (MultiDiscrete([2, 3, 2]), UNITS, ValueError, "need equal options"),
        (TRIPLE, UNITS | {"each": "units"}, KeyError, "each names 'units'"),
        (TRIPLE, UNITS | {"depends": {1: 0}}, ValueError, "'0' is an entry of each="),
        (spaces.Sequence(Discrete(2)), {}, TypeError, "each="),
        (spaces.Sequence(spaces.Text(3)), UNITS, TypeError, "must be arrays"),
        (Box(0, 1, (3,)), UNITS | {"simplex": True}, ValueError, "share to the padding"),
        (
            spaces.Tuple([Discrete(2), spaces.OneOf([Discrete(2)] * 2)]),
            {"depends": {1: 0}},
            ValueError,
            "'1/.*belongs to a OneOf",
        ),
    ],
)
def test_a_structure_that_cannot_be_obeyed_is_refused_at_once(action, options, kind, message):
    with pytest.raises(kind, match=message):
        sb3.adapt(SpaceEnv(ITEMS if "each" in options else None, action), **options)


def test_a_stock_policy_is_refused_by_make_and_stopped_before_a_repeat():
    env = SpaceEnv(None, TRIPLE)
    with pytest.raises(ValueError, match="MlpPolicy cannot obey depends=, distinct="):
        made("PPO", env, distinct=True, policy="MlpPolicy")
    with pytest.raises(ValueError, match="repeat an option. Only sb3.SpecPolicy"):
        PPO("MlpPolicy", sb3.adapt(env, distinct=True), seed=0).learn(100)
    assert all(len(set(action)) == 3 for action in env.actions)


@pytest.mark.parametrize(
    ("action", "options", "mask", "message"),
    [
        (
            PAIR,
            {"depends": {"crew": "job"}},
            {"job": None, "crew": np.ones((2, 3))},
            r"'legal/crew'.*shape \(3, 2\), got \(2, 3\).*parents \['job'\]",
        ),
        (PAIR, {"depends": "all"}, np.ones((2, 3)), r"shape \(3, 2\).*axis for each choice"),
        (PAIR, {"depends": "all"}, np.full((3, 2), 2), "a mask of 0 and 1, got 2"),
        (
            PAIR,
            {"depends": {"crew": "job"}},
            {"job": [1, 0, 0], "crew": [[0, 0], [1, 1], [1, 1]]},
            "leave 'job' no option with an allowed continuation",
        ),
        (TRIPLE, {"distinct": True}, [1, 0, 1], "needs 3 options.*leave 2"),
        (TRIPLE, {"distinct": [0, 2]}, ([1, 1, 1], None, [1, 1, 0]), "'0' and '2' differ"),
    ],
)
def test_an_unfit_mask_is_an_error_that_names_the_part(action, options, mask, message):
    with pytest.raises(ValueError, match=message):
        gs.adapt(always(action, mask), mask="legal", **options).reset()


class Dwindling(gym.Env):
    """Shows three items, then as many as it is told, and ends after two steps with none."""

    observation_space = ITEMS

    def __init__(self, action_space, then, mask=None):
        self.action_space, self.then, self.mask = action_space, then, mask

    def reset(self, *, seed=None, options=None):
        self.counts = [0, self.then, 3]
        return self.step(None)[0], {"legal": self.mask}

    def step(self, action):
        self.action, items = action, tuple(np.zeros((self.counts.pop(), 2), np.float32))
        return items, 0.0, not self.counts, False, {"legal": self.mask}


@pytest.mark.slow
def test_too_few_elements_are_an_error_only_where_an_action_is_asked_for(tmp_path):
    options = {"distinct": True, "selects": "", "max_length": 3}
    model = made("PPO", lambda: Dwindling(MultiDiscrete([3, 3]), 2), **options).learn(16)
    with pytest.raises(ValueError, match="needs 2 options.*leave 1"):
        made("PPO", lambda: Dwindling(MultiDiscrete([3, 3]), 1), **options).learn(16)
    agent, item = exported(model, tmp_path / "agent.pt2"), np.zeros(2, np.float32)
    assert sorted(agent((item, item))) == [0, 1]
    with pytest.raises(ValueError, match="no legal action"):
        agent((item,))


def test_the_mask_of_a_sequence_needs_a_row_for_each_element():
    bare = Dwindling(spaces.Sequence(Discrete(2)), 1, np.ones((2, 2)))
    env = gs.adapt(bare, mask="legal", **UNITS)
    env.reset()
    with pytest.raises(ValueError, match="has 2 rows, and '' has 3 elements"):
        env.step([0, 0, 0])


@pytest.mark.parametrize(
    ("space", "mask", "sent", "received"),
    [
        (MultiBinary(3), [[1, 1], [0, 0], [1, 1]], [1, 1, 1], [1, 0, 0]),
        (MultiBinary(3), np.array([1, 2, 2]), [1, 1, 1], [1, 1, 0]),
        (MultiDiscrete([2] * 3, start=[4] * 3), None, [1, 1, 1], [5, 5, 4]),
        (Box(1, 3, (3,)), None, [2, 2, 2], [2, 2, 1]),
    ],
)
def test_padding_and_a_row_that_allows_nothing_get_a_fixed_member(space, mask, sent, received):
    bare = Dwindling(space, 2, mask)
    env = gs.adapt(bare, mask=None if mask is None else "legal", **UNITS)
    env.reset()
    env.step(sent)
    env.step(sent)
    assert bare.action.tolist() == received


def test_a_sequence_of_dicts_has_as_many_entries_as_the_graph_has_nodes():
    order = spaces.Dict(far=Box(0, 4, ()), go=Discrete(2))
    nodes = np.zeros((2, 1), np.float32)
    bare = always(spaces.Sequence(order), [{"far": None, "go": [0, 1]}, {"far": None, "go": None}])
    bare.observation_space = spaces.Graph(Box(0, 1), None)
    bare.observation_space.sample = lambda: spaces.GraphInstance(nodes, None, None)
    env = gs.adapt(bare, mask="legal", **UNITS)
    env.reset()
    env.step([0.5, -1, 1, 0, 1, 1, 0, 0, 1])
    assert bare.actions == [({"far": 3, "go": 1}, {"far": 0, "go": 0})]


def test_a_permutation_of_plain_options_never_repeats():
    env = SpaceEnv(None, MultiDiscrete([5] * 5, start=[1] * 5))
    made("PPO", env, distinct=True).learn(32)
    assert {tuple(sorted(action)) for action in env.actions} == {(1, 2, 3, 4, 5)}
    assert len(set(map(tuple, env.actions))) > 20


def test_parts_by_position_and_by_path_come_back_from_a_file(tmp_path):
    action = spaces.Dict(arm=spaces.Tuple([Discrete(2), Discrete(3)]), row=MultiDiscrete([2, 2]))
    depends = {("row", 0): ("arm", 1), "row/1": ("arm/0", "row/0")}
    made("PPO", lambda: SpaceEnv(None, action), depends=depends).save(tmp_path / "model")
    structure = sb3.load(tmp_path / "model", lambda: SpaceEnv(None, action)).policy._head.structure
    assert structure.parents == {2: (1,), 3: (0, 2)}


def test_one_choice_depends_on_nothing():
    env = SpaceEnv(None, Discrete(3))
    assert gs.adapt(env, depends="all") is env


def flags_for(action, masks, size, observation=None, **options):
    """The flat masks that a batch of masks is read as."""
    env = gs.adapt(SpaceEnv(observation, action), mask="legal", **options)
    return gs.stack.read(env).shown_mask.layout.read_batch(masks, size).astype(int).tolist()


def test_a_tuple_is_read_as_rows_or_as_parts_whichever_fits():
    rows = np.array([[0, 1, 1, 0], [0, 0, 1, 1], [1, 0, 0, 1], [1, 1, 0, 0]])
    pair, expected = MultiDiscrete([4, 4]), np.tile(rows, 2).tolist()
    for size in (2, 3, 4):
        for masks in (tuple(rows[:size]), (rows[:size], None)):
            assert flags_for(pair, masks, size, distinct=True) == expected[:size]
    tables = tuple({"job": None, "crew": np.eye(3, 2, -n)} for n in range(2))
    flags = flags_for(PAIR, tables, 2, depends={"crew": "job"})
    assert [row[5:] for row in flags] == [[1, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 1]]
    with pytest.raises(ValueError, match="one for each row or for each part"):
        flags_for(MultiDiscrete([4, 4]), (rows[:2], rows[2:]), 2, Box(0, 1, (2, 1)), each="")


def test_the_batch_of_a_sequences_masks_is_a_tuple_of_rows():
    action = spaces.Dict(k=Discrete(2), o=spaces.Sequence(Discrete(2)))
    masks = {"k": np.eye(2), "o": (([1, 0], [1, 0]), ([0, 1],))}
    flags = flags_for(action, masks, 2, ITEMS, each={"o": ""}, max_length=2)
    assert flags == [[1, 0, 1, 0, 1, 0, 1, 1], [0, 1, 0, 1, 1, 1, 1, 0]]
    with pytest.raises(ValueError, match="a row of flags for each element"):
        flags_for(
            action, [{"k": None, "o": (None, [1, 0])}], 1, ITEMS, each={"o": ""}, max_length=2
        )


@pytest.mark.parametrize("arms", [MultiDiscrete([3, 3]), Box(0, 2, (2,), np.int64)])
@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, lambda x: tuple(x.swapaxes(0, 1))])
def test_the_table_of_an_array_has_the_parents_axis_first(arms, form):
    table = np.zeros((2, 2, 3))
    table[0, :, 0] = table[1, :, 2] = 1
    env = always(spaces.Dict(mode=Discrete(2), arms=arms), {"mode": None, "arms": form(table)})
    made("PPO", env, depends={"arms": "mode"}).learn(16)
    assert {(action["mode"], *action["arms"]) for action in env.actions} == {(0, 0, 0), (1, 2, 2)}


def test_make_finds_the_joint_table_of_an_integer_box():
    env = always(Box(0, 2, (2,), np.int64), np.eye(3))
    made("PPO", env, depends="all").learn(16)
    assert set(map(tuple, env.actions)) == {(0, 0), (1, 1), (2, 2)}


def test_a_table_without_depends_names_that_option():
    with pytest.raises(ValueError, match='pass depends="all"'):
        made("PPO", always(MultiDiscrete([3, 2]), np.ones((3, 2)))).learn(16)


def test_random_opponents_give_weights_that_sum_to_1(tmp_path):
    pytest.importorskip("pettingzoo")
    rules = Rules(speed=True, masked=False)
    rules.allows = lambda mask, count, action: abs(action["speed"].sum() - 1) < 1e-6
    options = {"learners": "red", "simplex": "speed", "drop": "items"}
    model = made("PPO", lambda: ruled_game(rules), **options).learn(16)
    for player in (model, exported(model, tmp_path / "agent.pt2")):
        result = sb3.evaluate(player, lambda: ruled_game(rules), episodes=1, others="random")
        assert result.lengths.tolist() == [3]
