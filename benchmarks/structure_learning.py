"""What PPO learns on actions with a structure.

``python -m benchmarks.structure_learning [RUN ...] [--seeds ...] [--steps N]`` prints the mean
return of deterministic episodes for each training.
"""

import argparse

import torch

from benchmarks.structure_tasks import BestThree, Chain, Cue, Flags, chained
from gym_specs import sb3
from gym_specs.nn._actions._stages import Parent

EPISODES = 1000
PPO = {"n_envs": 8, "n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 1e-3}
MEMORY = {"policy_kwargs": {"lstm_hidden_size": 32}, "learning_rate": 3e-3, "gamma": 0.95}
# The algorithm, the task, the steps, and further keywords of make.
RUNS = {
    "flags": ("PPO", Flags, 39_936, {"each": "", "max_length": 20}),
    "best_three": ("PPO", BestThree, 20_480, {"distinct": True, "selects": "", "max_length": 20}),
    "chain": ("PPO", Chain, 20_480, {"depends": chained(6)}),
    "blind_chain": ("PPO", Chain, 20_480, {"depends": chained(6)}),
    "cue": ("RecurrentPPO", Cue, 30_720, MEMORY),
}


def blind(model):
    """Keep the heads and their masks, and take away their sight of the parents."""
    for module in model.policy.modules():
        if isinstance(module, Parent):
            module.of_options.requires_grad_(False).zero_()


def mean_return(run, seed, steps=None):
    algorithm, task, usual_steps, options = RUNS[run]
    model = sb3.make(algorithm, task, seed=seed, device="cpu", **PPO | options)
    if run == "blind_chain":
        blind(model)
    return sb3.evaluate(model.learn(steps or usual_steps), episodes=EPISODES, seed=seed).mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for run in args.runs:
        for seed in args.seeds:
            print(f"{run}, seed {seed}: {mean_return(run, seed, args.steps):.3f}", flush=True)


if __name__ == "__main__":
    main()
