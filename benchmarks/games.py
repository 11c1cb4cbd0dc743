"""How well teams and self-play learn. Each call trains one seed of one game, on one thread."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pettingzoo
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from torch import nn

from benchmarks.timing import Race
from examples.self_play import train, train_tic_tac_toe
from gym_specs import load_agent, sb3

FOUR_GAMES, SPREAD_GAMES = 2000, 300
connect_four = partial(pettingzoo.make, "aec", "classic/connect_four-v3")


def exported(model):
    with tempfile.TemporaryDirectory() as folder:
        sb3.export_agent(model, Path(folder, "agent.onnx"))
        return load_agent(Path(folder, "agent.onnx"))


def has_three(marks):
    grid = marks.reshape(3, 3)
    return any(line.all() for line in (*grid, *grid.T, grid.diagonal(), grid[::-1].diagonal()))


def lost_lines(agent, own, other, is_to_move):
    """In how many of all the ways that the other player can go on from here the agent loses."""
    if has_three(other):
        return 1
    free = ~(own | other)
    if has_three(own) or not free.any():
        return 0
    squares = np.eye(9, dtype=bool)
    if is_to_move:
        board = np.stack([own, other], 1).reshape(3, 3, 2)
        move = agent({"observation": board, "action_mask": free})
        return lost_lines(agent, own | squares[move], other, False)
    return sum(lost_lines(agent, own, other | square, True) for square in squares[free])


def play_tic_tac_toe(steps, seed):
    agent, empty = exported(train_tic_tac_toe(steps, seed)), np.zeros(9, bool)
    first, second = (lost_lines(agent, empty, empty, starts) for starts in (True, False))
    return f"lost lines: {first} as first, {second} as second"


class Windows(nn.Module):
    """Looks at each 4 x 4 part of the board, which holds every line of four."""

    def __init__(self, spec):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 64, 4), nn.ReLU(), nn.Flatten())

    def forward(self, boards):
        return self.layers(boards.movedim(-1, 1))


def makes_four(marks, row, column):
    """Whether a further mark there would complete a line."""

    def run(down, right):
        r, c, count = row + down, column + right, 0
        while 0 <= r < 6 and 0 <= c < 7 and marks[r, c]:
            r, c, count = r + down, c + right, count + 1
        return count

    return any(run(d, r) + run(-d, -r) >= 3 for d, r in ((0, 1), (1, 0), (1, 1), (1, -1)))


def win_or_block(rng, observation, mask):
    """Wins in one move, else blocks such a move, else plays at random."""
    board, columns = observation["observation"], np.flatnonzero(mask)
    rows = 5 - board.sum((0, 2))  # Row 0 is the top.
    for player in (0, 1):
        for column in columns:
            if makes_four(board[..., player], rows[column], column):
                return column
    return rng.choice(columns)


def play_connect_four(steps, seed):
    model, shares = train(connect_four, steps, seed, encoders={"observation": Windows}), []
    for others in ("random", partial(win_or_block, np.random.default_rng(0))):
        env = sb3.adapt_agents(connect_four, 100, others=others, seed=10_000)
        returns, _ = evaluate_policy(model, env, FOUR_GAMES, return_episode_rewards=True)
        shares.append(np.mean(np.array(returns) > 0))
    return f"wins {shares[0]:.3f} against random moves, {shares[1]:.3f} against win or block"


def spread_model(seed, bridge):
    from mpe2.simple_spread_v4 import parallel_env

    options = {"n_steps": 128, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.9}
    if bridge == "supersuit":
        import supersuit
        from stable_baselines3.common.utils import set_random_seed

        env = supersuit.pettingzoo_env_to_vec_env_v1(parallel_env())
        env = supersuit.concat_vec_envs_v1(env, 8, num_cpus=1, base_class="stable_baselines3")
        set_random_seed(seed)  # Its bridge fails on seed=.
        return PPO("MlpPolicy", env, device="cpu", **options)
    env = sb3.adapt_agents(parallel_env, 8, state=bridge == "state", algorithm=PPO)
    kwargs = sb3.policy_kwargs(env)
    return PPO(sb3.SpecPolicy, env, policy_kwargs=kwargs, seed=seed, device="cpu", **options)


def play_spread(steps, seed, bridge):
    from mpe2.simple_spread_v4 import parallel_env

    model = spread_model(seed, bridge).learn(steps)
    player = model if bridge == "supersuit" else exported(model)
    return f"return {team_return(player, parallel_env()):.1f}"


def team_return(player, game):
    """The mean return of one agent, in PettingZoo's own loop."""
    total = 0
    for seed in range(10_000, 10_000 + SPREAD_GAMES):
        observations, _ = game.reset(seed=seed)
        while game.agents:
            batch = np.stack([observations[name] for name in game.agents])
            actions = player.predict(batch, deterministic=True)[0]
            observations, rewards, *_ = game.step(dict(zip(game.agents, actions, strict=True)))
            total += np.mean(list(rewards.values()))
    return total / SPREAD_GAMES


def cases(device):
    """For ``python -m benchmarks games``. A turn is one rollout of 8 games with 3 agents."""

    def models():
        return spread_model(0, "ours"), spread_model(0, "supersuit")

    return [Race("PPO, simple_spread", "SuperSuit", 1, models, 128 * 8 * 3, seconds=30)]


RUNS = {
    "tic_tac_toe": (play_tic_tac_toe, 1_000_000),
    "connect_four": (play_connect_four, 1_000_000),
    "spread": (partial(play_spread, bridge="ours"), 400_000),
    "spread_state": (partial(play_spread, bridge="state"), 400_000),
    "spread_supersuit": (partial(play_spread, bridge="supersuit"), 400_000),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.games", description=__doc__)
    parser.add_argument("run", choices=RUNS)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    (play, steps), start = RUNS[args.run], time.process_time()
    steps = args.steps or steps
    result = play(steps, args.seed)
    print(
        f"{args.run}, seed {args.seed}, {steps:,} steps: {result} "
        f"({time.process_time() - start:.0f} s)"
    )


if __name__ == "__main__":
    main()
