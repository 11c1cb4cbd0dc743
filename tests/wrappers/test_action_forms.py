"""The form that an action gets for each algorithm."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from sb3_contrib import QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3

import gym_specs as gs
from gym_specs import sb3
from gym_specs.wrappers._action_forms import action_pipeline
from gym_specs.wrappers._adapt._action_findings import action_findings, describe_action
from gym_specs.wrappers._adapt._algorithms import FORMS
from tests.action_helpers import QUICK_PPO, QUICK_Q, branches, choices, hybrid
from tests.helpers import acting, assert_same
from tests.step_laws import assert_obeys_the_laws

FactorizedDQN = sb3.FactorizedDQN
ALGORITHMS = [PPO, A2C, TRPO, RecurrentPPO, SAC, TD3, DDPG, TQC, CrossQ, DQN, QRDQN]
ALGORITHMS += [FactorizedDQN, MaskablePPO]
LARGEST = np.finfo(np.float32).max


def scores(width):
    return Box(-1, 1, (width,))


def adapted(space, algorithm=None, **options):
    return sb3.adapt(acting(space), algorithm=algorithm, **options)


class MyDQN(FactorizedDQN):
    pass


@pytest.mark.parametrize(
    ("algorithms", "expected"),
    [
        ([None, PPO, A2C, TRPO, RecurrentPPO], [MultiDiscrete([3, 4, 2, 2, 2]), scores(7)]),
        ([SAC, TD3, DDPG, TQC, CrossQ], [scores(13), scores(7)]),
        ([DQN, QRDQN], [Discrete(96), Discrete(27)]),
        (
            [FactorizedDQN, MyDQN, MaskablePPO],
            [MultiDiscrete([3, 4, 2, 2, 2]), MultiDiscrete([3, 3, 3])],
        ),
    ],
)
def test_each_algorithm_gets_its_form(algorithms, expected):
    for algorithm in algorithms:
        assert [adapted(s, algorithm).action_space for s in (choices(), hybrid())] == expected


@pytest.mark.parametrize(
    ("space", "algorithm", "expected"),
    [
        (Discrete(4), MaskablePPO, None),
        (Discrete(100_000), DQN, None),
        (MultiDiscrete([2, 3]), FactorizedDQN, None),
        (MultiBinary(2), PPO, None),
        (Box(-2, 2, (2, 2)), SAC, None),
        (Box(-LARGEST, LARGEST, (2,)), PPO, None),
        (Discrete(4, start=1), FactorizedDQN, Discrete(4)),
        (MultiBinary(2), FactorizedDQN, MultiDiscrete([2, 2])),
        (MultiDiscrete([11, 5, 1, 2]), DQN, Discrete(110)),
        (Box(np.array([0, 7]), np.array([3, 7]), dtype=int), None, MultiDiscrete([4, 1])),
        (Box(0, 1, (2,), bool), None, MultiDiscrete([2, 2])),
        (Box(np.float32([0, 7]), np.float32([3, 7])), FactorizedDQN, MultiDiscrete([3, 1])),
        (OneOf([Discrete(2), Discrete(3)]), None, MultiDiscrete([2, 2, 3])),
    ],
)
def test_only_what_must_change_changes(space, algorithm, expected):
    env = adapted(space, algorithm)
    assert env is env.unwrapped if expected is None else env.action_space == expected


@pytest.mark.parametrize("algorithm", [None, PPO, SAC])
def test_a_float16_box_gets_its_own_dtype(algorithm):
    space = Box(-1, 1, (2,), np.float16)
    assert_same(adapted(space, algorithm).action(np.float32([0.1, -1])), np.float16([0.1, -1]))
    env = adapted(space, algorithm)
    assert sb3.adapt(env, algorithm=algorithm) is env


def test_the_highest_score_wins_and_numbers_are_rescaled():
    env = adapted(hybrid())
    action = env.action([0.5, -0.9, 0.2, 0.1, 0.3, -1, 0])
    assert_same(action, (np.float32([3.5]), np.int64(6), np.int8([-1])))
    clipped = env.action([-7, 0, 1.5, 9, 0, 0, 0])  # 1.5 and 9 tie at 1.
    assert_same(clipped, (np.float32([2]), np.int64(6), np.int8([-1])))
    with pytest.raises(ValueError, match="scores that are numbers, got nan at index .2."):
        env.action([0, 0, np.nan, 0, 0, 0, 0])


def test_one_discrete_counts_in_row_major_order_through_linspace_levels():
    env = adapted(Tuple([Discrete(2, start=5), Box(-1, 3, (2,))]), DQN, num_intervals=[2, 5])
    assert env.action_space == Discrete(20)
    assert_same(env.action(13), (np.int64(6), np.float32([-1, 2])))
    with pytest.raises(ValueError, match="from 0 to 19, got 20"):
        env.action(20)


def test_a_one_of_gives_the_chosen_branch_alone():
    env = adapted(branches(), FactorizedDQN)
    assert env.action_space == MultiDiscrete([2, 2, 3, 2, 2, 3])
    assert_same(env.action([0, 1, 2, 1, 0, 1]), (np.int64(0), np.int64(1)))
    inner = {"to": np.array(1, np.float32), "how": (np.int64(1), np.float32([3.5]))}
    assert_same(env.action([1, 1, 2, 1, 0, 1]), (np.int64(1), inner))


@pytest.mark.parametrize("form", ["any", "box", "discrete", "multi_discrete"])
@pytest.mark.parametrize(
    "space",
    [choices(), hybrid(), branches(), Dict(a=Box(0, 1, (2, 1)), b=Box(-1, 5, (), np.float64))],
)
def test_the_steps_obey_the_laws(space, form):
    pipeline = action_pipeline(gs.action_spec(acting(space)), form)
    batch = pipeline.target.to_numpy(pipeline.target.rand((2, 3)))
    spec, x = pipeline.source, pipeline.decode(batch)
    for step in pipeline.steps:
        if isinstance(spec, gs.OneOf):  # The laws' comparison knows no lists of pairs.
            assert_same(step.decode(step.encode(x)), x)
        else:
            assert_obeys_the_laws(step, spec, x, tolerance=1e-6)
        spec, x = step.output_spec(spec), step.encode(x)
    assert isinstance(
        next(iter(gs._tree.leaves(pipeline.decode(torch.tensor(batch)))))[1], torch.Tensor
    )


def test_an_unpacked_action_shares_no_memory_with_the_flat_one():
    flat = np.float32([0.5, 0.25])
    adapted(Tuple([Box(0, 1), Box(0, 1)])).action(flat)[0][:] = 0
    assert flat.tolist() == [0.5, 0.25]


def test_action_bounds_replace_only_what_stands_for_none():
    low, high = np.float32([-np.inf, 0, -5, -LARGEST]), np.float32([np.inf, np.inf, 5, 1])
    env = adapted(Box(low, high), SAC, action_bounds=(-2, 3))
    assert env.action_space == Box(np.float32([-2, 0, -5, -2]), np.float32([3, 3, 5, 1]))
    whole = adapted(Box(0, np.inf, (1,), np.int64), action_bounds=(-2, 3.5))
    assert whole.action_space == MultiDiscrete([4])
    assert_same(whole.action([3]), np.int64([3]))


def test_an_endless_box_names_action_bounds_which_works():
    with pytest.raises(ValueError, match="action_bounds="):
        adapted(Box(-np.inf, np.inf, (8,)))
    env = adapted(Box(-np.inf, np.inf, (8,)), action_bounds=(-1, 1))
    PPO("MlpPolicy", env, **QUICK_PPO).learn(16)
    assert np.abs(env.unwrapped.actions).max() == 1


@pytest.mark.parametrize(
    ("space", "options"),
    [
        (Box(np.float32([0, 2]), np.float32([1, 2])), {}),
        (Box(-LARGEST, LARGEST, (2,)), {"action_bounds": (-1, 1)}),
    ],
)
def test_a_box_that_gives_td3_nan_is_refused_or_trains(space, options):
    env = adapted(space)
    with (
        pytest.raises(ValueError, match="finite numbers .*algorithm=TD3"),
        np.errstate(all="ignore"),
    ):
        TD3("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, **QUICK_Q).learn(16)
    assert not env.unwrapped.actions
    env = adapted(space, TD3, **options)
    TD3("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, **QUICK_Q).learn(16)
    assert np.isfinite(env.unwrapped.actions).all()
    assert np.ptp(env.unwrapped.actions, axis=0)[0] > 0.5


@pytest.mark.parametrize(
    ("space", "options", "kind", "message"),
    [
        (Dict(a=Tuple([spaces.Text(3)])), {}, TypeError, "At 'a/0'.*Text"),
        (OneOf([Discrete(2), spaces.Sequence(Discrete(2))]), {}, TypeError, "At '1'.*Sequence"),
        (Dict(g=spaces.Graph(Discrete(2), None)), {"algorithm": SAC}, TypeError, "At 'g'.*Graph"),
        (Dict(), {}, TypeError, "nothing to choose"),
        (Box(-1, 1, (11,)), {"algorithm": DQN}, ValueError, "177147 actions.*FactorizedDQN"),
        (Box(-1, 1, (100_000,)), {"algorithm": DQN}, ValueError, r"10\*\*47712.*FactorizedDQN"),
        (Discrete(65_537), {"algorithm": SAC}, ValueError, "65537 options.*at most 65536"),
        (Box(0, 2**40, (1,), int), {}, ValueError, "DiscretizeAction"),
        (Box(-LARGEST, LARGEST), {"algorithm": TD3}, ValueError, "action_bounds="),
        (Dict(n=Box(0, np.inf, (1,), int)), {}, ValueError, "At 'n'.*action_bounds="),
        (Box(1, np.inf), {"action_bounds": (-1, 1)}, ValueError, "leaves no range"),
        (Box(0, np.inf), {"action_bounds": (0, [1, 2])}, ValueError, r"shape \(1,\)"),
        (Box(0, np.inf), {"action_bounds": (0, np.nan)}, ValueError, "finite"),
        (Box(0, np.inf), {"action_bounds": 3}, ValueError, r"\(low, high\)"),
        (Box(0, 1), {"algorithm": DQN, "num_intervals": 1}, ValueError, "at least 2"),
        (Box(0, 1), {"algorithm": DQN, "num_intervals": [2, 2]}, ValueError, "each of the 1"),
        (Box(0, 1), {"algorithm": dict}, TypeError, "takes a class"),
        (Box(0, 1), {"algorithm": "DQNN"}, ValueError, "Unknown algorithm 'DQNN'. Use one of PPO"),
        (Box(0, 1), {"algorithm": dict}, TypeError, "PPO, A2C"),
    ],
)
def test_what_cannot_be_packed_names_the_fix(space, options, kind, message):
    with pytest.raises(kind, match=message):
        adapted(space, **options)


@pytest.mark.parametrize(
    ("leaf", "algorithm", "settings"),
    [
        (Box(-1, 1), PPO, QUICK_PPO),
        (Discrete(3), PPO, QUICK_PPO),
        (Discrete(3), SAC, QUICK_Q),
        (Discrete(3), DQN, QUICK_Q),
    ],
)
def test_a_model_is_not_loaded_into_a_dict_of_another_order(leaf, algorithm, settings, tmp_path):
    def car(*keys):
        return adapted(Dict([(key, leaf) for key in keys]), algorithm)

    options = {"policy_kwargs": {"net_arch": [8]}, **settings}
    algorithm("MlpPolicy", car("steer", "gas"), **options).save(tmp_path / "m")
    with pytest.raises(ValueError, match=r"order \['steer', 'gas'\].*order \['gas', 'steer'\]"):
        algorithm.load(tmp_path / "m", car("gas", "steer"))
    for fitting in (car("steer", "gas"), car("turn", "speed")):
        assert algorithm.load(tmp_path / "m", fitting).action_space == fitting.action_space


@pytest.mark.parametrize(
    "wrap",
    [
        gs.ScaleAction,
        gs.DiscretizeAction,
        lambda env: sb3.adapt(env, algorithm=DQN),
        lambda env: sb3.adapt(gs.DiscretizeAction(env, multidiscrete=True), algorithm=SAC),
    ],
)
def test_the_order_of_keys_stays_on_record_behind_further_wrappers(wrap):
    def space(*keys):
        return wrap(adapted(Dict([(key, Box(-1, 1)) for key in keys]), PPO)).action_space

    assert space("steer", "gas") == space("steer", "gas")
    assert space("steer", "gas") != space("gas", "steer")


def test_score_boxes_of_other_segments_differ_and_equal_the_plain_box():
    one, other = (adapted(MultiDiscrete(sizes), SAC).action_space for sizes in ([2, 3], [3, 2]))
    assert one != other
    assert scores(5) == one == scores(5) == pickle.loads(pickle.dumps(other))


def test_the_wrappers_come_back_from_the_spec_and_from_a_copy():
    options = {"num_intervals": np.array([5]), "action_bounds": (-1, np.float32([1]))}
    env = sb3.adapt(gym.make("Pendulum-v1"), algorithm=DQN, **options)
    for twin in (gym.make(EnvSpec.from_json(env.spec.to_json())), copy.deepcopy(env)):
        assert_same(twin.action(1), np.float32([-1]))


def test_flatten_action_keeps_its_name_and_its_refusals():
    assert type(adapted(choices())) is gs.wrappers.FlattenAction
    with pytest.raises(TypeError, match="PackAction"):
        gs.wrappers.FlattenAction(acting(hybrid()))


AWKWARD = [hybrid(), Box(5, np.inf, (2,)), Box(-LARGEST, LARGEST, (24,)), MultiDiscrete([11, 5])]


@pytest.mark.parametrize("space", AWKWARD)
def test_the_line_of_a_report_gives_its_space(space):
    assert {kind.__name__ for kind in ALGORITHMS} == set(FORMS)
    for algorithm in ALGORITHMS:
        report = describe_action(gs.from_space(space), algorithm.__name__.lower())
        if report.space is None:
            assert "FactorizedDQN" in report.problem
            continue
        names = {"sb3": sb3, "env": acting(space), algorithm.__name__: algorithm}
        exec(report.lines[0], names)
        assert repr(names["env"].action_space) == report.space


@pytest.mark.filterwarnings("ignore:The action Box")
@pytest.mark.parametrize("space", [*AWKWARD, choices(), Box(0, 0)])
def test_each_finding_has_a_fix_that_runs(space):
    findings = list(action_findings(gs.from_space(space)))
    assert findings
    for _, (fix,) in findings:
        names = {"sb3": sb3, "env": acting(space), "PPO": PPO, "DQN": DQN, "TD3": TD3}
        exec(fix, names)
        assert names["env"].action_space != space
    assert not list(action_findings(gs.Categorical(3)))


@pytest.mark.parametrize(
    "space", [Box(-1, 0.1), Box(-1, 0.1, (2, 2)), Dict(a=Box(-1, 0.1), b=Box(-1, 0.1, (), float))]
)
def test_the_form_box_clips_rounding_and_refuses_the_rest(space):
    env = adapted(space, TD3)
    low, high = env.action_space.low, env.action_space.high
    rescaled = low + (high - low)
    assert np.any(rescaled > high)
    assert env.action(rescaled) in space
    assert_same(env.action(rescaled), env.action(high))
    for bad in (high + 1e-5, low - 1e-5, low * np.nan):
        with pytest.raises(ValueError, match="within the bounds"):
            env.action(bad)


def test_flatten_action_does_not_clip():
    env = gs.wrappers.FlattenAction(acting(Tuple([Box(0, 1)])))
    assert_same(env.action(np.float32([5])), (np.float32([5]),))


@pytest.mark.parametrize("algorithm", [None, PPO, SAC])
def test_num_intervals_without_levels_is_refused(algorithm, recwarn):
    adapted(Box(0, 1), algorithm)
    adapted(Box(0, 1), DQN, num_intervals=5)
    assert not recwarn
    with pytest.raises(ValueError, match="num_intervals=5 asks for levels.*FactorizedDQN"):
        adapted(Box(0, 1), algorithm, num_intervals=5)


def test_ordinal_without_a_choice_is_refused():
    with pytest.raises(ValueError, match="ordinal=True.*algorithm=sb3.FactorizedDQN"):
        PPO(sb3.SpecPolicy, adapted(Box(0, 1)), policy_kwargs={"ordinal": True})
