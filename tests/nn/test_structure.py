"""The distribution of a structured action, against enumeration."""

import collections
import copy
import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch.distributions import kl_divergence
from torch.testing import assert_close

import gym_specs as gs
from gym_specs import _tree, nn
from tests.helpers import SpaceEnv
from tests.structures import MOST, Ruled, Rules


class Network(torch.nn.Module):
    def __init__(self, env, spread=0.3):
        super().__init__()
        self.encoder = nn.Encoder(env)
        self.head = nn.ActionHead(env, self.encoder.features_dim, encoder=self.encoder)
        with torch.no_grad():
            for weight in self.head.parameters():
                weight += spread * torch.randn_like(weight) / math.sqrt(weight.shape[-1])

    def forward(self, observations):
        features, embeddings = self.encoder.with_embeddings(observations)
        return self.head(features, observations, embeddings)


def as_batch(observation):
    return _tree.map_plain(lambda x: np.asarray(x)[None], observation)


def frozen(action):
    return tuple((key, tuple(np.ravel(value).tolist())) for key, value in action.items())


def meanings(env, rows):
    """What each flat action stands for, once the entries that do not count are set to 0."""
    bare, unpack = env.unwrapped, env.env
    count, found = len(bare.seen["items"]), []
    for row in rows:
        action = unpack.action(row)
        if "orders" in action:
            flags = np.ones((MOST, 2)) if bare.mask is None else bare.mask["orders"]
            orders = [
                o if n < count and flags[n].any() else 0 for n, o in enumerate(action["orders"])
            ]
            action["orders"] = orders if bare.rules.each == "axis" else orders[:count]
        found.append(frozen(action))
    return found


