"""``stochastic=True``: samples fit the policy's own distribution, and zeros give its mode."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from sb3_contrib import ARS, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3

import gym_specs as gs
from gym_specs import sb3
from tests.action_helpers import always, hybrid
from tests.agent_helpers import exported, make_lively, needs_onnx
from tests.helpers import SpaceEnv, acting

SEEN, COUNT, WIDE = np.float32([0.5, -0.8]), 4000, Box(-3, 3, (2,))
# Two samples of one distribution have a greater distance than this in 1 of 10,000 cases.
MOST_DISTANCE = 2.23 * (2 / COUNT) ** 0.5


def distance(first, second):
    """Kolmogorov and Smirnov's: the largest gap between the two cumulative shares."""
    points = np.concatenate([first, second])
    shares = [np.searchsorted(np.sort(x), points, "right") / len(x) for x in (first, second)]
    return abs(shares[0] - shares[1]).max()


def assert_alike(ours, theirs):
    """Each column, and their sum, which tells if they move together."""
    ours, theirs = (np.reshape(x, (COUNT, -1)).astype(float).round(5) for x in (ours, theirs))
    for a, b in ((ours.sum(1), theirs.sum(1)), *zip(ours.T, theirs.T, strict=True)):
        assert distance(a, b) < MOST_DISTANCE
    assert len(np.unique(ours, axis=0)) > 1


def small(algorithm, space, policy="MlpPolicy", **options):
    options |= {"buffer_size": 1} if algorithm in (SAC, TD3, DQN) else {}
    return make_lively(algorithm(policy, acting(space), seed=0, **options))


@pytest.mark.parametrize(
    "make",
    [
        lambda: small(PPO, Discrete(5)),
        lambda: small(PPO, MultiDiscrete([2, 4])),
        lambda: small(PPO, MultiBinary(3)),
        lambda: small(PPO, WIDE),
        lambda: small(SAC, WIDE),
        lambda: small(SAC, WIDE, use_sde=True),
        lambda: small(PPO, WIDE, use_sde=True, policy_kwargs={"log_std_init": -2}),
        lambda: small(RecurrentPPO, Discrete(3), "MlpLstmPolicy"),
    ],
)
def test_samples_fit_those_of_predict(make, tmp_path):
    model, batch = make(), np.tile(SEEN, (COUNT, 1))
    agent = exported(model, tmp_path / "a.pt2", stochastic=True)
    if model.use_sde:
        getattr(model, "actor", model.policy).reset_noise(COUNT)
    agent.seed(0)
    assert_alike(agent.predict(batch, deterministic=False)[0], model.predict(batch)[0])
    np.testing.assert_allclose(agent(SEEN), model.predict(SEEN, deterministic=True)[0], atol=1e-5)


def with_noise(agent, size, mask):
    """The action tensors for every pattern of signs of the noise."""
    width = agent._manifest.noise.shape[0]
    signs = np.float32(np.indices([2] * width).reshape(width, -1).T * 2 - 1)
    rows = {"observation": SEEN, "mask": np.array(mask, bool)}
    inputs = {name: np.tile(row, (len(signs), 1)) for name, row in rows.items()}
    return agent._runtime.run(agent._outputs, {**inputs, "noise": size * signs})


@needs_onnx
@pytest.mark.parametrize("is_ours", [False, True])
def test_masks(is_ours, tmp_path):
    mask, batch = np.int8([0, 1, 1, 0, 1]), np.tile(SEEN, (COUNT, 1))
    env, masks = always(Discrete(5), mask), np.tile(mask, (COUNT, 1))
    if is_ours:
        model = make_lively(PPO(sb3.SpecPolicy, sb3.adapt(env, mask="legal"), seed=0))
        theirs = model.predict({"observation": batch, "action_mask": masks})[0]
    else:
        model = make_lively(MaskablePPO("MlpPolicy", env, seed=0))
        theirs = model.predict(batch, action_masks=masks)[0]
    agent = exported(model, tmp_path / "a.onnx", stochastic=True)
    agent.seed(0)
    assert_alike(agent.predict(batch, deterministic=False, action_masks=masks)[0], theirs)
    assert set(with_noise(agent, 10, mask)[0].tolist()) == {1, 2, 4}


def test_an_action_head_with_choices_and_numbers(tmp_path):
    class Actor(torch.nn.Module):
        def __init__(self, env):
            super().__init__()
            self.head = gs.nn.ActionHead(env, 2)

        def forward(self, observations):
            return self.head(observations, observations)

    env, batch = gs.adapt(acting(hybrid())), np.tile(SEEN, (COUNT, 1))
    actor = Actor(env)
    for weight in actor.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    gs.export_agent(actor, tmp_path / "a.pt2", env, stochastic=True)
    agent = gs.load_agent(tmp_path / "a.pt2")
    agent.seed(0)
    ours = agent.predict(batch, deterministic=False)[0]
    theirs = gs.conversion_of(env).decode_actions(actor(torch.tensor(batch)).sample().numpy())
    assert_alike(np.column_stack(ours), np.column_stack(theirs))
    assert agent._manifest.noise.shape == (1 + 3 + 3,)


def test_a_seed_repeats_the_samples(tmp_path):
    agent = exported(small(PPO, WIDE), tmp_path / "a.pt2", stochastic=True)

    def two_samples(seed):
        agent.seed(seed)
        return [agent(SEEN, deterministic=False).tolist() for _ in range(2)]

    first, second = two_samples(1)
    assert first != second
    assert two_samples(1) == [first, second] != two_samples(2)
    twin = copy.copy(agent)
    assert twin(SEEN, deterministic=False).tolist() == agent(SEEN, deterministic=False).tolist()


@pytest.mark.parametrize(
    "make", [lambda: small(DQN, Discrete(2)), lambda: small(TD3, WIDE), lambda: small(ARS, WIDE)]
)
def test_a_policy_without_a_distribution(make, tmp_path):
    with pytest.raises(TypeError, match="needs a distribution, and .*Policy has none"):
        sb3.export_agent(make(), tmp_path / "a.pt2", stochastic=True)
    assert not list(tmp_path.iterdir())


def test_a_module_that_returns_actions(tmp_path):
    with pytest.raises(TypeError, match="the actor returns actions"):
        gs.export_agent(torch.nn.Tanh(), tmp_path / "a.pt2", SpaceEnv(WIDE, WIDE), stochastic=True)
