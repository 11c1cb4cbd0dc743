"""Learn BabyAI's orders through a pretrained sentence model, export, and let the file follow one.

It needs minigrid and the extras ``pretrained`` and ``onnx``, and fetches 90 MB on its first run.
"""

import argparse

import gymnasium as gym
from stable_baselines3 import PPO
from torch import nn

from gym_specs import load_agent, sb3

# A room with two things, and an order such as "go to the red ball".
ENV_ID = "minigrid:BabyAI-GoToLocalS5N2-v0"


def train(steps, seed):
    model = sb3.make(
        PPO,
        ENV_ID,
        pretrained={"mission": "sentence-transformers/all-MiniLM-L6-v2"},
        text_length=16,  # An agent works through this many tokens at each step.
        tags={"image": "id"},  # Its numbers name objects and colours.
        n_envs=16,
        n_steps=64,
        batch_size=256,
        n_epochs=4,
        gamma=0.9,
        ent_coef=0.01,
        learning_rate=1e-3,
        policy_kwargs={"net_arch": [128, 128], "activation_fn": nn.ReLU},
        seed=seed,
    )
    return model.learn(steps)


def follow(agent, seed):
    env = gym.make(ENV_ID)
    observation, _ = env.reset(seed=seed)
    moves, is_over = [], False
    while not is_over:
        action = agent(observation)
        observation, reward, terminated, truncated, _ = env.step(action)
        moves.append(env.unwrapped.actions(action).name)
        is_over = terminated or truncated
    print(f"{observation['mission']!r}: {', '.join(moves)}: {'done' if reward else 'failed'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="follow_orders.onnx")
    args = parser.parse_args()
    sb3.export_agent(train(args.steps, args.seed), args.out)
    agent = load_agent(args.out)
    follow(agent, args.seed)
    result = sb3.evaluate(agent, ENV_ID, episodes=args.episodes, seed=args.seed)
    print("Share of orders that the file carries out:", (result.returns > 0).mean())


if __name__ == "__main__":
    main()
