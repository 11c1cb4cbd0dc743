"""Record a player with Minari, clone it into SpecPolicy, go on with PPO, and export."""

import argparse
import os
import tempfile
import warnings

import minari
import numpy as np
import torch
from stable_baselines3 import PPO
from workshop import Workshop, mean_return, wanted_cut

import gym_specs
from gym_specs import sb3


def record(episodes, seed):
    """A player who takes the sharpest free tool, and whose hand shakes a little."""
    env, rng = minari.DataCollector(Workshop(), record_infos=True), np.random.default_rng(seed)
    for episode in range(episodes):
        (observation, info), is_over = env.reset(seed=seed + episode), False
        while not is_over:
            tool = (observation["sharpness"] * info["free"]).argmax()
            cut = wanted_cut(observation["order"]) + np.float32(rng.uniform(-50, 50))
            observation, _, is_over, _, info = env.step({"tool": tool, "cut": cut})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Minari asks for an author, an email and so on.
        return env.create_dataset("workshop/shaky-v0")


def as_the_policy_sees_it(dataset, env):
    conversion, seen, taken = gym_specs.conversion_of(env), [], []
    for episode in dataset:
        observations = conversion.encode_observations(episode.observations, episode.infos["free"])
        # Nobody acted on an episode's last observation.
        seen.append({key: leaf[:-1] for key, leaf in observations.items()})
        taken.append(conversion.encode_actions(episode.actions))
    batch = {key: torch.tensor(np.concatenate([part[key] for part in seen])) for key in seen[0]}
    return batch, torch.tensor(np.concatenate(taken))


def clone(policy, observations, actions, steps):
    optimizer = torch.optim.Adam(policy.parameters(), lr=3e-3)
    for _ in range(steps):
        rows = torch.randint(len(actions), (128,))
        batch = {key: leaf[rows] for key, leaf in observations.items()}
        loss = -policy.get_distribution(batch).log_prob(actions[rows]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--steps", type=int, default=4096, help="of PPO")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="workshop.pt2")
    args = parser.parse_args()
    torch.set_num_threads(1)

    env = gym_specs.adapt(Workshop(), mask="free")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        dataset = record(args.episodes, args.seed)
        print(f"Recorded: {np.mean([episode.rewards.sum() for episode in dataset]):.2f}")
        scaler = gym_specs.scaler_for(dataset.observation_space, "standard").fit(dataset)
        observations, actions = as_the_policy_sees_it(dataset, env)

    kwargs = sb3.policy_kwargs(env, scaler)
    model = PPO(
        sb3.SpecPolicy, env, 1e-4, gamma=0.5, policy_kwargs=kwargs, seed=args.seed, device="cpu"
    )
    clone(model.policy, observations, actions, steps=800)
    gym_specs.export_agent(model.policy, args.out, env)
    print(f"Cloned: {mean_return(gym_specs.load_agent(args.out)):.2f}")

    sb3.export_agent(model.learn(args.steps), args.out)
    print(f"After PPO: {mean_return(gym_specs.load_agent(args.out)):.2f}")


if __name__ == "__main__":
    main()
