"""The two ways of timing. In both, the contenders take turns, so that they share any noise."""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

ROUNDS = 31
SECONDS_PER_TURN = 0.01
FEWEST_ROUNDS = 5


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4, check_dtype=False)


@dataclass
class Case:
    """One call of ours, of a peer and of a floor, whose results must agree."""

    name: str
    peer_name: str
    target: float | None
    ours: Callable
    peer: Callable
    # The same result with bare NumPy or torch calls, and no checks.
    floor: Callable
    check: Callable = close

    def run_once(self):
        """Call all three, and compare their results."""
        ours = self.ours()
        for other in (self.peer, self.floor):
            self.check(ours, other())


class CallTimes(NamedTuple):
    """The result of a :class:`Case`, in microseconds."""

    name: str
    peer_name: str
    target: float | None
    ours: float
    peer: float
    floor: float

    @property
    def ratio(self):
        return self.peer / self.ours


@dataclass
class Race:
    """Whole training of two SB3 models, which ``models()`` makes: ours, and then the peer.

    Each trains on for ``steps`` in its turn, for about ``seconds`` in all. Ours gets ``callback``.
    """

    name: str
    peer_name: str
    target: float | None
    models: Callable
    steps: int
    seconds: float = 8
    callback: Callable | None = None

    def run_once(self):
        """Give the two models after a first turn, which allocates."""
        from stable_baselines3.common.logger import Logger  # Other benchmarks run without SB3.

        ours, peer = self.models()
        for model, callback in ((ours, self.callback), (peer, None)):
            model.set_logger(Logger(None, []))  # Or each turn would make a folder for its logs.
            model.learn(self.steps, callback=callback)
        return ours, peer


class StepRates(NamedTuple):
    """The result of a :class:`Race`: median steps a second, and quartiles of the rounds' ratios."""

    name: str
    peer_name: str
    target: float | None
    ours: float
    peer: float
    low_ratio: float
    ratio: float
    high_ratio: float


def measure(case, device="cpu"):
    """Time a :class:`Case` or a :class:`Race`."""
    on_cuda = device == "cuda"
    if isinstance(case, Race):
        # CPU time leaves out other processes, but would also leave out waiting for a GPU.
        return time_training(case, cuda_clock if on_cuda else time.process_time)
    return time_calls(case, cuda_clock if on_cuda else time.perf_counter)


def cuda_clock():
    torch.cuda.synchronize()
    return time.perf_counter()


def time_calls(case, clock):
    """The best time of each: other work on the machine only ever adds time."""
    case.run_once()
    timers = [timeit.Timer(run, timer=clock) for run in (case.ours, case.peer, case.floor)]
    once = [min(timer.repeat(2, 1)) for timer in timers]
    calls = [max(int(SECONDS_PER_TURN / seconds), 1) for seconds in once]
    rounds = [
        [timer.timeit(n) / n for timer, n in zip(timers, calls, strict=True)]
        for _ in range(ROUNDS if max(once) < 0.2 else FEWEST_ROUNDS)
    ]
    times = [min(column) * 1e6 for column in zip(*rounds, strict=True)]
    return CallTimes(case.name, case.peer_name, case.target, *times)


def time_training(race, clock):
    """Compare neighbouring turns, since a machine's speed drifts over seconds."""

    def turn(model, callback=None):
        start, before = clock(), model.num_timesteps
        model.learn(race.steps, callback=callback, reset_num_timesteps=False)
        return (model.num_timesteps - before) / (clock() - start)

    ours, peer = race.run_once()
    our_rates, peer_rates, end = [], [], clock() + race.seconds
    while len(our_rates) < FEWEST_ROUNDS or clock() < end:
        if len(our_rates) % 2:  # Neither always goes first.
            peer_rates.append(turn(peer))
            our_rates.append(turn(ours, race.callback))
        else:
            our_rates.append(turn(ours, race.callback))
            peer_rates.append(turn(peer))
    ratios = [our / their for our, their in zip(our_rates, peer_rates, strict=True)]
    rates = statistics.median(our_rates), statistics.median(peer_rates)
    return StepRates(race.name, race.peer_name, race.target, *rates, *statistics.quantiles(ratios))
