"""SB3 gets from a batch what it would get from its environments one by one."""

import copy
import os

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import Monitor

from gym_specs import _tree, sb3
from gym_specs.nn import ActionHead
from tests.action_helpers import branches, choices, hybrid
from tests.agent_stacks import nested, observation_leaf, pick, varying
from tests.batches import HAS_MODES, MODES, Corridor, Fickle, batch_of
from tests.step_laws import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SEEDS = int(os.environ.get("BATCH_SEEDS", 4))
ACTIONS = [choices, hybrid, branches, lambda: spaces.Discrete(3), lambda: spaces.Box(2, 4, (2,))]


def drawn(seed):
    """An environment's maker, and the arguments of adapt."""
    rng = np.random.default_rng(seed)
    observation, action = nested(rng, observation_leaf), pick(rng, ACTIONS)()
    if rng.random() < 0.3:
        observation = spaces.Dict(rest=observation, some=varying(rng))
    options = {"algorithm": pick(rng, ["PPO", "SAC", "MaskablePPO"])}
    if "Sequence" in repr(observation) or "Graph" in repr(observation):
        options["max_length"] = 100
    if not isinstance(action, spaces.Box):
        options["mask"] = pick(rng, [None, "legal", "legal", "action_masks"])
    kind = Fickle if options.get("mask") else Unmasked
    return lambda: kind(copy.deepcopy(action), copy.deepcopy(observation)), options


class Unmasked(Fickle):
    def __init__(self, *args):
        super().__init__(*args, draw=lambda *_: None)


def as_seen(single, observation, has_flag):
    """What a row of the batch shows for the observation of one adapted environment."""
    space = single.observation_space
    typed = _tree.build(lambda path, x: np.asarray(x, _tree.get(space, path).dtype), observation)
    if not has_flag:
        return typed
    return {
        **(typed if isinstance(typed, dict) else {"observation": typed}),
        "idle": np.float32([0]),
    }


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", MODES)
def test_the_transitions_are_those_of_the_single_environments(mode, kind, seed):
    make, options = drawn(seed if kind is SyncVectorEnv else 1000 + seed)
    extra = {"shared_memory": False} if kind is AsyncVectorEnv else {}
    venv = sb3.adapt(batch_of(make, mode, kind=kind, **extra), **options, idle_rows="keep")
    singles = [Monitor(sb3.adapt(make(), **options)) for _ in range(3)]
    head, has_flag = ActionHead(venv, 1), mode == "next_step"
    has_idle_rows = has_flag and (kind is AsyncVectorEnv or not HAS_MODES)
    has_last_masks = not (mode == "same_step" and options.get("mask") == "action_masks")
    venv.seed(seed)
    batch, shown = venv.reset(), [env.reset(seed=seed + n)[0] for n, env in enumerate(singles)]
    are_idle, ends = [False] * 3, 0
    for _ in range(30):
        actions = head(torch.zeros(3, 1), batch).sample().numpy()
        if isinstance(venv.action_space, spaces.Box):
            actions = actions.clip(venv.action_space.low, venv.action_space.high)
        acted_on = copy.deepcopy(batch)
        batch, rewards, dones, infos = venv.step(actions)
        assert venv.were_idle.tolist() == are_idle
        for n, env in enumerate(singles):
            row = _tree.build(lambda _, leaf, n=n: leaf[n], acted_on)
            if are_idle[n]:
                assert (row["idle"], rewards[n], dones[n]) == (1, 0, True)
                assert infos[n].keys() == {"terminal_observation", "TimeLimit.truncated"}
                assert not infos[n]["TimeLimit.truncated"]
                assert np.all(row.get("action_mask", 1) == 1)
                are_idle[n] = False
                continue
            assert_close(row, as_seen(env, shown[n], has_flag))
            shown[n], reward, terminated, truncated, info = env.step(actions[n])
            assert (rewards[n], dones[n]) == (np.float32(reward), terminated or truncated)
            if not dones[n]:
                assert infos[n] == {}
                continue
            last = as_seen(env, shown[n], has_flag)
            if not has_last_masks:
                last["action_mask"][:] = 1
            assert_close(infos[n]["terminal_observation"], last)
            assert infos[n]["TimeLimit.truncated"] == (truncated and not terminated)
            assert infos[n]["steps"] == infos[n]["episode"]["l"] == info["episode"]["l"]
            assert infos[n]["episode"]["r"] == pytest.approx(info["episode"]["r"], abs=2e-6)
            shown[n], are_idle[n], ends = env.reset()[0], has_idle_rows, ends + 1
        assert venv.are_idle.tolist() == are_idle
    venv.close()
    assert ends > 5


@pytest.mark.slow
def test_dqn_learns_the_known_values():
    venv = sb3.adapt(batch_of(Corridor, size=8), algorithm=DQN)
    model = DQN(
        "MultiInputPolicy",
        venv,
        learning_rate=lambda remaining: 5e-3 * remaining,
        gamma=0.9,
        train_freq=1,
        target_update_interval=200,
        exploration_final_eps=1,
        policy_kwargs={"net_arch": [16]},
        seed=0,
        device="cpu",
    ).learn(8000)
    places = torch.tensor([0, 1])
    seen = {"observation": places, "idle": torch.zeros(2, 1)}
    np.testing.assert_allclose(model.q_net(seen).detach(), [[0, 0.9], [0, 1]], atol=0.01)
