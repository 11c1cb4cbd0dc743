"""Train DQN, which cannot take Pendulum's continuous torque, on Pendulum. Export it as one file."""

import argparse
from pathlib import Path

import gymnasium as gym
import torch
from rich.progress import Progress
from stable_baselines3 import DQN

from gym_specs import DiscretizeAction, ScaleObservation, load_agent, observation_spec, sb3

EPISODES = 20


def make_env(scaler="auto", sampler="linspace"):
    # "linspace" reaches the full torque of 2.0, which the swing up needs. The default sampler
    # takes the middles of the intervals, and five of those reach only 1.6.
    env = DiscretizeAction(gym.make("Pendulum-v1"), 5, sampler=sampler)
    return ScaleObservation(env, scaler)


def make_model(env, seed):
    return DQN(
        "MlpPolicy",
        env,
        policy_kwargs={"net_arch": [64, 64]},
        # At a constant rate, or with half the steps, some seeds fail.
        learning_rate=lambda remaining: 2e-3 * remaining,
        batch_size=128,
        gamma=0.95,
        learning_starts=500,
        train_freq=8,
        gradient_steps=4,
        target_update_interval=100,
        exploration_fraction=0.3,
        seed=seed,
        device="cpu",
    )


def mean_return(player, env, seed):
    """The player is a model of SB3, or an exported agent."""

    def act(observation):
        if isinstance(player, DQN):
            return player.predict(observation, deterministic=True)[0]
        return player(observation)

    env.reset(seed=1000 + seed)
    total = 0.0
    for _ in range(EPISODES):
        observation, is_over = env.reset()[0], False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, is_over = total + reward, terminated or truncated
    return total / EPISODES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--out", type=Path, default=Path("runs/quickstart"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)

    env = make_env()
    print("Observation:", observation_spec(env.unwrapped))
    print("Scaled:     ", observation_spec(env))
    print("Torque levels:", env.get_wrapper_attr("discretizer").levels[0])
    model = make_model(env, args.seed)
    print(f"Mean return before training: {mean_return(model, make_env(), args.seed):.1f}")

    with Progress() as progress:
        task = progress.add_task("Training", total=args.steps)
        model.learn(args.steps, callback=lambda *_: progress.advance(task) or True)
    model.save(args.out / "model.zip")
    sb3.export_agent(model, args.out / "agent.pt2")
    print(f"Saved model.zip and agent.pt2 in {args.out}")

    # The file holds the scaling and the torque levels, so the agent needs no wrapper.
    agent = load_agent(args.out / "agent.pt2")
    result = mean_return(agent, gym.make("Pendulum-v1"), args.seed)
    print(f"Mean return of the exported agent on the bare Pendulum-v1: {result:.1f}")


if __name__ == "__main__":
    main()
