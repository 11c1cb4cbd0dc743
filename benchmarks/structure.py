"""The cost of actions with a structure: beside independent choices, and as they grow.

``python -m benchmarks.structure`` prints the growth.
"""

import timeit
from functools import partial

import numpy as np
import torch
from stable_baselines3 import PPO

from benchmarks.structure_tasks import Chain, Flags, chained
from benchmarks.timing import Race
from gym_specs import sb3

BATCH = 64


class Independent(Chain):
    """The same task with a mask for each choice by itself, which any parent would allow."""

    def info(self):
        if not self.masked:
            return {}
        first, *tables = self.mask
        return {"action_mask": (first, *(table.any(0) for table in tables))}


def models(masked, n_envs, device):
    options = {"n_envs": n_envs, "n_steps": 256 // n_envs, "seed": 0, "device": device}
    ours = sb3.make(PPO, partial(Chain, masked=masked), depends=chained(6), **options)
    return ours, sb3.make(PPO, partial(Independent, masked=masked), **options)


def cases(device):
    for masked in (False, True):
        for n_envs in (8, 1):
            name = f"PPO, {n_envs} x 6 chained choices{', masked' if masked else ''}"
            yield Race(name, "independent", 0.5, partial(models, masked, n_envs, device), 256)


class FullFlags(Flags):
    """Always has the most elements."""

    def draw(self, rng):
        return rng.random((self.most, 2), np.float32)


def chain_of_ten(last):
    return partial(Chain, (100,) * 9 + (last,)), {"depends": chained(10)}


def flags(most, layers=1):
    encoders = {(): partial(sb3.SequenceEncoder, layers=layers)}
    return partial(FullFlags, most), {"each": "", "max_length": most, "encoders": encoders}


def cost(task, options):
    """The milliseconds of a rollout of ``BATCH`` steps with one update, and its megabytes."""
    model = sb3.make(PPO, task, n_steps=BATCH, n_epochs=1, seed=0, device="cpu", **options)
    sizes = {}

    def keep(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model.learn(BATCH)
    stored = sum(x.nbytes for x in model.rollout_buffer.observations.values())
    seconds = min(timeit.repeat(partial(model.learn, BATCH), number=1, repeat=5))
    return 1e3 * seconds, (stored + sum(sizes.values())) / 1e6


def print_growth(most=1000):
    torch.set_num_threads(1)
    for name, make, sizes in (
        ("Ten chained choices of 100, and options of the last", chain_of_ten, (100, 1000)),
        ("each=, elements", flags, (10, 100, 1000)),
        ("each= without attention, elements", partial(flags, layers=0), (100, 1000)),
    ):
        for size in [size for size in sizes if size <= most]:
            milliseconds, megabytes = cost(*make(size))
            print(f"{name}: {size:,}: {milliseconds:.0f} ms, {megabytes:.1f} MB", flush=True)


if __name__ == "__main__":
    print_growth()
