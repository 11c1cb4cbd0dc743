"""Train DQN, which cannot take Pendulum's continuous torque, on Pendulum. Export it as one file."""

import argparse
from pathlib import Path

import torch
from stable_baselines3 import DQN

from gym_specs import sb3

# SB3's own arguments. At a constant rate, or with half the steps, some seeds fail.
SETTINGS = {
    "policy_kwargs": {"net_arch": [64, 64]},
    "learning_rate": lambda remaining: 2e-3 * remaining,
    "batch_size": 128,
    "gamma": 0.95,
    "learning_starts": 500,
    "train_freq": 8,
    "gradient_steps": 4,
    "target_update_interval": 100,
    "exploration_fraction": 0.3,
    "device": "cpu",
}
EPISODES = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--out", type=Path, default=Path("runs/quickstart"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)

    # DQN gets five levels of torque, and observations that are scaled in its policy.
    model = sb3.make(DQN, "Pendulum-v1", num_intervals=5, seed=args.seed, **SETTINGS)
    before = sb3.evaluate(model, episodes=EPISODES, seed=args.seed)
    print(f"Mean return before training: {before.mean:.1f}")

    model.learn(args.steps, progress_bar=True).save(args.out / "model.zip")
    sb3.export_agent(model, args.out / "agent.pt2")
    print(f"Saved model.zip and agent.pt2 in {args.out}")

    # The file holds the scaling and the levels, so the agent needs no wrapper.
    after = sb3.evaluate(args.out / "agent.pt2", episodes=EPISODES, seed=args.seed)
    print(f"Mean return of the exported agent on the bare Pendulum-v1: {after.mean:.1f}")


if __name__ == "__main__":
    main()
