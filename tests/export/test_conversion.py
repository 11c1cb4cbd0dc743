"""Recorded values, as the wrappers would have converted them."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, OneOf, Sequence, Text, Tuple

import gym_specs as gs
from tests.action_helpers import MaskedEnv, MaskInObservation, branches, choices, hybrid
from tests.agent_helpers import Tape, assert_converts
from tests.helpers import SpaceEnv, acting, assert_same, record_minari

ROWS = np.float32([[0.5, 0], [0.25, 1]])


def masked(**options):
    space = Dict(a=Discrete(3, start=1), b=Box(2, 4, (1,)))
    return gs.conversion_of(gs.adapt(MaskedEnv(space), mask="legal", **options))


@pytest.mark.parametrize("space", [choices(), hybrid(), branches()])
@pytest.mark.parametrize("algorithm", ["PPO", "SAC", "DQN"])
def test_it_gives_what_a_masked_stack_showed_and_received(space, algorithm):
    observation = Dict(
        word=Text(3), jobs=Sequence(Box(0, 1)), either=OneOf([Box(2, 3), Discrete(2)])
    )
    inner = Tape(MaskedEnv(space, observation), lambda _, info: info["legal"])
    env = gs.adapt(inner, mask="legal", algorithm=algorithm, max_length=40)
    outer, head = Tape(env), gs.nn.ActionHead(env, 1)
    for seed in range(2):
        shown, is_over = outer.reset(seed=seed)[0], False
        while not is_over:
            action = head(torch.zeros(1, 1), {"action_mask": shown["action_mask"][None]}).sample()
            shown, _, is_over, _, _ = outer.step(action[0].numpy())
    assert_converts(
        gs.conversion_of(env, ignore=[Tape]), inner, outer, inner.episodes, outer.episodes
    )


def test_the_nearest_level_and_one_hots():
    action = {"a": [3, 1], "b": [[3.4], [2]]}
    assert_same(masked().encode_actions(action), np.float32([[0, 0, 1, 0.4000001], [1, 0, 0, -1]]))
    assert_same(
        masked(algorithm="MaskablePPO", num_intervals=3).encode_actions(action),
        np.array([[2, 1], [0, 0]]),
    )


@pytest.mark.parametrize(
    "mask",
    [
        np.int8([[0, 1, 1], [1, 1, 0]]),
        torch.tensor([[False, True, True], [True, True, False]]),
        [[0, 1, 1], {"a": [1, 1, 0], "b": None}],
        {"a": np.int8([[0, 1, 1], [1, 1, 0]]), "b": None},
    ],
)
def test_masks_in_every_form(mask):
    assert masked().encode_observations(ROWS, mask)["action_mask"].tolist() == [
        [0, 1, 1],
        [1, 1, 0],
    ]
    assert masked().decode_actions([[1, 0, 0.5, 0]] * 2, mask)["a"].tolist() == [3, 1]


def test_without_a_mask_all_is_allowed_and_a_last_one_may_be_empty():
    assert masked().encode_observations(ROWS)["action_mask"].tolist() == [[1, 1, 1]] * 2
    assert masked().decode_actions([[1, 0, 0.5, 0]])["a"].tolist() == [1]
    shown = masked().encode_observations(ROWS, np.array([[1, 0, 0], [0, 0, 0]]))
    assert shown["action_mask"].tolist() == [[1, 0, 0], [0, 0, 0]]


def test_a_mask_in_the_observation_is_read_from_a_minari_episode():
    pytest.importorskip("minari")
    bare = MaskInObservation()
    bare.draw = lambda *_: {"a": np.int8([1, 0, 1]), "b": np.int8([0, 1])}
    (episode,) = record_minari(bare, steps=5)
    shown = gs.conversion_of(gs.adapt(bare, mask="rules")).encode_observations(episode.observations)
    assert shown.keys() == {"state", "extra", "action_mask"}
    assert shown["action_mask"].tolist() == [[1, 0, 1, 0, 1]] * 6
    assert_same(shown["state"], episode.observations["state"])


def test_rows_are_one_episode_and_statistics_stand_still():
    scaled = gs.ScaleObservation(
        SpaceEnv(Box(0, 9, (1,))), gs.StandardObservationScaler([1], [2], 0, count=1), update=True
    )
    env = gym.wrappers.FrameStackObservation(scaled, 2, padding_type="zero")
    conversion = gs.conversion_of(env)
    env.reset(seed=0)
    conversion = pickle.loads(pickle.dumps(conversion))
    assert conversion.encode_observations([[3], [5], [9]])[..., 0].tolist() == [
        [0, 1],
        [1, 2],
        [2, 4],
    ]


def test_tensors_give_tensors():
    decoded = masked().decode_actions(torch.tensor([[0, 1, 0, 1.0]], requires_grad=True))
    assert_same(decoded, {"a": torch.tensor([2]), "b": torch.tensor([[4.0]])})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: masked().encode_observations(ROWS[0]), r"\(B, 2\), got \(2,\)"),
        (lambda: masked().encode_observations(ROWS[:0]), "at least one row"),
        (lambda: masked().encode_observations([[np.nan, 0]]), "finite numbers, got nan"),
        (lambda: masked().encode_observations(ROWS, [[1, 1, 1]]), "At 'mask': .* 2 rows, got 1"),
        (lambda: masked().encode_observations(ROWS, np.ones((2, 4))), "In row 0: .* 3 flags"),
        (lambda: masked().encode_observations(ROWS, np.full((2, 3), 2)), "a mask of 0 and 1"),
        (lambda: masked().encode_actions({"a": [0], "b": [[3]]}), "At 'a': .* from 1 to 3"),
        (lambda: masked().encode_actions({"a": [1], "b": [[3]]}, [[0, 1, 1]]), "forbids .* row 0"),
        (lambda: masked().encode_actions({"a": [1], "b": [[5]]}), "At 'b': .* within .* got 5"),
        (lambda: masked().encode_actions({"a": [1, 1], "b": [[3]]}), "has 2 rows, and .* has 1"),
        (
            lambda: masked().decode_actions(np.ones((2, 4)), np.eye(3)[:2] * [1, 0, 0]),
            "In row 1: .* nothing",
        ),
        (lambda: masked(algorithm="DQN").decode_actions([9]), "from 0 to 8, got 9"),
        (
            lambda: masked(algorithm="DQN").decode_actions([0], [[0, 1, 1]]),
            "forbids the action 0",
        ),
        (lambda: gs.conversion_of(SpaceEnv()).encode_observations(ROWS, ROWS), "Leave mask= out"),
    ],
)
def test_values_that_do_not_fit(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_bad_row_of_objects_is_named():
    conversion = gs.conversion_of(gs.adapt(SpaceEnv(Tuple([Text(2, charset="ab")]))))
    assert conversion.encode_observations((["b", "ab"],))["0"].tolist() == [[2, 0], [1, 2]]
    with pytest.raises(ValueError, match="At '0': In row 1: .*'abc'"):
        conversion.encode_observations((["b", "abc"],))
    with pytest.raises(TypeError, match="one value for each row, got 'ab'"):
        conversion.encode_observations(("ab",))


def test_an_unknown_wrapper_is_named_and_one_side_serves_without_the_other():
    env = gym.wrappers.TransformAction(acting(Box(0, 1)), abs, Box(-1, 1))
    with pytest.raises(TypeError, match="cannot reproduce TransformAction"):
        gs.conversion_of(env)
    conversion = gs.conversion_of(gs.DiscretizeAction(SpaceEnv(Text(2), Box(0, 4)), 2))
    assert conversion.decode_actions([1]).tolist() == [[3]]
    with pytest.raises(TypeError, match="No wrapper makes numbers"):
        conversion.encode_observations(["a"])


@pytest.mark.parametrize("space", [Box(-0.4, 0.9), Box(0.1, 0.7)])
def test_what_a_wrapper_rounds_past_a_bound_is_encoded_to_a_member(space):
    env = gym.wrappers.RescaleAction(acting(space), np.float32(-1), np.float32(1))
    actions = np.stack([env.action(np.float32([1])), space.high])
    encoded = gs.conversion_of(env).encode_actions(actions)
    assert 0.999999 < encoded.min() <= encoded.max() <= 1
