import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import gym_specs as gs
from tests.agent_helpers import Tape, assert_repeats, exported, make_lively, needs_onnx, record
from tests.helpers import SpaceEnv
from tests.made import made

WEIGHTS = Box(0, 1, (4,))
SIMPLEX = gs.SimplexAction(SpaceEnv(None, WEIGHTS))


@given(st.lists(st.floats(-1, 1, width=32), min_size=4, max_size=4))
def test_the_weights_are_the_nearest_that_sum_to_1(scores):
    weights = SIMPLEX.action(scores)
    assert weights in WEIGHTS
    assert weights.sum() == pytest.approx(1, abs=1e-6)
    # No corner lies in a direction that would lead nearer to the scores.
    assert ((np.eye(4) - weights) @ (scores - weights) <= 1e-6).all()
    np.testing.assert_allclose(SIMPLEX.action(weights), weights, atol=1e-6)


@pytest.mark.parametrize("corner", range(4))
def test_every_corner_is_reached_exactly_from_inside_the_box(corner):
    scores = np.where(np.arange(4) == corner, 0.7, -0.4)
    assert SIMPLEX.action(scores).tolist() == np.eye(4)[corner].tolist()


def test_a_part_and_each_row_of_a_batch_get_their_own_weights():
    action = spaces.Dict(mode=Discrete(2), shares=Box(0, np.inf, (2, 2), np.float64))
    rows = gym.vector.SyncVectorEnv([lambda: SpaceEnv(None, action)] * 2)
    batch = gs.adapt(rows, simplex="shares", autoreset="next_step")
    batch.reset()
    batch.step([[0, 1, 0.5, 0, -1, -1], [1, 0, -1, 1, 0, 0.5]])
    shares = [env.actions[0]["shares"].tolist() for env in rows.envs]
    assert shares == [[[0.75, 0.25], [0.5, 0.5]], [[0, 1], [0.25, 0.75]]]


@pytest.mark.parametrize(
    ("attempt", "kind", "message"),
    [
        (lambda: gs.SimplexAction(SpaceEnv(None, Discrete(3))), TypeError, "Box of floats"),
        (lambda: gs.SimplexAction(SpaceEnv(None, Box(0, 0.5, (3,)))), ValueError, "Widen"),
        (lambda: gs.SimplexAction(gym.make_vec("Pendulum-v1")), TypeError, "simplex=True"),
        (lambda: SIMPLEX.action([0, 0, np.nan, 0]), ValueError, r"finite scores, got nan"),
        (lambda: SIMPLEX.action([0, 0]), ValueError, r"shape \(4,\)"),
        (lambda: gs.conversion_of(SIMPLEX).encode_actions([[0.5] * 4]), ValueError, "sum is 1"),
    ],
)
def test_what_is_no_weights_is_refused(attempt, kind, message):
    with pytest.raises(kind, match=message):
        attempt()


@pytest.mark.slow
@needs_onnx
def test_an_agent_gives_the_weights_that_the_environment_got(tmp_path):
    model = make_lively(made("SAC", Tape(SpaceEnv(None, WEIGHTS)), simplex=True))
    agent = exported(model, tmp_path / "agent.onnx", portable=True)
    assert assert_repeats(agent, record(model, 10)) > 5
