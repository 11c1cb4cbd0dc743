"""The ``gym-specs`` command."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from collections.abc import Sequence

from gym_specs._cli._render import render
from gym_specs._cli._report import inspect_env


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gym-specs")
    summary = "show an environment's specs, its scalers, and what stock SB3 would get wrong"
    command = parser.add_subparsers(required=True, dest="command").add_parser(
        "inspect", help=summary, description=summary
    )
    add = command.add_argument
    add("env_id", metavar="ENV_ID", help="a Gymnasium id, or module:Id")
    add("--num-intervals", type=_count, nargs="+", metavar="N", help="show this many action levels")
    add("--sampler", metavar="NAME", help="show the levels of this sampler, or of module:name")
    add("--steps", type=_count, default=0, metavar="N", help="check N seeded random steps")
    add("--seed", type=_count, default=0, help="the seed of those steps (default: 0)")
    add("--plot", metavar="FILE", help="draw the levels, and histograms of the steps")
    add("--json", action="store_true", help="print JSON for scripts")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    counts = args.num_intervals
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Some environments print as they start.
            report = inspect_env(
                args.env_id,
                num_intervals=counts[0] if counts and len(counts) == 1 else counts,
                sampler=args.sampler,
                steps=args.steps,
                seed=args.seed,
                plot=args.plot,
            )
    except Exception as error:  # An environment may raise anything.
        print(f"gym-specs: {type(error).__name__}: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    if args.json:
        print(json.dumps(report, indent=2, allow_nan=False))
    else:
        render(report)
    return 0
