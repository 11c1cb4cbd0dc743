"""How well each form of action learns: train what is missing, print the table, draw the curves.

Each finished run is stored, so the command resumes where it was stopped. The table and the picture
in the manual are made from those files.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import sync_envs_normalization

from benchmarks.learning_runs import CONTENDERS

ROOT = Path(__file__).parent.parent
EVALUATIONS = 10
# Every evaluation plays the same episodes, from seeds that no training uses.
EVALUATION_SEED = 10_000


class Curve(BaseCallback):
    """Records the mean deterministic return at even intervals, and stops at the last."""

    def __init__(self, contender):
        super().__init__()
        self.contender, self.points = contender, []
        self.env = contender.vector_env(min(contender.episodes, 50), None, training=False)

    def _on_step(self):
        due = self.contender.steps * (len(self.points) + 1) // EVALUATIONS
        if self.num_timesteps >= due:
            self.points.append([due, round(self.mean_return(), 3)])
        return len(self.points) < EVALUATIONS

    def mean_return(self):
        if self.contender.normalize:
            sync_envs_normalization(self.training_env, self.env)
        self.env.seed(EVALUATION_SEED)
        evaluate = evaluate_policy
        if type(self.model).__name__ == "MaskablePPO":
            from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate
        return float(evaluate(self.model, self.env, self.contender.episodes)[0])


def train(contender, seed):
    started = time.process_time()
    env = contender.vector_env(contender.copies, seed, training=True)
    curve = Curve(contender)
    contender.make_model(env, seed=seed).learn(contender.steps, curve)
    return {"curve": curve.points, "cpu_seconds": round(time.process_time() - started)}


def train_missing(contenders, seeds, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for contender in contenders:
        for seed in seeds or range(contender.seeds):
            file = folder / f"{contender.name}-{seed}.json"
            if not file.exists():
                result = train(contender, seed)
                unfinished = file.with_suffix(".tmp")
                unfinished.write_text(json.dumps(result) + "\n")
                unfinished.replace(file)
                print(f"{file.stem}: {result}", flush=True)


def stored(folder):
    """The runs of each contender that has any."""
    files = {c: sorted(folder.glob(f"{c.name}-*.json")) for c in CONTENDERS}
    return {c: [json.loads(f.read_text()) for f in found] for c, found in files.items() if found}


def returns_of(runs):
    """The steps of the evaluations, and a row of returns for each seed."""
    curves = np.array([run["curve"] for run in runs])
    return curves[0, :, 0], curves[:, :, 1]


def as_table(results):
    def figure(number):
        return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"

    table = [["Environment", "Method", "Steps", "Seeds", "Return", "Range", "CPU min"]]
    for contender, runs in results.items():
        last = returns_of(runs)[1][:, -1]
        spread = f"{figure(last.min())} to {figure(last.max())}" if len(runs) > 1 else ""
        minutes = np.mean([run["cpu_seconds"] for run in runs]) / 60
        about = [contender.task, contender.label, f"{contender.steps:,}", str(len(runs))]
        table.append([*about, figure(last.mean()), spread, f"{minutes:.1f}"])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rule = ["=" * width for width in widths]
    lines = (rule, table[0], rule, *table[1:], rule)
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def draw(results, file):
    from matplotlib import pyplot

    tasks = list(dict.fromkeys(contender.task for contender in CONTENDERS))
    figure, grid = pyplot.subplots(2, 2, figsize=(9, 6.4), layout="constrained")
    panels = dict(zip(tasks, grid.flat, strict=True))
    for contender, runs in results.items():
        steps, returns = returns_of(runs)
        panel = panels[contender.task]
        (line,) = panel.plot(steps / 1000, returns.mean(0), ".-", label=contender.label)
        band = returns.min(0), returns.max(0)
        panel.fill_between(steps / 1000, *band, color=line.get_color(), alpha=0.15, linewidth=0)
        panel.set(title=contender.task, xlabel="thousand steps", ylabel="deterministic return")
        panel.legend(fontsize="small")
    for panel in panels.values():
        panel.set_visible(panel.has_data())
    figure.savefig(file, dpi=100)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="train only the runs whose names start so, such as taxi")
    add("--seeds", type=int, nargs="+", help="train these seeds, in place of each run's own")
    add("--results", type=Path, default=ROOT / "benchmarks/results", help="the folder of runs")
    add("--output", type=Path, default=ROOT / "docs", help="the folder of the table and picture")
    add("--no-training", action="store_true", help="report only the runs that are stored")
    args = parser.parse_args()
    names = [contender.name for contender in CONTENDERS]
    for start in args.names:
        if not any(name.startswith(start) for name in names):
            parser.error(f"no run starts with {start!r}; the runs are {', '.join(names)}")
    torch.set_num_threads(1)
    chosen = [c for c in CONTENDERS if c.name.startswith(tuple(args.names) or "")]
    if not args.no_training:
        train_missing(chosen, args.seeds, args.results)
    results = stored(args.results)
    table = as_table(results)
    print(table, end="")
    args.output.mkdir(parents=True, exist_ok=True)
    (args.output / "learning_table.txt").write_text(table)
    draw(results, args.output / "learning.png")


if __name__ == "__main__":
    main()
