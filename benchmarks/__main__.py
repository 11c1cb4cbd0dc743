"""Print every speed target: ours, the peer, their ratio, and a bare floor, on one thread."""

import argparse
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

# Before NumPy and torch start their thread pools.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

PARTS = ["specs", "actions", "scalers", "channels", "offline", "preprocessing", "steps", "training"]
CUDA_PARTS = ["offline", "preprocessing"]


def rows_of(part, args):
    if part == "offline" and args.d3rlpy_python:
        command = [args.d3rlpy_python, "-m", "benchmarks", part, "--device", args.device, "--json"]
        output = subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)
        return json.loads(output.splitlines()[-1])
    import torch

    from benchmarks.timing import measure

    torch.manual_seed(0)
    wait = torch.cuda.synchronize if args.device == "cuda" else lambda: None
    cases = importlib.import_module(f"benchmarks.{part}").cases(args.device)
    return [measure(case, wait) for case in cases]


def print_table(rows):
    def figure(number):
        return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"

    table = [["Case", "Ours, µs", "Peer", "Peer, µs", "Ratio", "Target", "Floor, µs", "Over floor"]]
    for name, peer_name, target, ours, peer, floor in rows:
        goal = "none" if target is None else f"{target:g}" + " missed" * (peer / ours < target)
        table.append(
            [
                name,
                figure(ours),
                peer_name,
                figure(peer),
                figure(peer / ours),
                goal,
                figure(floor),
                figure(ours / floor),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rule = ["=" * width for width in widths]
    for line in (rule, table[0], rule, *table[1:], rule):
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--d3rlpy-python", type=os.path.abspath, help="a Python that has d3rlpy")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    known = CUDA_PARTS if args.device == "cuda" else PARTS
    if set(args.parts) - set(known):
        parser.error(f"on {args.device}, the parts are {', '.join(known)}")
    if args.device == "cuda" and not importlib.import_module("torch").cuda.is_available():
        parser.error("torch finds no CUDA device")
    rows = []
    for part in args.parts or known:
        try:
            rows += rows_of(part, args)
        except ModuleNotFoundError as error:
            print(f"Not measured: {part}, which needs {error.name}.", file=sys.stderr)
    print(json.dumps(rows)) if args.json else print_table(rows)


main()
