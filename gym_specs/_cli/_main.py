"""The arguments of each command. What needs torch is imported only by the command that does."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from gym_specs._cli._export import Options, export_model, export_run
from gym_specs._cli._file_report import describe_file, lines_of
from gym_specs._cli._run import run
from gym_specs._config import printable
from gym_specs._ids import kind_of_game
from gym_specs._playing import Evaluation

Add = Callable[..., object]

_INSPECT = (
    "show what an agent's file holds, or an environment's specs, its scalers, and what stock SB3 "
    "would get wrong"
)
_EXPORT = "write a saved model, or a run of rl-zoo, as an agent's file"
_FOR_ENVIRONMENTS = ("algorithm", "num_intervals", "sampler", "steps", "seed", "plot")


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
    _add_train(_command(commands, "train", _train, "train on an id, and write an agent's file"))
    _add_inspect(_command(commands, "inspect", _inspect, _INSPECT))
    _add_export(_command(commands, "export", _export, _EXPORT))
    _add_run(_command(commands, "run", _run, "let an agent's file play, and print its mean return"))
    return parser


def _command(commands: Any, name: str, handle: Callable[..., None], summary: str) -> Add:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(handle=handle)
    return parser.add_argument


def _add_train(add: Add) -> None:
    add("env_id", metavar="ENV_ID", help="an id of Gymnasium or PettingZoo, or module:Id")
    add("file", metavar="FILE", type=Path, help="ends in .onnx or .pt2")
    add("--algorithm", metavar="NAME", help="PPO, SAC, DQN, ... (default: PPO)")
    add("--steps", type=_count, default=100_000, metavar="N", help="in all (default: 100000)")
    add(
        "--set",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="a keyword of sb3.make, whose value is JSON, or else text",
    )
    add("--resume", action="store_true", help="go on from the checkpoint beside FILE")


def _add_inspect(add: Add) -> None:
    add(
        "env_id",
        metavar="ENV_ID|FILE",
        help="an id of Gymnasium or PettingZoo, module:Id, or an .onnx or .pt2 agent",
    )
    add("--algorithm", metavar="NAME", help="show what the action becomes for PPO, SAC, DQN, ...")
    add("--num-intervals", type=_count, nargs="+", metavar="N", help="show this many action levels")
    add("--sampler", metavar="NAME", help="show the levels of this sampler, or of module:name")
    add("--steps", type=_count, default=0, metavar="N", help="check and measure N random steps")
    add("--seed", type=_count, default=0, help="the seed of those steps (default: 0)")
    add("--plot", metavar="FILE", help="draw the levels, and histograms of the steps")
    add("--json", action="store_true", help="print JSON for scripts")


def _add_export(add: Add) -> None:
    add(
        "source",
        metavar="MODEL.zip|RUN_FOLDER",
        type=Path,
        help="one that you trust, since it holds pickles",
    )
    add("file", metavar="FILE", type=Path, help="ends in .onnx or .pt2")
    add("--best", action="store_true", help="take best_model.zip, and not the last model")
    add("--any-statistics", action="store_true", help="accept those of another moment of the run")
    add("--env", metavar="ID", help="in the place of the id that it was trained on")
    add("--portable", action="store_true", help="for old runtimes, browsers and C compilers")
    add("--stochastic", action="store_true", help="let the agent sample its actions")
    add("--outside", metavar="CLASS", help="start the agent outside the wrapper of this name")
    add(
        "--ignore",
        metavar="CLASS",
        action="append",
        default=[],
        help="a wrapper that changes nothing",
    )


def _add_run(add: Add) -> None:
    add("file", metavar="FILE", type=Path, help="an .onnx or .pt2 agent")
    add(
        "env_id",
        metavar="ENV_ID",
        nargs="?",
        help="an id of Gymnasium or PettingZoo, or module:Id (default: the file's)",
    )
    add("--episodes", type=_count, default=10, metavar="N", help="how many to play (default: 10)")
    add("--seed", type=_count, default=0, metavar="N", help="the first one's seed (default: 0)")
    add("--against", metavar="FILE", help='in a game, the agent in the other seats, or "random"')
    add(
        "--max-steps",
        type=_count,
        metavar="N",
        help="cut an episode there (default: 10000, if no time limit does)",
    )
    add("--video", type=Path, metavar="FILE", help="film the first episode, as an .mp4 or a .gif")
    add("--no-verify", action="store_true", help="play a file that was changed after its export")


def _complain(kind: type, message: object) -> None:
    """One line on standard error."""
    # Gymnasium paints its own warnings yellow.
    text = str(message).removeprefix("\x1b[33mWARN: ").removesuffix("\x1b[0m")
    print(f"gym-specs: {kind.__name__}: {printable(' '.join(text.split()))}", file=sys.stderr)


@contextlib.contextmanager
def _running_users_code(uses_modules: bool) -> Iterator[None]:
    """Keeps standard output for our result, and may find modules in the working folder."""
    if uses_modules and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # Last, so that it hides no installed package.
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = lambda message, kind, *_, **__: _complain(kind, message)
        yield


def _print_json(report: object) -> None:
    print(json.dumps(report, indent=2, allow_nan=False))


def _inspect(args: argparse.Namespace) -> None:
    if not args.env_id.lower().endswith((".onnx", ".pt2")):
        _inspect_environment(args)
        return
    _refuse_options(args, "a file")
    with _running_users_code(uses_modules=False):
        report = describe_file(Path(args.env_id).expanduser())
    if args.json:
        _print_json(report)
    else:
        print(*map(printable, lines_of(report)), sep="\n")


def _refuse_options(args: argparse.Namespace, what: str) -> None:
    if given := [name for name in _FOR_ENVIRONMENTS if getattr(args, name)]:
        option = given[0].replace("_", "-")
        raise ValueError(f"--{option} is for a Gymnasium id, and this is {what}. Leave it out.")


def _inspect_environment(args: argparse.Namespace) -> None:
    from gym_specs._cli._render import render, render_game
    from gym_specs._cli._report import inspect_env, inspect_game

    counts = args.num_intervals
    with _running_users_code(uses_modules=":" in args.env_id + (args.sampler or "")):
        if kind := kind_of_game(args.env_id):
            _refuse_options(args, "a game of PettingZoo")
            report = inspect_game(args.env_id, kind)
        else:
            report = inspect_env(
                args.env_id,
                algorithm=args.algorithm,
                num_intervals=counts[0] if counts and len(counts) == 1 else counts,
                sampler=args.sampler,
                steps=args.steps,
                seed=args.seed,
                plot=args.plot,
            )
    if args.json:
        _print_json(report)
    elif kind:
        render_game(report)
    else:
        render(report)


def _train(args: argparse.Namespace) -> None:
    from gym_specs._cli._train import train

    with _running_users_code(uses_modules=":" in args.env_id):
        result = train(
            args.env_id,
            args.file.expanduser(),
            algorithm=args.algorithm,
            steps=args.steps,
            settings=args.set,
            resume=args.resume,
        )
    print(f"Wrote {printable(args.file)}")
    _print_return(result, result.error, "standard error")


def _export(args: argparse.Namespace) -> None:
    source = args.source.expanduser()
    options = Options(args.outside, args.ignore, args.portable, args.stochastic)
    with _running_users_code(uses_modules=True):
        if not (source.suffix == ".zip" or source.is_file()):
            flags = {"best": args.best, "any_statistics": args.any_statistics}
            export_run(source, args.file, args.env, options, **flags)
        elif args.best or args.any_statistics:
            raise ValueError("--best and --any-statistics are for a run's folder. Leave them out.")
        else:
            export_model(source, args.file, args.env, options)
    print(f"Wrote {printable(args.file)}")


def _run(args: argparse.Namespace) -> None:
    with _running_users_code(uses_modules=":" in (args.env_id or "")):
        result, is_game = run(
            args.file,
            args.env_id,
            episodes=args.episodes,
            seed=args.seed,
            max_steps=args.max_steps,
            against=args.against,
            video=args.video,
            verify=not args.no_verify,
        )
    if is_game:
        _print_return(result, result.error, "standard error")
    else:
        _print_return(result, float(result.returns.std()))


def _print_return(result: Evaluation, spread: float, what: str | None = None) -> None:
    count = len(result.returns)
    line = f"Mean return: {result.mean:.6g} +- {spread:.3g}" + (f" ({what})" if what else "")
    print(line, "over 1 episode" if count == 1 else f"over {count} episodes")
    if result.cut:
        print(
            f"{result.cut} of them did not end, and were cut after {result.lengths.max():,} steps."
        )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command.

    :param argv: the arguments after the program's name. By default those of the process.
    :returns: the exit status: 0, or after one line on standard error 1, and 130 for Ctrl-C.
    :raises SystemExit: for bad arguments, and after ``--help``.
    """
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Its encoding may lack a key's letters.
    try:
        args.handle(args)
    except KeyboardInterrupt as interruption:
        _complain(KeyboardInterrupt, interruption)
        return 130
    except Exception as error:  # An environment may raise anything.
        _complain(type(error), error)
        return 1
    return 0
