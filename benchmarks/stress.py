"""Check that memory stays flat, time grows in step with size, and limits are refused at once.

Run it as `python -m benchmarks.stress`, on Linux. Each part has a new process.
"""

import itertools
import multiprocessing
import resource
import time
import timeit
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.environments import Idle

# By name, so that torch loads now, and not under a clock or the cap on memory.
from gym_specs import (
    ActionDiscretizer,
    Binary,
    Categorical,
    Choice,
    DiscretizeAction,
    OneHot,
    Preprocessor,
    ScaleObservation,
    Unbounded,
    from_data,
    from_space,
    scaler_from_config,
    to_space,
)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def many_steps(steps=1_000_000):
    env = ScaleObservation(
        DiscretizeAction(gym.make("Pendulum-v1"), 5, sampler="random"), "standard"
    )
    env.reset(seed=0)
    for step in range(1, steps + 1):
        if env.step(step % 5)[3]:
            env.reset()
        if step in (steps // 10, steps):
            print(f"{step:,} steps through both wrappers: peak {peak_megabytes():.1f} MB")


def fit(name, rows):
    batches = itertools.cycle(np.random.default_rng(0).normal(size=(10, 10_000, 17)))
    start = time.perf_counter()
    scaler_from_config(name).fit(itertools.islice(batches, rows // 10_000))
    seconds = time.perf_counter() - start
    print(f"{name} fit on {rows:,} x 17: {seconds:.2f} s, peak {peak_megabytes():.1f} MB")


def many_leaves(leaves=100):
    from gym_specs import sb3  # The other parts measure their memory without SB3.

    def work(count):
        space = spaces.Dict({f"leaf{n}": spaces.Box(-1, 1, (3,)) for n in range(count)})
        env, value = Idle(space), space.sample()
        spec, scaled = from_space(space), ScaleObservation(env, "standard")
        discrete, planned = DiscretizeAction(env, 3), Preprocessor(space)
        index, tags = discrete.action_space.sample(), dict.fromkeys(space.spaces, "state")
        return {
            "convert and tag": lambda: to_space(from_space(space, tags)),
            "rand and is_in": lambda: spec.is_in(spec.rand()),
            "select": lambda: spec.select(*tags),
            "wrap": lambda: ScaleObservation(DiscretizeAction(env, 3)),
            "action and observation": lambda: (discrete.action(index), scaled.observation(value)),
            "preprocess": lambda: planned(value),
            "adapt and policy_kwargs": lambda: sb3.policy_kwargs(sb3.adapt(env), "auto"),
        }

    few, many = work(leaves), work(10 * leaves)
    for name in few:
        short, long = (min(timeit.repeat(jobs[name], number=1, repeat=5)) for jobs in (few, many))
        print(f"{name}, ten times {leaves} leaves: {long / short:.1f} times as long")


def limits():
    loop, box = {}, spaces.Box(-1, 1, (19,))
    loop["a"] = loop["b"] = loop
    cases = {
        "members": lambda: Binary(40).enumerate(),
        "numbers": lambda: OneHot(10**6).enumerate(),
        "count": lambda: Unbounded((10**6, 10**6), dtype=np.uint8).cardinality(),
        "choice": lambda: Choice([Categorical(10**12)]).cardinality(),
        "nesting of data": lambda: from_data(loop),
        "nesting of spaces": lambda: from_space(loop),
        "nesting of scalers": lambda: scaler_from_config({"type": "dict", "params": loop}),
        "flat actions": lambda: ActionDiscretizer(box),
        "levels": lambda: ActionDiscretizer(box, 10**12, True),
    }
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    cap = pages * resource.getpagesize() + 256 * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for name, case in cases.items():
        start = time.perf_counter()
        try:
            case()
        except ValueError:
            seconds = time.perf_counter() - start
            print(f"limit on {name}, 256 MB to spare: refused in {1000 * seconds:.1f} ms")
        else:
            raise AssertionError(f"The limit on {name} was not enforced.")


if __name__ == "__main__":
    fits = itertools.product(["standard", "min_max", "quantile"], [10**6, 10**7])
    for part, *args in [
        (limits,),
        (many_leaves,),
        *((fit, *size) for size in fits),
        (many_steps,),
    ]:
        process = multiprocessing.get_context("spawn").Process(target=part, args=args)
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)
