"""Times ours, a peer and a floor in turns, after checking that they agree."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

import torch

ROUNDS = 31
SECONDS_PER_TURN = 0.01


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4, check_dtype=False)


@dataclass
class Case:
    name: str
    peer_name: str
    target: float | None
    ours: Callable
    peer: Callable
    # The same result with bare NumPy or torch calls, and no checks.
    floor: Callable
    check: Callable = close


def measure(case, synchronize=lambda: None):
    """The best time of each, in microseconds: other work on the machine only ever adds time."""
    contenders = case.ours, case.peer, case.floor
    ours, *others = (run() for run in contenders)
    for result in others:
        case.check(ours, result)

    def clock():
        synchronize()
        return timeit.default_timer()

    timers = [timeit.Timer(run, timer=clock) for run in contenders]
    once = [min(timer.repeat(2, 1)) for timer in timers]
    calls = [max(int(SECONDS_PER_TURN / seconds), 1) for seconds in once]
    rounds = [
        [timer.timeit(n) / n for timer, n in zip(timers, calls, strict=True)]
        for _ in range(ROUNDS if max(once) < 0.2 else 5)
    ]
    times = [min(column) * 1e6 for column in zip(*rounds, strict=True)]
    return [case.name, case.peer_name, case.target, *times]
