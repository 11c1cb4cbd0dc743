"""Train on 1,024 CartPoles that step as one array, and let the exported file play a single one."""

import argparse
import time

import gymnasium as gym
from stable_baselines3 import PPO

from gym_specs import load_agent, sb3


def episode_return(agent, env, seed):
    observation, total, is_over = env.reset(seed=seed)[0], 0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(agent(observation))
        total, is_over = total + reward, terminated or truncated
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="cart_pole.pt2")
    args = parser.parse_args()

    start = time.perf_counter()
    env = sb3.adapt(gym.make_vec("CartPole-v1", num_envs=1024), algorithm=PPO)
    model = PPO(
        "MultiInputPolicy",
        env,
        policy_kwargs=sb3.policy_kwargs(env),
        n_steps=16,
        batch_size=4096,
        n_epochs=4,
        learning_rate=3e-3,
        gamma=0.98,
        seed=args.seed,
    )
    model.learn(args.steps)
    print(f"Seconds of training: {time.perf_counter() - start:.1f}")

    sb3.export_agent(model, args.out)
    agent, single = load_agent(args.out), gym.make("CartPole-v1")
    print("Lowest return:", min(episode_return(agent, single, seed) for seed in range(10)))


if __name__ == "__main__":
    main()
