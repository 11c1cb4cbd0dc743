"""``adapt_agents``: opponents, the state, bad input, and PettingZoo's real games."""

import json
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage

from gym_specs import sb3
from gym_specs._cli import main
from gym_specs._host._masks import FlatMask
from tests.action_helpers import (
    QUICK_PPO,
    QUICK_Q,
    branches,
    choices,
    hybrid,
    is_allowed,
    random_mask,
)
from tests.agent_helpers import exported, make_lively
from tests.helpers import SpaceEnv

pettingzoo = pytest.importorskip("pettingzoo")
from tests.games import InTurns, Together  # noqa: E402

tic_tac_toe = partial(pettingzoo.make, "aec", "classic/tictactoe-v3")


def ppo(env, policy=sb3.SpecPolicy):
    return PPO(policy, env, policy_kwargs=sb3.policy_kwargs(env), **QUICK_PPO)


def lowest(observation, mask):
    return int(np.argmax(mask))


def test_a_loss_reaches_the_loser():
    env = sb3.adapt_agents(tic_tac_toe, 1, learners=["player_2"], others=lowest)
    assert env.reset()["action_mask"].tolist() == [[0] + [1] * 8]
    assert env.step([8])[1:3] == (0, False)
    _, rewards, dones, (info,) = env.step([7])
    assert (rewards, dones, info["episode"]["r"], info["TimeLimit.truncated"]) == (
        -1,
        True,
        -1,
        False,
    )
    assert info["terminal_observation"]["observation"][..., 1].ravel().tolist() == [1] * 3 + [0] * 6


@pytest.mark.parametrize("kind", [Together, InTurns])
def test_a_models_seed_repeats_the_training(kind):
    def weights(seed):
        model = PPO(
            sb3.SpecPolicy, sb3.adapt_agents(kind, 2, learners=["p0", "p2"]), **QUICK_PPO | seed
        )
        return model.learn(64, sb3.SelfPlayCallback(every=8)).policy.parameters_to_vector().tolist()

    assert weights({"seed": 1}) == weights({"seed": 1}) != weights({"seed": 2})


@pytest.mark.parametrize("space", [choices(), hybrid(), branches(), Discrete(3, start=2)])
def test_random_moves_are_legal_and_only_those_pass(space):
    flat_mask, rng, verdicts = FlatMask(space), np.random.default_rng(0), set()
    space.seed(0)
    for _ in range(60):
        mask, any_action = random_mask(space, rng), space.sample()
        flat = flat_mask.read(mask)
        action = flat_mask.sample(flat, rng)
        assert (action in space, is_allowed(space, mask, action)) == (True, True)
        verdicts.add(flat_mask.allows(flat, any_action))
        assert flat_mask.allows(flat, any_action) == is_allowed(space, mask, any_action)
    assert verdicts == {True, False}


@pytest.mark.parametrize("kind", [Together, InTurns])
def test_an_agent_with_a_history_plays_each_seat_as_it_would_alone(kind, tmp_path):
    make = partial(kind, risk=0.05)
    model = ppo(VecFrameStack(sb3.adapt_agents(make, 1), 3))
    agent = exported(make_lively(model), tmp_path / "a.pt2")
    calls, predict = [], agent.predict
    agent.predict = lambda *args, **kwargs: calls.append(len(args[0])) or predict(*args, **kwargs)
    env = sb3.adapt_agents(make, 4, learners="p0", others=agent, seed=0)
    ppo(env).learn(128)
    assert max(calls) >= 3
    for story, moves in env.batch.simulator.base.games[1].episodes:
        game, states = make(), {}
        game.reset(options={"story": story})
        for joint in moves:
            for name in joint.keys() - {"p0"}:
                options = {"state": states.get(name), "action_masks": game._mask(name)}
                action, states[name] = predict(game.observe(name), **options)
                assert action == joint[name]
            game.step(joint if kind is Together else joint[game.agent_selection])
            while kind is InTurns and game.agents and any(game.last()[2:4]):
                game.step(None)


@pytest.mark.parametrize("has_kwargs", [True, False])
def test_the_state_is_each_games_own_and_only_the_critic_sees_it(has_kwargs, tmp_path):
    env = sb3.adapt_agents(Together, 2, state=True, seed=0, algorithm=PPO)
    batch, ends = env.reset(), 0
    for _ in range(30):
        is_real = batch["idle"][:, 0] == 0
        assert (batch["state"] == batch["observation"][:, 1:3])[is_real].all()
        batch, _, dones, infos = env.step(batch["action_mask"].argmax(1))
        for row in np.flatnonzero(dones & is_real):
            last, ends = infos[row]["terminal_observation"], ends + 1
            assert last["state"].tolist() == last["observation"][1:3].tolist()
    assert ends > 10
    model = ppo(env) if has_kwargs else PPO(sb3.SpecPolicy, env, **QUICK_PPO)
    policy = model.learn(32).policy
    assert (
        policy.vf_features_extractor.features_dim - policy.pi_features_extractor.features_dim == 2
    )
    batch, agent = env.reset(), exported(model, tmp_path / "a.pt2")
    row = batch["idle"].argmin()
    expected = model.predict(batch, deterministic=True)[0][row] + 1
    assert agent(batch["observation"][row], batch["action_mask"][row]) == expected


