"""SpecPolicy and FactorizedDQN."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO, dqn
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.distributions import kl_divergence
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from torch import distributions, nn
from torch.testing import assert_close

from gym_specs import sb3
from gym_specs._host._segments import Segments
from gym_specs.nn._actions._distribution import Factors
from gym_specs.nn._actions._forms import BoxForm, IndexForm
from gym_specs.nn._actions._parts import of_row
from gym_specs.nn._actions._span import Span
from gym_specs.sb3._policies._spec_policy import SpecDistribution
from tests.action_helpers import QUICK_PPO, QUICK_Q, MaskedEnv, always, branches, choices, hybrid
from tests.helpers import SpaceEnv, acting

FactorizedDQN = sb3.FactorizedDQN


def factors_of(segments, outputs, log_std=None, allowed=None, ordinal=False):
    part = of_row(Span(segments, range(len(segments.sizes))), outputs, log_std, allowed, ordinal)
    if segments.numbers:
        return Factors(part, BoxForm(segments, (segments.width,)), outputs)
    return Factors(part, IndexForm(segments, (segments.choices,)), outputs)


def parts_in_torch(sizes, outputs, log_std, allowed, ordinal):
    """One of torch's distributions for each segment."""
    masks, stds = iter(allowed.split([n for n in sizes if n], 1)), iter(log_std.exp())
    for size, part in zip(sizes, outputs.split([n or 1 for n in sizes], 1), strict=True):
        if size:
            logits = part.cumsum(1) if ordinal else part
            yield distributions.Categorical(logits=logits.masked_fill(~next(masks), -torch.inf))
        else:
            yield distributions.Normal(part[:, 0], next(stds))


def as_row(sizes, values):
    pairs = zip(sizes, values, strict=True)
    return torch.cat(
        [nn.functional.one_hot(v, n) if n else v[:, None] for n, v in pairs], 1
    ).float()


@pytest.mark.parametrize("ordinal", [False, True])
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("sizes", [[4], [3, 3], [2, 5, 1], [0, 3, 0, 0, 2], [0, 0]])
def test_the_distribution_agrees_with_torch(sizes, is_masked, ordinal):
    segments = Segments(sizes)
    allowed = torch.ones(64, segments.slots, dtype=torch.bool)
    if is_masked and segments.choices:
        allowed = segments.one_hot(segments.best(torch.rand(allowed.shape)))
        allowed |= torch.rand(allowed.shape) < 0.5
    has_numbers = segments.numbers > 0

    def both():
        outputs = torch.randn(64, segments.width, requires_grad=True)
        log_std = torch.randn(segments.numbers)
        ours = factors_of(
            segments,
            outputs,
            log_std if has_numbers else None,
            allowed if is_masked and segments.choices else None,
            ordinal=ordinal,
        )
        parts = list(parts_in_torch(sizes, outputs, log_std, allowed, ordinal))
        return SpecDistribution(ours), parts, outputs

    def joined(values):
        return as_row(sizes, values) if has_numbers else torch.stack(values, 1)

    (ours, parts, outputs), (other, other_parts, _) = both(), both()
    values = [part.sample() for part in parts]
    log_prob = sum(part.log_prob(value) for part, value in zip(parts, values, strict=True))
    assert_close(ours.log_prob(joined(values).float()), log_prob)
    assert_close(ours.entropy(), sum(part.entropy() for part in parts))
    assert_close(ours.mode(), joined([part.mode for part in parts]))
    divergence = sum(map(distributions.kl_divergence, parts, other_parts))
    assert_close(kl_divergence(ours, other), divergence, rtol=1e-4, atol=1e-4)
    gradients = [
        torch.autograd.grad(total.sum(), outputs)[0]
        for total in (
            ours.log_prob(joined(values)) + ours.entropy(),
            log_prob + sum(part.entropy() for part in parts),
        )
    ]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_samples_follow_the_distribution():
    row = torch.tensor([0.2, 0.5, 0.3, 1.0, 0.5, 0.5]).log() + torch.tensor([0, 0, 0, 3, 0, 0])
    allowed = torch.tensor([1, 0, 1, 1, 1]).bool().expand(20_000, -1)
    factors = factors_of(
        Segments([3, 0, 2]), row.expand(20_000, -1), torch.tensor([0.5]).log(), allowed
    )
    samples = factors.sample()
    assert_close(samples.mean(0), torch.tensor([0.4, 0, 0.6, 3, 0.5, 0.5]), atol=0.015, rtol=0)
    assert samples[:, 1].max() == 0
    assert samples[:, 3].std() == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize(
    "space", [Discrete(3), MultiDiscrete([2, 3]), MultiBinary(2), Box(-1, 1, (2, 2)), hybrid()]
)
def test_a_rollout_is_scored_again_as_it_was_drawn(space):
    options = {"policy_kwargs": {"share_features_extractor": False}, "learning_rate": 0}
    model = PPO(sb3.SpecPolicy, sb3.adapt(acting(space)), **options, **QUICK_PPO).learn(16)
    batch = next(model.rollout_buffer.get())
    values, log_prob, _ = model.policy.evaluate_actions(batch.observations, batch.actions)
    assert_close((values[:, 0], log_prob), (batch.old_values, batch.old_log_prob))
    assert model.predict(np.zeros(2))[0] in model.action_space


