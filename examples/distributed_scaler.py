"""Each worker collects on its own, and sync() gives all of them the same statistics.

torchrun --master-addr 127.0.0.1 --nproc-per-node 2 examples/distributed_scaler.py
"""

import gymnasium as gym
import torch.distributed as dist

from gym_specs import ScaleObservation

dist.init_process_group("gloo")
env = ScaleObservation(gym.make("Pendulum-v1"), "standard")
env.action_space.seed(dist.get_rank())
for episode in range(3):
    env.reset(seed=100 * dist.get_rank() + episode)
    for _ in range(199):
        env.step(env.action_space.sample())
    env.scaler.sync()
print(f"count={env.scaler.count} mean={env.scaler.mean.tolist()}\n", end="")
dist.destroy_process_group()