def test_a_policy_that_acts_on_the_state(tmp_path):
    env = sb3.adapt_agents(partial(Together, masks=None), 1, state=True)
    with pytest.raises(TypeError, match="needs sb3.SpecPolicy"):
        ppo(env, "MultiInputPolicy")
    with pytest.raises(ValueError, match="acts on the game's state"):
        sb3.export_agent(PPO("MultiInputPolicy", env), tmp_path / "a.pt2")


class Unequal(Together):
    def action_space(self, name):
        return Discrete(2) if name == "p1" else super().action_space(name)


class Stateless(Together):
    state = pettingzoo.ParallelEnv.state


@pytest.mark.parametrize(
    ("make", "options", "error", "message"),
    [
        (Together, {"learners": ["p7"]}, ValueError, "learners= names 'p7', who is none of"),
        (Together, {"learners": []}, ValueError, "at least one player"),
        (InTurns, {"others": {"p7": "random"}}, ValueError, "others= names 'p7', who is none of"),
        (Together, {"others": {"p1": lowest}}, ValueError, r"\['p1'\], whom the policy always"),
        (Together, {"others": lowest}, ValueError, "others= has no seat"),
        (InTurns, {"others": "a.onnx"}, TypeError, "At 'p0': .* load_agent"),
        (Unequal, {}, ValueError, r"groups differ: \[\['p0', 'p2'\], \['p1'\]\]"),
        (Stateless, {"state": True}, ValueError, r"critic of \['p0', 'p1', 'p2'\] .* has none"),
        (InTurns, {"state": True}, ValueError, "for parallel games"),
        (SpaceEnv, {}, TypeError, "must return a PettingZoo environment"),
        (Together(), {}, TypeError, "must be a function"),
        (Together, {"n_games": 0}, ValueError, "n_games must be"),
    ],
)
def test_bad_arguments(make, options, error, message):
    with pytest.raises(error, match=message):
        sb3.adapt_agents(make, **options)


def test_adapt_names_adapt_agents_and_one_game_is_not_shared():
    game = tic_tac_toe()
    with pytest.raises(TypeError, match=r"sb3\.adapt_agents"):
        sb3.adapt(game)
    with pytest.raises(ValueError, match="the same game each time"):
        sb3.adapt_agents(lambda: game)


@pytest.mark.parametrize(
    ("others", "message"),
    [(lambda *_: 0, "illegal move 0"), (lambda *_: 9, "from 0 to 8, got 9")],
)
def test_an_opponents_illegal_move(others, message):
    with pytest.raises(ValueError, match=f"At 'player_1': .*{message}"):
        ppo(sb3.adapt_agents(tic_tac_toe, 1, learners="player_2", others=others)).learn(16)


def test_an_agent_for_another_seat_and_a_missing_mask(tmp_path):
    agent = exported(PPO("MlpPolicy", SpaceEnv()), tmp_path / "a.pt2")
    with pytest.raises(ValueError, match="At 'p1': This player has Box.*trained for its seat"):
        sb3.adapt_agents(Together, learners="p0", others={"p1": agent})
    with pytest.raises(ValueError, match="The info of 'p.' has no 'legal'"):
        sb3.adapt_agents(Together, mask="legal").reset()


def require_ids_of_mpe():
    pytest.importorskip("mpe2")
    if "mpe/simple_spread-v4" not in pettingzoo.parallel_registry:
        pytest.skip("this mpe2 registers no ids")


def play(agent, game, **options):
    """The number of moves that the agent makes in a game. An illegal one would end it."""
    game.reset(seed=0)
    moves = 0
    for _ in game.agent_iter():
        observation, _, terminated, truncated, _ = game.last()
        action = None if terminated or truncated else agent(observation, **options)
        if action is not None and isinstance(observation, dict):
            assert observation["action_mask"][action]
        game.step(action)
        moves += action is not None
    return moves


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "algorithm", "least_moves"),
    [
        ("classic/tictactoe-v3", MaskablePPO, 5),
        pytest.param("classic/connect_four-v3", sb3.FactorizedDQN, 7, marks=pytest.mark.long),
        ("classic/leduc_holdem-v4", PPO, 1),
    ],
)
def test_board_games_train_export_and_play(env_id, algorithm, least_moves, tmp_path):
    make, samples = partial(pettingzoo.make, "aec", env_id), algorithm is PPO
    env = sb3.adapt_agents(make, 2, algorithm=algorithm)
    options = QUICK_Q if algorithm is sb3.FactorizedDQN else QUICK_PPO
    policy = sb3.SpecPolicy if samples else "MultiInputPolicy"
    model = algorithm(policy, env, policy_kwargs=sb3.policy_kwargs(env), **options)
    model.learn(96, sb3.SelfPlayCallback(every=16))
    agent = exported(model, tmp_path / "a.pt2", stochastic=samples)
    assert play(agent, make(), deterministic=not samples) >= least_moves


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "arguments", "options"),
    [
        ("mpe/simple_spread-v4", {}, {"state": True}),
        (
            "butterfly/knights_archers_zombies-v11",
            {"obs_method": "vector-sequence"},
            {"max_length": 30},
        ),
    ],
)
@pytest.mark.long
def test_teams_train_export_and_play(env_id, arguments, options, tmp_path):
    require_ids_of_mpe()
    make = partial(pettingzoo.make, id=env_id, max_cycles=6, **arguments)
    env = sb3.adapt_agents(partial(make, "parallel"), 1, **options)
    model = ppo(env).learn(16)
    assert (
        evaluate_policy(model, env, env.num_envs, return_episode_rewards=True)[1]
        == [6] * env.num_envs
    )
    assert play(exported(model, tmp_path / "a.pt2"), make("aec")) == 6 * env.num_envs