def test_a_critic_with_its_own_extractor_reads_that_one():
    env = acting(Discrete(3))
    options = sb3.policy_kwargs(env, encoders={"state": lambda spec: nn.Linear(2, 2)})
    options |= {"share_features_extractor": False, "net_arch": []}
    policy = PPO(sb3.SpecPolicy, env, policy_kwargs=options, **QUICK_PPO).policy
    seen = torch.rand(5, 2, device=policy.device)
    expected = policy.value_net(policy.vf_features_extractor.encoders[0](seen))
    assert_close(policy(seen)[1], expected)
    assert_close(policy.evaluate_actions(seen, torch.zeros(5))[0], expected)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [(A2C, {"n_steps": 16}), (TRPO, {"n_steps": 16, "batch_size": 16, "cg_max_steps": 3})],
)
@pytest.mark.parametrize("space", [choices(), branches()])
def test_a2c_and_trpo_train_under_a_mask(algorithm, settings, space):
    env = sb3.adapt(MaskedEnv(space), algorithm=algorithm, mask="legal")
    model = algorithm(sb3.SpecPolicy, env, seed=0, **settings)
    before = model.policy.action_net.weight.clone()
    after = model.learn(32).policy.action_net.weight
    assert after.isfinite().all()
    assert not after.equal(before)


def masked_choices():
    return sb3.adapt(MaskedEnv(choices()), algorithm=FactorizedDQN, mask="legal")


def make_model(algorithm, env, **options):
    if algorithm is PPO:
        return PPO(sb3.SpecPolicy, env, **QUICK_PPO, **options)
    return FactorizedDQN("MultiInputPolicy", env, **QUICK_Q, **options)


@pytest.mark.parametrize("algorithm", [PPO, FactorizedDQN])
@pytest.mark.parametrize("with_policy_kwargs", [False, True])
def test_the_mask_survives_vector_wrappers_and_evaluation(algorithm, with_policy_kwargs):
    def stack():
        return VecNormalize(VecFrameStack(make_vec_env(masked_choices, 2), 3))

    env = stack()
    model = make_model(
        algorithm, env, policy_kwargs=sb3.policy_kwargs(env) if with_policy_kwargs else None
    )
    evaluation = EvalCallback(stack(), n_eval_episodes=2, eval_freq=16, verbose=0)
    model.learn(64, evaluation)  # Each environment checks its actions.
    assert np.isfinite(evaluation.last_mean_reward)
    network = model.policy if algorithm is PPO else model.q_net
    assert network.features_dim == 3 * 2


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_the_mask_and_the_segments_come_out_of_a_worker_process():
    env = SubprocVecEnv([lambda: sb3.adapt(MaskedEnv(hybrid()), mask="legal")], "fork")
    try:
        model = make_model(PPO, env, policy_kwargs=sb3.policy_kwargs(env)).learn(16)
        assert model.policy.log_std.shape == (1,)
        assert len(env.get_attr("actions")[0]) == 16
    finally:
        env.close()


