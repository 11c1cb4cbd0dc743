"""Print every speed target: ours, the peer and their ratio, on one thread."""

import argparse
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

# Before NumPy and torch start their thread pools.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import torch

from benchmarks.timing import CallTimes, StepRates, measure

# Each is a module whose ``cases(device)`` gives the ``Case`` and ``Race`` objects of timing.py.
PARTS = [
    "specs",
    "actions",
    "scalers",
    "channels",
    "offline",
    "preprocessing",
    "steps",
    "overhead",
    "training",
    "make",
    "replay",
    "batches",
    "games",
    "sizes",
    "structure",
    "meanings",
    "agents",
]
CUDA_PARTS = ["offline", "preprocessing", "overhead"]


def results_of(part, args):
    """Each part has a process of its own: importing TorchRL, for one, switches off SB3's checks."""
    python = args.d3rlpy_python if part == "offline" else None
    if python or args.parts != [part]:
        options = ["--device", args.device, "--only", args.only, "--json"]
        command = [python or sys.executable, "-m", "benchmarks", part, *options]
        output = subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)
        results = json.loads(output.splitlines()[-1])
        return [(CallTimes if "floor" in result else StepRates)(**result) for result in results]
    torch.manual_seed(0)
    cases = importlib.import_module(f"benchmarks.{part}").cases(args.device)
    return [measure(case, args.device) for case in cases if args.only in case.name]


def median_results(part, args):
    """For each case, the one of several runs whose ratio is the median."""
    runs = [results_of(part, args) for _ in range(args.runs)]
    by_case = (sorted(results, key=lambda one: one.ratio) for results in zip(*runs, strict=True))
    return [results[(args.runs - 1) // 2] for results in by_case]


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def verdict(ratio, target):
    if target is None:
        return "none"
    return f"{target:g} missed" if ratio < target else f"{target:g}"


def row_of_calls(times):
    return {
        "Case": times.name,
        "Ours, µs": figure(times.ours),
        "Peer": times.peer_name,
        "Peer, µs": figure(times.peer),
        "Ratio": figure(times.ratio),
        "Target": verdict(times.ratio, times.target),
        "Floor, µs": figure(times.floor),
        "Over floor": figure(times.ours / times.floor),
    }


def row_of_training(rates):
    return {
        "Training": rates.name,
        "Ours, steps/s": figure(rates.ours),
        "Peer": rates.peer_name,
        "Peer, steps/s": figure(rates.peer),
        "Ratio": f"{rates.ratio:.2f}",
        "Quartiles": f"{rates.low_ratio:.2f} to {rates.high_ratio:.2f}",
        "Target": verdict(rates.ratio, rates.target),
    }


def print_table(rows):
    """Print dicts with the same keys as a table of reStructuredText."""
    if not rows:
        return
    header, body = list(rows[0]), [list(row.values()) for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["=" * width for width in widths]
    for line in (rule, header, rule, *body, rule):
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the cases with this in the name"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--d3rlpy-python", type=os.path.abspath, help="a Python that has d3rlpy")
    parser.add_argument("--runs", type=int, default=1, help="show the median of this many runs")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    known = CUDA_PARTS if args.device == "cuda" else PARTS
    if set(args.parts) - set(known):
        parser.error(f"on {args.device}, the parts are {', '.join(known)}")
    if args.runs < 1:
        parser.error(f"--runs must be at least 1, got {args.runs}")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    results = []
    for part in args.parts or known:
        try:
            results += median_results(part, args)
        except ModuleNotFoundError as error:
            print(f"Not measured: {part}, which needs {error.name}.", file=sys.stderr)
    if args.json:
        print(json.dumps([result._asdict() for result in results]))
    elif not results:
        parser.exit(1, "No case was measured.\n")
    else:
        print_table([row_of_calls(result) for result in results if isinstance(result, CallTimes)])
        print_table([row_of_training(rates) for rates in results if isinstance(rates, StepRates)])


if __name__ == "__main__":
    main()