@pytest.mark.slow
@pytest.mark.long
def test_two_groups_train_in_turn(tmp_path):
    make, agents = pytest.importorskip("mpe2.simple_speaker_listener_v4").parallel_env, {}
    for name in ("speaker_0", "listener_0"):
        others = {other: agent for other, agent in agents.items() if other != name}
        model = ppo(sb3.adapt_agents(make, 2, learners=name, others=others)).learn(32)
        agents[name] = exported(model, tmp_path / "a.pt2")
    assert [agent.action_space.n for agent in agents.values()] == [3, 5]


def test_inspect(capsys):
    assert main(["inspect", "classic/tictactoe-v3"]) == 0
    output, scope = capsys.readouterr().out, {"sb3": sb3, "PPO": PPO}
    assert "player_1, player_2" in output
    exec(output.splitlines()[-1].strip(), scope)
    assert scope["model"].env.reset()["action_mask"].shape == (1, 9)
    require_ids_of_mpe()
    assert main(["inspect", "mpe2:mpe/simple_speaker_listener-v4", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [group["players"] for group in report["groups"]] == [["speaker_0"], ["listener_0"]]
    assert "learners=['listener_0']" in report["groups"][1]["lines"][0]


def test_attributes_and_methods_are_those_of_each_rows_game():
    env = sb3.adapt_agents(partial(Together, players=2), 2)
    env.set_attr("risk", 0.5, indices=2)
    assert env.get_attr("risk") == [0.2, 0.2, 0.5, 0.5]
    assert (env.has_attr("risk"), env.has_attr("games")) == (True, False)
    before = [len(episodes) for episodes in env.get_attr("episodes")]
    assert len(env.env_method("reset")) == 4
    assert [len(episodes) - 1 for episodes in env.get_attr("episodes")] == before


def test_a_mask_that_comes_late_and_one_that_only_an_opponent_has():
    class Late(Together):
        def _info(self, name):
            return super()._info(name) if self.time else {}

    env = sb3.adapt_agents(partial(Late, players=1, risk=0), 1)
    env.reset()
    with pytest.raises(ValueError, match="first reset did not show.*mask='action_mask'"):
        env.step([2])

    class Uneven(InTurns):
        def observation_space(self, name):
            return Box(0, 1e9 if name == "p0" else np.inf, (4,))

        def _mask(self, name):
            return np.ones(4, np.int8) if name == "p0" else super()._mask(name)

        def _info(self, name):
            return {} if name == "p0" else super()._info(name)

    env = sb3.adapt_agents(Uneven, 2, learners="p0")
    assert ppo(env).learn(32).observation_space.shape == (4,)


def test_a_state_that_is_an_image_gets_its_channels_first():
    class Watched(Together):
        state_space = Box(0, 255, (5, 6, 3), np.uint8)

        def state(self):
            return np.full((5, 6, 3), [1, 2, 3], np.uint8)

    model = ppo(sb3.adapt_agents(Watched, 1, state=True)).learn(16)
    assert model.get_env().reset()["state"][0, :, 0, 0].tolist() == [1, 2, 3]
    assert not isinstance(model.get_env(), VecTransposeImage)


def test_a_game_without_possible_agents():
    from pettingzoo.test.example_envs.generated_agents_env_v0 import env

    with pytest.raises(TypeError, match="has no possible_agents"):
        sb3.adapt_agents(env)


def test_every_learners_seat_is_drawn():
    marks = sb3.adapt_agents(tic_tac_toe, 64, seed=0).reset()["observation"].sum((1, 2, 3))
    assert 20 < marks.sum() < 44  # The second seat starts with one mark on the board.


@pytest.mark.parametrize("kind", [Together, InTurns])
def test_a_game_that_drops_a_learner_without_an_end(kind):
    class Dropping(kind):
        def step(self, moves):
            result, self.agents = super().step(moves), []
            return result

    env = sb3.adapt_agents(partial(Dropping, players=1, masks=None, risk=0), 1)
    env.reset()
    with pytest.raises(ValueError, match="has dropped 'p0' without terminating"):
        env.step([0])