@pytest.mark.parametrize("algorithm", [PPO, FactorizedDQN])
def test_a_model_with_a_scaler_is_saved_and_loaded(algorithm, tmp_path):
    env = masked_choices()
    options = sb3.policy_kwargs(env, "standard", ordinal=algorithm is PPO)
    model = make_model(algorithm, env, policy_kwargs=options).learn(32, sb3.UpdateScalerCallback())
    assert sb3.get_scaler(model).mean.abs().min() > 0
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    seen = [env.reset()[0] for _ in range(20)]
    batch = {key: np.stack([observation[key] for observation in seen]) for key in seen[0]}
    expected = model.predict(batch, deterministic=True)[0]
    loaded = algorithm.load(tmp_path / "model", masked_choices())
    for twin in (loaded, type(model.policy).load(tmp_path / "policy")):
        assert twin.predict(batch, deterministic=True)[0].tolist() == expected.tolist()
    loaded.learn(16, sb3.UpdateScalerCallback())


class Target(SpaceEnv):
    """Pays for the option that the observation shows, for option 2, and for a number near 1."""

    def __init__(self):
        super().__init__(Discrete(3), Tuple([Discrete(3), Discrete(3), Box(-1, 1)]), length=1)

    def step(self, action):
        reward = int(action[0] == self.observations[-1]) + int(action[1] == 2) + action[2].item()
        return self._observe(), reward, True, False, {}


def test_both_learn_the_best_action():
    env = sb3.adapt(Target())
    model = PPO(sb3.SpecPolicy, env, 0.01, n_steps=64, n_epochs=4, seed=0).learn(640)
    best = [env.action(model.predict(state, deterministic=True)[0]) for state in range(3)]
    assert [(first, second) for first, second, _ in best] == [(0, 2), (1, 2), (2, 2)]
    assert min(number for _, _, number in best) > 0.5
    env = sb3.adapt(Target(), algorithm=FactorizedDQN)
    model = FactorizedDQN("MlpPolicy", env, 0.01, 1000, 200, train_freq=1, seed=0).learn(300)
    best = model.predict(np.arange(3), deterministic=True)[0]
    assert best.tolist() == [[0, 2, 2], [1, 2, 2], [2, 2, 2]]


def with_fixed_values(network, values):
    with torch.no_grad():
        network.q_net[-1].weight.zero_()
        network.q_net[-1].bias.copy_(torch.tensor(values))


def test_the_loss_is_the_huber_loss_of_the_mean_with_a_masked_double_q_target():
    env = sb3.adapt(always(MultiDiscrete([3, 2]), [1, 0, 1, 1, 1]), mask="legal")
    model = make_model(FactorizedDQN, env, gamma=0.5)
    with_fixed_values(model.q_net, [1.0, 9.0, 2.0, 7.0, 3.0])  # The best allowed is (2, 0).
    with_fixed_values(model.q_net_target, [50.0, 60.0, 4.0, 8.0, 70.0])
    seen = model.env.reset()
    model.replay_buffer.add(seen, seen, np.array([[0, 1]]), np.array([1.5]), np.array([0]), [{}])
    model.set_logger(Logger(None, []))
    model.train(1, 4)
    error = (1.5 + 0.5 * (4 + 8) / 2) - (1 + 3) / 2
    assert model.logger.name_to_value["train/loss"] == pytest.approx(error - 0.5)
    assert sum(isinstance(layer, nn.LayerNorm) for layer in model.q_net.q_net) == 2


def loss_after(transitions, **options):
    """Of (reward, done), where the taken action has a Q of 2, and the best next one of 6."""
    model = FactorizedDQN("MlpPolicy", acting(Discrete(2)), gamma=0.5, **QUICK_Q, **options)
    with_fixed_values(model.q_net, [2.0, 3.0])
    with_fixed_values(model.q_net_target, [0.0, 6.0])
    seen = model.env.reset()
    for reward, done in transitions:
        model.replay_buffer.add(seen, seen, np.array([0]), np.array([reward]), [done], [{}])
    model.set_logger(Logger(None, []))
    model.train(1, 32)
    return model.logger.name_to_value["train/loss"]


