"""A step of decoding on a long cache, beside the least that it could take: its products and one read of the cache."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import torch

from probes.engine.hooks.hooks import Hooks
from probes.engine.model.forward import unembed
from probes.engine.model.model import Model
from probes.engine.model.sites import input_width
from probes.engine.runtime.batch import PackedBatch

from .setting import Setting

GRANITE = "ibm-granite/granite-3.3-2b-instruct"
CASES = [(24, 1000), (8, 4000)]
"""Rows, and tokens in each."""
_ROUNDS = 7


def _step(batch: PackedBatch, length: int) -> None:
    """The cache holds zeros, which take as long as any other numbers."""
    for row in batch.rows:
        batch.fed[row] = [0] * length
    for planned in batch.feed({row: [0] for row in batch.rows}):
        unembed(batch.model, planned.run(Hooks(batch.model, [])))


def _products(model: Model, rows: int) -> None:
    for layer, forward in model.forwards.items():
        forward(torch.zeros(1, rows, input_width(layer), dtype=model.dtype))


def _read(batch: PackedBatch) -> None:
    for pair in batch.cache.layers.values():
        for held in pair:
            held.sum()


def _medians(works: list[Callable[[], None]]) -> list[float]:
    """They take turns, so that a slow minute slows them all. The first round is not counted."""
    seconds: list[list[float]] = [[] for _ in works]
    for _ in range(1 + _ROUNDS):
        for work, taken in zip(works, seconds, strict=True):
            began = time.perf_counter()
            work()
            taken.append(time.perf_counter() - began)
    return [median(taken[1:]) for taken in seconds]


def table(setting: Setting) -> Iterator[list[str]]:
    """The headings, and then a line for each case."""
    yield ["Rows", "Tokens a row", "Step", "Products", "One read", "Step over their sum"]
    model = setting.ours(GRANITE)
    for rows, length in CASES:
        batch = PackedBatch(model, range(rows), (), length + 1)
        works = [partial(_step, batch, length), partial(_products, model, rows), partial(_read, batch)]
        with torch.no_grad():
            step, products, read = _medians(list(works))
        times = [f"{1000 * seconds:.0f} ms" for seconds in (step, products, read)]
        yield [str(rows), f"{length:,}", *times, f"{step / (products + read):.2f}"]
