"""Each learner's episodes are those of the game in PettingZoo's own loop."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import VecMonitor

from gym_specs import sb3

pytest.importorskip("pettingzoo")
from tests.games import OPTIONS, InTurns, Together, own_loop
from tests.strategies import examples


def seen_in(observation, row=None):
    if not isinstance(observation, dict):
        observation = {"observation": observation}
    one = {key: leaf if row is None else leaf[row] for key, leaf in observation.items()}
    mask = one.get("action_mask", np.ones(OPTIONS))
    return one.get("row", one.get("observation")).tolist(), mask.tolist()


def transitions_of(env, steps, rng):
    """For each row, its real transitions, and the returns that it reports."""
    rows, returns = ([[] for _ in range(env.num_envs)] for _ in "ab")
    batch = env.reset()
    for _ in range(steps):
        seen = [seen_in(batch, row) for row in range(env.num_envs)]
        are_idle = (
            batch["idle"][:, 0] if "idle" in getattr(batch, "keys", list)() else [0] * len(seen)
        )
        batch, rewards, dones, infos = env.step(
            (rng.random(OPTIONS) * [m for _, m in seen]).argmax(1)
        )
        for row, info in enumerate(infos):
            if are_idle[row]:
                assert (rewards[row], dones[row], "episode" in info) == (0, True, False)
                continue
            after = seen_in(info["terminal_observation"]) if dones[row] else seen_in(batch, row)
            timed_out = info.get("TimeLimit.truncated", False)
            rows[row].append((seen[row], rewards[row], after, dones[row], timed_out))
            returns[row] += [info["episode"]["r"]] if dones[row] else []
    return rows, returns


def as_transitions(shown):
    """What a player got before its first move joins its first step."""
    transitions = []
    if len(shown) == 1 and any(shown[0][2:]):  # It ended before the player's first move.
        ((row, mask), reward, terminated, truncated), anything = shown[0], [1] * OPTIONS
        return [((row, anything), reward, (row, mask), True, truncated > terminated)]
    for position in range(1, len(shown)):
        (before, early, *_), (after, reward, terminated, truncated) = shown[
            position - 1 : position + 1
        ]
        reward += early if position == 1 else 0
        transitions.append((before, reward, after, terminated or truncated, truncated > terminated))
    return transitions


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
@examples(60)
@given(
    kind=st.sampled_from([Together, InTurns]),
    players=st.integers(1, 4),
    masks=st.sampled_from(["key", "info", None]),
    risk=st.sampled_from([0.05, 0.3]),
    seed=st.integers(0, 1000),
    idle_rows=st.sampled_from([None, "keep", "skip"]),
    has_monitor=st.booleans(),
    data=st.data(),
)
def test_drawn_games(kind, players, masks, risk, seed, idle_rows, has_monitor, data):
    make = partial(kind, players, masks, risk)
    names = make().possible_agents
    learners = data.draw(st.lists(st.sampled_from(names), min_size=1, unique=True))
    env = sb3.adapt_agents(make, 2, learners=learners, seed=seed, idle_rows=idle_rows)
    try:
        outer = VecMonitor(env) if has_monitor else env
        rows, returns = transitions_of(outer, 25, np.random.default_rng(seed))
    except ValueError as error:
        if "VecMonitor would count" in str(error) and env.were_idle.any():
            return
        raise
    for row, got in enumerate(rows):
        game = env.batch.simulator.base.games[row // (len(rows) // 2)]
        # An observation begins with the player's number and the story.
        seats = {int(seen[0][1]): names[int(seen[0][0])] for seen, *_ in got}
        assert set(seats.values()) <= set(learners)
        expected, totals = [], []
        for story, moves in game.episodes[1 if game is env.batch.simulator.base.games[0] else 0 :]:
            is_known = kind is Together or len(learners) == 1
            name = learners[row % len(learners)] if is_known else seats.get(story)
            shown = own_loop(make(), story, moves).get(name, [])
            is_pending = len(shown) == 1 and moves is game.episodes[-1][1]
            episode = [] if is_pending else as_transitions(shown)
            expected += episode
            totals += [sum(t[1] for t in episode)] if episode and episode[-1][3] else []
        assert (got, returns[row]) == (expected, totals)
        assert kind is Together or len(got) == 25
        for story, moves in game.episodes[1:-1] if kind is Together else ():
            # A game goes on until each learner has played, or no player is left.
            replay, moved = make(), {name for joint in moves for name in joint}
            own_loop(replay, story, moves)
            if moved >= set(learners):
                assert not moves[-1].keys().isdisjoint(learners)
            else:
                assert not replay.agents