def test_nothing_follows_the_end_of_an_episode():
    assert loss_after([(4.0, True)]) == pytest.approx((4 - 2) - 0.5)
    assert loss_after([(4.0, False)]) == pytest.approx((4 + 0.5 * 6 - 2) - 0.5)


def test_each_of_n_steps_discounts_the_next_value():
    # Both samples have the target 5: one is 2.5 + 0.5 * 2 + 0.25 * 6, and the other 2 + 0.5 * 6.
    assert loss_after([(2.5, False), (2.0, False)], n_steps=2) == pytest.approx((5 - 2) - 0.5)


def test_each_head_explores_by_itself_among_what_is_allowed():
    env = sb3.adapt(always(MultiDiscrete([3, 2]), [1, 0, 1, 1, 1]), mask="legal")
    model = make_model(FactorizedDQN, env)
    with_fixed_values(model.q_net, [1.0, 9.0, 0.0, 1.0, 0.0])
    model.exploration_rate = 0.4
    batch = {key: np.tile(leaf, (10_000, 1)) for key, leaf in env.reset()[0].items()}
    actions, counts = np.unique(model.predict(batch)[0], axis=0, return_counts=True)
    assert actions.tolist() == [[0, 0], [0, 1], [2, 0], [2, 1]]
    assert counts / 10_000 == pytest.approx([0.64, 0.16, 0.16, 0.04], abs=0.015)
    assert model.predict(env.reset()[0])[0].shape == (2,)


@pytest.mark.parametrize(
    ("policy", "env", "options"),
    [
        ("MlpPolicy", acting(Discrete(3)), {"n_steps": 3}),
        ("MlpPolicy", acting(MultiBinary(2)), {}),
        ("CnnPolicy", SpaceEnv(Box(0, 255, (1, 36, 36), np.uint8), MultiDiscrete([2, 3])), {}),
    ],
)
def test_factorized_dqn_takes_the_options_of_dqn(policy, env, options):
    model = FactorizedDQN(policy, env, **QUICK_Q, **options).learn(20)
    assert np.isfinite(model.logger.name_to_value["train/loss"])
    assert model.predict(env.reset()[0])[0].shape == env.action_space.shape


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: PPO(sb3.SpecPolicy, acting(Discrete(2, start=1))), TypeError, "sb3.adapt"),
        (lambda: PPO(sb3.SpecPolicy, acting(Box(0, 3, (1,), int))), TypeError, "sb3.adapt"),
        (lambda: PPO(sb3.SpecPolicy, acting(Box(0, 1)), use_sde=True), ValueError, "use_sde"),
        (
            lambda: PPO(sb3.SpecPolicy, gym.wrappers.FlattenObservation(masked_choices())),
            ValueError,
            "leaf 'action_mask' with 13 flags",
        ),
        (lambda: FactorizedDQN("MlpPolicy", acting(Box(0, 1))), TypeError, "algorithm=sb3.Fact"),
        (lambda: FactorizedDQN(dqn.MlpPolicy, acting(Discrete(2))), TypeError, "Name the policy"),
        (lambda: make_model(FactorizedDQN, masked_choices(), n_steps=2), ValueError, "mask="),
    ],
)
def test_what_a_model_cannot_take_names_the_fix(make, kind, message):
    with pytest.raises(kind, match=message):
        make()


def test_samples_are_those_of_torch_and_nan_is_refused():
    segments, logits = Segments([3, 3]), torch.randn(50, 6)
    torch.manual_seed(1)
    expected = torch.multinomial(logits.reshape(100, 3).softmax(-1), 1).reshape(50, 2)
    torch.manual_seed(1)
    assert factors_of(segments, logits).sample().tolist() == expected.tolist()
    logits[7, 4] = torch.nan
    with pytest.raises(ValueError, match="logits or means hold NaN"):
        factors_of(segments, logits).sample()