@pytest.mark.parametrize("seed", range(24))
def test_only_legal_actions_have_a_probability_and_samples_follow_it(seed):
    torch.manual_seed(seed)
    rules = Rules.drawn(seed)
    env = gs.adapt(Ruled(rules), **rules.options)
    observation, bare = env.reset(seed=seed)[0], env.unwrapped
    count = len(bare.seen["items"])
    legal = {frozen(one) for one in rules.members(count) if rules.allows(bare.mask, count, one)}
    with torch.no_grad():
        distribution = Network(env)(as_batch(observation))
        rows = np.array(list(itertools.product(*map(range, env.action_space.nvec))))
        probs = distribution.log_prob(rows[:, None])[:, 0].exp().tolist()
        samples = distribution.sample((20_000,))[:, 0].numpy()
    meaning_of = dict(zip(map(tuple, rows.tolist()), meanings(env, rows), strict=True))
    by_action = {}
    for action, prob in zip(meaning_of.values(), probs, strict=True):
        assert by_action.setdefault(action, prob) == pytest.approx(prob, rel=1e-4)
    assert {action for action, prob in by_action.items() if prob > 0} == legal
    assert sum(by_action.values()) == pytest.approx(1, abs=1e-4)
    counts = collections.Counter(meaning_of[tuple(row)] for row in samples.tolist())
    for action, prob in by_action.items():
        assert abs(counts[action] - 20_000 * prob) <= 5 * math.sqrt(20_000 * prob) + 3 * (prob > 0)
    entropy = -sum(prob * math.log(prob) for prob in by_action.values() if prob)
    along = distribution.entropy(samples[:, None]).expand(20_000, 1)
    assert along.mean().item() == pytest.approx(entropy, abs=0.03)
    assert meaning_of[tuple(distribution.mode[0].tolist())] in legal
    for row, prob in list(zip(rows, probs, strict=True))[:: len(rows) // 100 + 1]:
        if prob:
            env.action(row)
        else:
            with pytest.raises(ValueError, match="forbidden|repeat"):
                env.action(row)


def network_and_batch(rules, rows=1):
    torch.manual_seed(0)
    env = gs.adapt(Ruled(rules), **rules.options)
    observations = [env.reset(seed=seed)[0] for seed in range(rows)]
    return Network(env), {
        key: np.stack([one[key] for one in observations]) for key in observations[0]
    }


def test_the_deterministic_action_is_greedy_in_the_order_of_drawing():
    network, batch = network_and_batch(Rules("backwards", masked=False))
    distribution = network(batch)
    rows = torch.tensor(list(itertools.product(range(4), range(2), range(3))))
    probs = distribution.log_prob(rows[:, None]).exp().reshape(4, 2, 3)
    c = probs.sum((0, 1)).argmax()
    b = probs[:, :, c].sum(0).argmax()
    assert distribution.mode[0].tolist() == [probs[:, b, c].argmax(), b, c]


def test_the_divergence_along_samples_is_the_exact_one_on_average():
    network, batch = network_and_batch(Rules("both", "array", selects=True))
    other = copy.deepcopy(network)
    with torch.no_grad():
        for weight in other.head.parameters():
            weight += 0.06 * torch.randn_like(weight)
        p, q = network(batch), other(batch)
        rows = torch.tensor(list(itertools.product(*map(range, [4, 2, 3, 4, 4]))))[:, None]
        exact = (p.log_prob(rows).exp() * (p.log_prob(rows) - q.log_prob(rows))).sum()
        assert exact > 0.05
        assert_close(kl_divergence(p.expand((20_000,)), q).mean(), exact, rtol=0.03, atol=0)


def test_a_distribution_is_not_changed_by_a_later_step_of_the_optimizer():
    rules = Rules("chain", "keys", "numbers", speed=True, selects=True)
    network, batch = network_and_batch(rules, 3)
    with torch.no_grad():
        distribution = network(batch)
        actions = distribution.sample()
        before = distribution.log_prob(actions)
        for weight in network.parameters():
            weight += 0.1
    assert_close(distribution.log_prob(actions), before)
    assert not torch.allclose(network(batch).log_prob(actions), before)


def test_every_weight_of_every_head_gets_a_gradient():
    rules = Rules("chain", "keys", "numbers", one_of=True, speed=True, selects=True, masked=False)
    network, batch = network_and_batch(rules, 16)
    distribution = network(batch)
    distribution.log_prob(distribution.sample()).sum().backward()
    idle = [name for name, weight in network.head.named_parameters() if not weight.grad.any()]
    assert idle == []


def test_padding_counts_in_no_density_and_gets_a_fixed_member():
    network, batch = network_and_batch(Rules(each="numbers", masked=False), 8)
    distribution, present = network(batch), torch.as_tensor(batch["items/mask"])
    actions = distribution.rsample()
    assert not present.all()
    assert (actions[~present] == 0).all()
    normal = torch.distributions.Normal(distribution.means, distribution.log_std.exp())
    expected = (normal.log_prob(actions) * present).sum(1)
    assert_close(distribution.log_prob(torch.where(present, actions, 7)), expected)
    assert_close(distribution.entropy(), (normal.entropy() * present).sum(1))
    with pytest.raises(NotImplementedError, match="no mean"):
        _ = distribution.mean


def test_a_child_sees_the_embedding_of_the_element_that_its_parent_chose():
    observation = Box(-1, 1, (3, 2))
    env = SpaceEnv(observation, spaces.Tuple([Discrete(3), Discrete(5)]))
    env = gs.adapt(env, selects={0: ""}, depends={1: 0})
    encoder = nn.Encoder(env)
    head = nn.ActionHead(env, 4, encoder=encoder)
    rows = torch.randn(1, 3, 64)

    def of_child(rows, parent):
        actions = torch.tensor([[[parent, child]] for child in range(5)])
        return head(torch.ones(1, 4), None, [(None, rows)]).log_prob(actions)[:, 0].softmax(0)

    assert_close(of_child(rows, 0), of_child(rows.flip(1), 2))
    assert not torch.allclose(of_child(rows, 0), of_child(rows, 2))


def test_a_new_one_of_has_the_entropy_of_its_actions():
    env = gs.adapt(SpaceEnv(Box(0, 1), spaces.OneOf([Discrete(10)] * 20)))
    distribution = nn.ActionHead(env, 4)(torch.zeros(2, 4))
    assert_close(distribution.entropy(), torch.full((2,), math.log(200)))
    assert_close(distribution.log_prob(distribution.sample()), torch.full((2,), -math.log(200)))


def test_only_the_chosen_branch_of_nested_one_ofs_with_numbers_counts():
    inner = spaces.OneOf([Box(0, 1, (2,)), Discrete(4)])
    env = gs.adapt(SpaceEnv(Box(0, 1), spaces.OneOf([Discrete(3), inner])))
    distribution = nn.ActionHead(env, 4)(torch.zeros(1, 4))
    gaussian = 0.5 * math.log(2 * math.pi)
    expected = 1.5 * math.log(2) + math.log(3) / 2 + (2 * gaussian + 1 + math.log(4)) / 4
    assert distribution.entropy().item() == pytest.approx(expected)
    # The outer branch, three options, the inner branch, two numbers, and four options.
    numbers = torch.tensor([[0, 1, 1, 0, 0, 1, 0, 0.0, 0.0, 1, 0, 0, 0]])
    assert distribution.log_prob(numbers).item() == pytest.approx(-math.log(4) - 2 * gaussian)


def test_no_weight_depends_on_max_length():
    def shapes(most):
        action = spaces.Dict(
            picks=MultiDiscrete([most + 1] * 2), orders=spaces.Sequence(Discrete(3))
        )
        options = {"each": {"orders": "items"}, "selects": "items", "distinct": True}
        env = gs.adapt(SpaceEnv(Ruled.observation_space, action), max_length=most, **options)
        return {name: weight.shape for name, weight in Network(env).named_parameters()}

    assert shapes(4) == shapes(40)


def test_parameters_that_follow_from_choices_are_refused_by_name():
    network, batch = network_and_batch(Rules("chain"))
    with pytest.raises(NotImplementedError, match="depends= or distinct="):
        _ = network(batch).probs


def three_picks():
    env = gs.adapt(SpaceEnv(Box(0, 1), MultiDiscrete([4] * 3)), distinct=True)
    return nn.ActionHead(env, 4), as_batch(env.reset(seed=0)[0])


def test_a_third_pick_repeats_neither_of_the_first_two():
    head, batch = three_picks()
    rows = list(itertools.product(range(4), repeat=3))
    probs = head(torch.zeros(1, 4), batch).log_prob(torch.tensor(rows)[:, None])[:, 0].exp()
    assert_close(probs, torch.tensor([(len(set(row)) == 3) / 24 for row in rows]))


def test_distinct_picks_refuse_logits_that_are_nan():
    head, batch = three_picks()
    with pytest.raises(ValueError, match="NaN or inf"):
        head(torch.full((1, 4), math.nan), batch).sample()


def test_padding_counts_in_no_divergence():
    rules = Rules(each="numbers", masked=False)
    network, batch = network_and_batch(rules, 8)
    p, q = network(batch), Network(gs.adapt(Ruled(rules), **rules.options))(batch)
    normals = (torch.distributions.Normal(one.means, one.log_std.exp()) for one in (p, q))
    expected = (kl_divergence(*normals) * torch.as_tensor(batch["items/mask"])).sum(1)
    assert_close(kl_divergence(p, q), expected)


def test_entries_whose_product_overflows_stay_apart():
    action = spaces.Sequence(Discrete(10), stack=True)
    env = SpaceEnv(spaces.Sequence(Box(0, 1), stack=True), action)
    assert gs.adapt(env, each="", max_length=100).action_space == MultiDiscrete([10] * 100)
