"""Choose the best of a list of jobs, or route a packet through a graph, with one adapt call.

--flat trains sb3-contrib's MaskablePPO on the same padded data, flattened, for comparison.
"""

import argparse

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv
from varying_envs import BestJob, Routing

from gym_specs import sb3

OPTIONS = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3, "gamma": 0.9}


def jobs():
    return sb3.adapt(BestJob(), max_length=20, selects="jobs")


def routing(least_nodes=6, most_nodes=12):
    env = Routing(least_nodes, most_nodes)
    sizes = (env.most_nodes, env.most_edges)
    return sb3.adapt(env, max_length=sizes, selects="", mask="action_masks")


def make_model(make_env, seed, encoders=None):
    envs = DummyVecEnv([make_env] * 8)
    kwargs = sb3.policy_kwargs(envs, encoders=encoders)
    return PPO(sb3.SpecPolicy, envs, policy_kwargs=kwargs, seed=seed, **OPTIONS)


def make_flat_model(make_env, seed):
    from sb3_contrib import MaskablePPO

    return MaskablePPO("MultiInputPolicy", DummyVecEnv([make_env] * 8), seed=seed, **OPTIONS)


def success_rate(model, make_env, episodes):
    """Each of several environments plays as many episodes, so that short ones count no more."""
    envs = DummyVecEnv([make_env] * min(episodes, 20))
    envs.seed(1_000)
    observations, quota = envs.reset(), episodes // envs.num_envs
    results = [[] for _ in range(envs.num_envs)]
    while min(map(len, results)) < quota:
        masks = {}
        if not isinstance(model.policy, sb3.SpecPolicy):
            masks["action_masks"] = np.stack(envs.env_method("action_masks"))
        actions, _ = model.predict(observations, deterministic=True, **masks)
        observations, _, dones, infos = envs.step(actions)
        for index in np.flatnonzero(dones):
            results[index].append(infos[index]["is_success"])
    return np.mean([row[:quota] for row in results])


def report_larger_graphs(model, episodes, encoders=None):
    """No weight depends on max_length, so they all move to a model for other sizes."""
    larger = make_model(lambda: routing(12, 24), None, encoders)
    larger.set_parameters(model.get_parameters())
    rate = success_rate(larger, lambda: routing(12, 24), episodes)
    print(f"Success on graphs of 12 to 24 nodes: {rate:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["jobs", "routing"])
    parser.add_argument("--flat", action="store_true")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=2_000)
    args = parser.parse_args()
    torch.set_num_threads(1)

    make_env = jobs if args.task == "jobs" else routing
    model = (make_flat_model if args.flat else make_model)(make_env, args.seed)
    model.learn(args.steps)
    print(f"Success: {success_rate(model, make_env, args.episodes):.3f}")
    if args.task == "routing" and not args.flat:
        report_larger_graphs(model, args.episodes)


if __name__ == "__main__":
    main()
