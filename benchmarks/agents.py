"""One action of an exported agent, against SB3's predict. The floor is the bare runtime.

Run as a module, it prints the time and the size of an export, and what it takes to start an agent.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

import gym_specs
from benchmarks.timing import Case
from gym_specs import sb3

EXPORTS, STARTS = 3, 15


def make_model():
    """HalfCheetah and two layers of 64, behind a standard scaler that predict does not pay for."""
    env = gym.make("HalfCheetah-v5")
    scaler = gym_specs.StandardObservationScaler().fit_with_env(env, steps=200)
    return PPO("MlpPolicy", gym_specs.ScaleObservation(env, scaler), seed=0, device="cpu"), scaler


def bare_onnx(path, observation):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    inputs, rows = {"observation": np.atleast_2d(observation)}, ... if observation.ndim > 1 else 0
    return lambda: session.run(["action"], inputs)[0][rows]


def bare_torch(path, observation):
    module = torch.export.load(path).module()
    inputs = {"observation": torch.from_numpy(observation[None])}
    return lambda: module(inputs)["action"][0].numpy()


def one_action(model, scaler, path, target, bare):
    sb3.export_agent(model, path)
    agent = gym_specs.load_agent(path)
    observation = gym.make("HalfCheetah-v5").reset(seed=0)[0]
    scaled = scaler.transform_numpy(observation)
    return Case(
        f"one action of a {path.suffix} agent",
        "SB3 predict",
        target,
        lambda: agent(observation),
        lambda: model.predict(scaled, deterministic=True)[0],
        bare(path, observation),
    )


def many_actions(path):
    agent, batch = gym_specs.load_agent(path), np.random.default_rng(0).normal(size=(256, 17))
    return Case(
        "predict on 256 observations",
        "a loop of calls",
        30,
        lambda: agent.predict(batch)[0],
        lambda: np.array([agent(observation) for observation in batch]),
        bare_onnx(path, batch),
    )


def cases(device):
    import onnxscript  # noqa: F401 (so that a missing extra is reported as one)

    model, scaler = make_model()
    with tempfile.TemporaryDirectory() as folder:
        return [
            one_action(model, scaler, Path(folder, "agent.onnx"), 6, bare_onnx),
            one_action(model, scaler, Path(folder, "agent.pt2"), None, bare_torch),
            many_actions(Path(folder, "agent.onnx")),
        ]


FIRST_ACTIONS = {
    "load_agent": "from gym_specs import load_agent; load_agent(path)(numpy.zeros(17))",
    "onnxruntime": "import onnxruntime; "
    "onnxruntime.InferenceSession(path).run(None, {'observation': numpy.zeros((1, 17))})",
}
# The peak that getrusage gives would include that of the parent process.
PEAK_IN_KB = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def print_starts(path):
    """From the start of Python to the first action: the best of processes that take turns."""
    runs = {name: [] for name in FIRST_ACTIONS}
    for _ in range(STARTS):
        for name, code in FIRST_ACTIONS.items():
            script = f"import numpy; path = {str(path)!r}; {code}; {PEAK_IN_KB}"
            start = time.perf_counter()
            peak = int(subprocess.check_output([sys.executable, "-c", script]))
            runs[name].append((time.perf_counter() - start, peak))
    for name, (seconds, peak) in zip(runs, map(min, runs.values()), strict=True):
        print(f"{name}: {seconds:.3f} s to the first action, and a peak of {peak / 1000:.1f} MB")


def main():
    torch.set_num_threads(1)
    model, _ = make_model()
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".pt2", ".onnx"):
            path, seconds = Path(folder, f"agent{suffix}"), []
            for _ in range(EXPORTS):
                start = time.perf_counter()
                sb3.export_agent(model, path)
                seconds.append(time.perf_counter() - start)
            print(
                f"{suffix}: {seconds[0]:.1f} s for the first export, with its imports, and "
                f"{min(seconds[1:]):.1f} s for a later one; {path.stat().st_size / 1000:.0f} kB"
            )
        print_starts(path)


if __name__ == "__main__":
    main()
