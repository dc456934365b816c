"""Times things in alternation, so that a change in the machine's load touches all of them alike."""

import statistics
import subprocess
import threading
import time
from contextlib import suppress

import psutil


def run(*argv, cwd=None, env=None):
    done = subprocess.run(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{argv} failed:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
    return done.stdout


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(rounds, *contenders, before=lambda: None):
    """`before` runs ahead of each round, untimed."""
    times = [[] for _ in contenders]
    for _ in range(rounds):
        before()
        for taken, work in zip(times, contenders, strict=True):
            taken.append(seconds(work))
    return [statistics.median(taken) for taken in times]


def peak_megabytes(work):
    """The highest sum of PSS over the processes that the work starts, which counts shared pages once."""
    earlier = set(psutil.Process().children(recursive=True))
    peak, done = 0, threading.Event()

    def sample():
        nonlocal peak
        while not done.wait(0.05):
            total = 0
            for process in set(psutil.Process().children(recursive=True)) - earlier:
                with suppress(psutil.Error):
                    total += process.memory_full_info().pss
            peak = max(peak, total)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return peak / 1e6


def report(case, baseline, ours, target, unit="s"):
    digits = {"s": 2, "ms": 1, "MB": 0}[unit]
    figures = [f"{value:.{digits}f} {unit}" for value in (baseline, ours)]
    print(f"| {case} | {figures[0]} | {figures[1]} | {baseline / ours:.2f} | {target} |", flush=True)
