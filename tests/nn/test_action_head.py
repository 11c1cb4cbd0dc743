"""The action head for a loop of one's own, and its distribution."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence
from torch.distributions import Categorical, Normal, kl_divergence

import gym_specs as gs
from gym_specs import nn
from tests.action_helpers import MaskedEnv, branches, choices, hybrid
from tests.helpers import SpaceEnv, acting

MASKS = {"action_mask": np.float32([[1, 0, 1], [0, 1, 0]])}


def lively(env, **options):
    head = nn.ActionHead(env, 4, **options)
    for weight in head.parameters():
        torch.nn.init.normal_(weight)
    return head


def choice_and_number():
    return gs.adapt(MaskedEnv(Dict(a=Discrete(3), b=Box(2, 4, (2,)))), mask="legal")


@pytest.mark.parametrize("space", [Discrete(3), MultiBinary(2), choices(), hybrid(), branches()])
@pytest.mark.parametrize("algorithm", [None, "SAC", "DQN"])
def test_the_environment_accepts_every_sample_and_mode(space, algorithm):
    env = gs.adapt(MaskedEnv(space, length=99), mask="legal", algorithm=algorithm)
    head, observation = lively(env), env.reset(seed=0)[0]
    for step in range(20):
        distribution = head(torch.randn(1, 4), {key: x[None] for key, x in observation.items()})
        action = distribution.sample() if step % 2 else distribution.mode
        assert action.shape == (1, *env.action_space.shape) == distribution._extended_shape()
        assert distribution.log_prob(action) > -100
        observation = env.step(action[0].detach().numpy())[0]
    assert len(env.unwrapped.actions) == 20


def test_it_is_torchs_categorical_beside_torchs_normal():
    def both(head, latent):
        outputs = head.linear(latent)
        logits = outputs[:, :3].masked_fill(torch.tensor(MASKS["action_mask"]) == 0, -torch.inf)
        return Categorical(logits=logits), Normal(outputs[:, 3:], head.log_std.exp())

    heads, latent = [lively(choice_and_number()) for _ in range(2)], torch.randn(2, 4)
    ours, other = (head(latent, MASKS) for head in heads)
    (choice, numbers), (other_choice, other_numbers) = (both(head, latent) for head in heads)
    actions = ours.sample((5,))
    close = torch.testing.assert_close
    assert repr(ours) == "Factors(batch_shape=(2,), event_shape=(5,), options=[3], numbers=2)"
    close(ours.probs, (choice.probs,))
    close(ours.mean, torch.cat([choice.probs, numbers.mean], 1))
    close(ours.stddev[:, 3:], numbers.stddev)
    close(ours.variance[:, :3], choice.probs * (1 - choice.probs))
    close(ours.mode, torch.cat([torch.eye(3)[choice.mode], numbers.mean], 1))
    expected = choice.log_prob(actions[..., :3].argmax(-1)) + numbers.log_prob(
        actions[..., 3:]
    ).sum(-1)
    close(ours.log_prob(actions), expected)
    close(ours.log_prob(actions[0].numpy()), expected[0])
    close(ours.entropy(), choice.entropy() + numbers.entropy().sum(-1))
    expected = kl_divergence(choice, other_choice) + kl_divergence(numbers, other_numbers).sum(-1)
    close(kl_divergence(ours, other), expected)
    assert ours.log_prob([[0, 1, 0, 0, 0]] * 2).exp()[0] == 0


def test_choices_of_several_sizes_and_ordered_levels():
    head = nn.ActionHead(acting(MultiDiscrete([2, 3])), 1, ordinal=True)
    head.linear.bias.data = torch.tensor([0.0, 1, 0, 1, -2])
    first, second = head(torch.zeros(1, 1)).probs
    torch.testing.assert_close(first[0], torch.tensor([0.0, 1]).softmax(0))
    torch.testing.assert_close(second[0], torch.tensor([0.0, 1, -1]).softmax(0))


def test_a_box_keeps_its_shape_and_passes_gradients():
    head = lively(acting(Box(-1, 1, (2, 3))))
    distribution = head(torch.ones(4, 4))
    distribution.rsample().sum().backward()
    assert distribution.log_prob(distribution.sample()).shape == distribution.batch_shape == (4,)
    assert head.linear.bias.grad.tolist() == [4] * 6


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0, 1, 0], r"At 'action': Expected the shape \(2, 2\), .* got \(3,\)"),
        ([[0, 1]] * 3, r"got \(3, 2\)"),
        ([[[0, 1]]] * 2, r"got \(2, 1, 2\)"),
        ([[0, 1], [2, 0]], r"At 'action': Expected a whole number .* got 2 at index \[1, 0\]"),
        (torch.tensor([[0, 1], [0.5, 0]]), "At 'action': Expected a whole number"),
    ],
)
def test_an_action_that_does_not_fit_has_no_log_prob(action, message):
    with pytest.raises(ValueError, match=message):
        lively(acting(MultiDiscrete([2, 3])))(torch.ones(2, 4)).log_prob(action)


@pytest.mark.parametrize(
    ("latent", "observations", "message"),
    [
        (torch.ones(2, 4), {"observation": 0}, "At 'action_mask': This mask is missing"),
        (torch.ones(2, 4), None, "At 'action_mask': This mask is missing"),
        (torch.ones(2, 4), {"action_mask": np.ones((2, 6))}, r"At 'action_mask': .* \(B, 3\)"),
        (torch.ones(1, 4), {"action_mask": [[0, -np.inf, 0]]}, "At 'action_mask': .* not logits"),
        (torch.ones(1, 4), MASKS, "'latent' has 1 rows, and 'action_mask' has 2"),
        (torch.ones(4), MASKS, r"At 'latent': .* \(B, 4\), got \(4,\)"),
        (torch.full((2, 4), torch.nan), MASKS, "hold NaN or inf"),
    ],
)
def test_a_call_that_does_not_fit_names_the_path(latent, observations, message):
    with pytest.raises(ValueError, match=message):
        lively(choice_and_number())(latent, observations)


def test_distributions_of_different_actions_have_no_divergence():
    p, q = (lively(acting(MultiDiscrete(sizes)))(torch.ones(1, 4)) for sizes in ([2, 3], [3, 2]))
    with pytest.raises(ValueError, match="of different actions"):
        kl_divergence(p, q)


def test_it_scores_elements_and_never_chooses_padding():
    bare = SpaceEnv(Dict(jobs=Sequence(Box(0, 1, (2,)))), Discrete(5))
    env = gs.adapt(bare, max_length=5, selects="jobs")
    encoder = nn.Encoder(env)
    with pytest.raises(ValueError, match="Pass encoder="):
        nn.ActionHead(env, 4)
    head = nn.ActionHead(env, encoder.features_dim, encoder=encoder)
    assert not set(head.parameters()) & set(encoder.parameters())
    present = np.arange(5) < np.array([[2], [4]])
    batch = {"jobs/elements": torch.rand(2, 5, 2), "jobs/mask": present}
    features, embeddings = encoder.with_embeddings(batch)
    (probs,) = head(features, batch, embeddings).probs
    assert (probs > 0).tolist() == present.tolist()
    with pytest.raises(ValueError, match="encoder.with_embeddings"):
        head(features, batch)


def test_a_vector_environment_tells_what_one_does():
    head = nn.ActionHead(gym.vector.SyncVectorEnv([choice_and_number] * 3), 4)
    assert (head(torch.zeros(2, 4), MASKS).probs[0] > 0).tolist() == MASKS["action_mask"].tolist()


def test_an_old_distribution_stays_as_it_was_when_the_weights_move():
    head, latent = nn.ActionHead(acting(Box(-2, 2)), 4), torch.zeros(1, 4)
    with torch.no_grad():
        old = head(latent)
        head.log_std -= 1
    assert kl_divergence(old, head(latent)).item() == pytest.approx(np.e**2 / 2 - 1.5)


def test_a_batch_may_be_empty():
    masks = {"action_mask": np.ones((0, 3))}
    assert lively(choice_and_number())(torch.ones(0, 4), masks).sample().shape == (0, 5)
