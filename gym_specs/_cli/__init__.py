"""The ``gym-specs`` command."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from gym_specs._cli._render import render
from gym_specs._cli._report import Json, inspect_env
from gym_specs.discretize._internal import printable


class _Parser(argparse.ArgumentParser):
    """Its errors quote arguments, which may hold escape codes."""

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gym-specs")
    commands = parser.add_subparsers(required=True, dest="command")
    summary = "show an environment's specs, its scalers, and what stock SB3 would get wrong"
    add = commands.add_parser("inspect", help=summary, description=summary).add_argument
    add("env_id", metavar="ENV_ID", help="a Gymnasium id, or module:Id")
    add("--algorithm", metavar="NAME", help="show what the action becomes for PPO, SAC, DQN, ...")
    add("--num-intervals", type=_count, nargs="+", metavar="N", help="show this many action levels")
    add("--sampler", metavar="NAME", help="show the levels of this sampler, or of module:name")
    add("--steps", type=_count, default=0, metavar="N", help="check and measure N random steps")
    add("--seed", type=_count, default=0, help="the seed of those steps (default: 0)")
    add("--plot", metavar="FILE", help="draw the levels, and histograms of the steps")
    add("--json", action="store_true", help="print JSON for scripts")
    return parser


def _complain(kind: type, message: object) -> None:
    """One line on standard error."""
    # Gymnasium paints its own warnings yellow.
    text = str(message).removeprefix("\x1b[33mWARN: ").removesuffix("\x1b[0m")
    print(f"gym-specs: {kind.__name__}: {printable(' '.join(text.split()))}", file=sys.stderr)


def _inspect(args: argparse.Namespace) -> Json:
    counts = args.num_intervals
    names_a_module = ":" in args.env_id or ":" in (args.sampler or "")
    if names_a_module and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # Last, so that it hides no installed package.
    # Some environments print as they start.
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = lambda message, kind, *_, **__: _complain(kind, message)
        return inspect_env(
            args.env_id,
            algorithm=args.algorithm,
            num_intervals=counts[0] if counts and len(counts) == 1 else counts,
            sampler=args.sampler,
            steps=args.steps,
            seed=args.seed,
            plot=args.plot,
        )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command.

    :param argv: the arguments after the program's name. By default those of the process.
    :returns: the exit status: 0, or 1 after one line on standard error.
    :raises SystemExit: for bad arguments, and after ``--help``.
    """
    args = _parser().parse_args(argv)
    try:
        report = _inspect(args)
    except Exception as error:  # An environment may raise anything.
        _complain(type(error), error)
        return 1
    if args.json:
        print(json.dumps(report, indent=2, allow_nan=False))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Its encoding may lack a key's letters.
    render(report)
    return 0
