"""PPO in plain torch, with no Stable-Baselines3: train, export, and let the file play."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from workshop import Workshop, mean_return

import gym_specs

ENVS, STEPS, EPOCHS, BATCH, CLIP, DISCOUNT = 16, 40, 4, 160, 0.2, 0.5


def make_env():
    return gym_specs.adapt(Workshop(), mask="free")


class ActorCritic(nn.Module):
    """Calling it gives the distribution of the actions, which is all that export needs."""

    def __init__(self, env):
        super().__init__()
        self.encoder = gym_specs.nn.Encoder(env, scaler="standard")
        self.actor, self.critic = (mlp(self.encoder.features_dim) for _ in range(2))
        self.head, self.to_value = gym_specs.nn.ActionHead(env, 64), nn.Linear(64, 1)

    def forward(self, observations):
        return self.head(self.actor(self.encoder(observations)), observations)

    def value(self, observations):
        return self.to_value(self.critic(self.encoder(observations)))[:, 0]


def mlp(inputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())


@torch.no_grad()
def rollout(network, envs):
    """Whole episodes, which all take ten steps here: observations, actions and returns."""
    seen, taken, returns = [], [], []
    while len(seen) < STEPS:
        observations, rewards, are_over = envs.reset()[0], [], np.array(False)
        while not are_over.all():
            seen.append(observations)
            taken.append(network(observations).sample())
            observations, reward, are_over, _, _ = envs.step(taken[-1].numpy())
            rewards.append(torch.tensor(reward, dtype=torch.float32))
        for step in reversed(range(len(rewards) - 1)):
            rewards[step] += DISCOUNT * rewards[step + 1]
        returns += rewards
    batch = {key: np.concatenate([step[key] for step in seen]) for key in seen[0]}
    return batch, torch.cat(taken), torch.cat(returns)


def update(network, optimizer, observations, actions, returns):
    with torch.no_grad():
        old_log_probs = network(observations).log_prob(actions)
        advantages = returns - network.value(observations)
        advantages = (advantages - advantages.mean()) / advantages.std()
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(actions)).split(BATCH):
            batch = {key: leaf[rows] for key, leaf in observations.items()}
            ratio = (network(batch).log_prob(actions[rows]) - old_log_probs[rows]).exp()
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            gain = torch.minimum(ratio * advantages[rows], clipped * advantages[rows])
            loss = nn.functional.mse_loss(network.value(batch), returns[rows]) - gain.mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="workshop.pt2")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)

    envs = gym.vector.SyncVectorEnv([make_env] * ENVS)
    envs.reset(seed=args.seed)
    network = ActorCritic(envs)
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    network.encoder.update_scaler(rollout(network, envs)[0])  # Statistics to begin with.
    for _ in range(args.updates):
        observations, actions, returns = rollout(network, envs)
        update(network, optimizer, observations, actions, returns)
        network.encoder.update_scaler(observations)

    gym_specs.export_agent(network, args.out, make_env())
    agent = gym_specs.load_agent(args.out)
    print(f"Mean return of {args.out}, of at most 10: {mean_return(agent):.2f}")


if __name__ == "__main__":
    main()
