"""Tic-tac-toe by self-play, as a portable file. self_play.html lets you play against it."""

import argparse
from functools import partial
from pathlib import Path

import pettingzoo
from stable_baselines3 import PPO
from torch import nn

from gym_specs import sb3

tic_tac_toe = partial(pettingzoo.make, "aec", "classic/tictactoe-v3")


def train(make_env, steps, seed, encoders=None, callback=None, **options):
    env = sb3.adapt_agents(make_env, n_games=128)
    kwargs = sb3.policy_kwargs(env, encoders=encoders)
    kwargs |= {"net_arch": [128, 128], "activation_fn": nn.ReLU}
    options = {"n_steps": 32, "batch_size": 512, "n_epochs": 4, "ent_coef": 0.05, **options}
    options.setdefault("learning_rate", lambda remaining: 1e-3 * remaining)
    model = PPO(sb3.SpecPolicy, env, policy_kwargs=kwargs, seed=seed, device="cpu", **options)
    return model.learn(steps, callback or sb3.SelfPlayCallback())


def train_tic_tac_toe(steps, seed):
    """Never to lose, it must also meet the positions that good play avoids."""
    return train(tic_tac_toe, steps, seed, callback=sb3.SelfPlayCallback(slips=0.5), ent_coef=0.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default=Path(__file__).with_name("tic_tac_toe.onnx"))
    args = parser.parse_args()
    sb3.export_agent(train_tic_tac_toe(args.steps, args.seed), args.out, portable=True)
    print("Wrote", args.out)


if __name__ == "__main__":
    main()
