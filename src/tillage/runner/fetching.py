"""Lends a run's fetch credentials to the engine's `get`, and to nothing else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tillage.engine.inputs import Input
from tillage.engine.workdir import Workdir


@contextmanager
def lend(workdir: Workdir, inputs: Sequence[Input]) -> Iterator[None]:
    yield
