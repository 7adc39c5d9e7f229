"""Time and peak memory, each side in a process of its own."""

import ctypes
import gc
import math
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import psutil
import torch

from probes.engine.model.products import product

from .setting import Setting, Side, Work


class Timing(NamedTuple):
    seconds: list[float]
    megabytes: float | None
    answers: Any
    batch: int | None
    needed: float | None

    @property
    def median(self) -> float:
        return median(self.seconds)


def once(work: Callable[[], Any], device: str) -> tuple[float, float, Any]:
    """Seconds, peak megabytes over those just before, and what `work` returned. The resident size is sampled,
    since `ru_maxrss` would hide the peak behind that of loading."""
    gc.collect()
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or pages that an earlier repeat freed would be used for nothing
    process, done, on_gpu = psutil.Process(), threading.Event(), device.startswith("cuda")
    sizes = [torch.cuda.memory_allocated(device) if on_gpu else process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    torch.cuda.reset_peak_memory_stats(device) if on_gpu else threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    try:
        answers = work()
    finally:
        done.set()
    if on_gpu:
        torch.cuda.synchronize(device)
        sizes.append(torch.cuda.max_memory_allocated(device))
    return time.perf_counter() - began, (max(sizes) - sizes[0]) / 1e6, answers


class _OutOfTime(BaseException):
    """Not an Exception, so that no library takes it for a fault of its own."""


def _within(seconds: float, work: Callable[[], Any], device: str) -> tuple[float, float, Any] | None:
    """`once`, or None if it takes longer than this."""

    def give_up(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, 0 if math.isinf(seconds) else seconds)
    try:
        return once(work, device)
    except _OutOfTime:
        return None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


@torch.no_grad()
def _repeat(side: Side, setting: Setting, most: float) -> Timing | None:
    work = side(setting)
    try:
        return _at_best_batch(work, setting, most)
    finally:
        work.close()


def _at_best_batch(work: Work, setting: Setting, most: float) -> Timing | None:
    batches = work.batches
    if trial := work.trial:
        batches = [min(batches, key=lambda size: once(partial(trial, size), setting.device)[0])]
    firsts = {}
    for size in batches:
        if first := _within(most, partial(work.run, size), setting.device):
            firsts[size] = first
            most = first[0]
    if not firsts:
        return None
    batch = min(firsts, key=lambda size: firsts[size][0])
    others = [once(partial(work.run, batch), setting.device) for _ in range(setting.repeats - 1)]
    seconds, megabytes, answers = zip(firsts[batch], *others, strict=True)
    memory = None if work.is_served else median(megabytes)
    return Timing(list(seconds), memory, answers[0], batch, work.needed and work.needed(answers[0]))


def measure(side: Side, setting: Setting, most: float = math.inf) -> Timing | None:
    """None if no run ends within `most` seconds."""
    return in_own_process(_repeat, side, setting, most)


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def product_rate(setting: Setting) -> float:
    """The machine's best rate on large square matrix products, in operations a second, by the faster of torch's two
    kernels."""
    size = 2048 if setting.device == "cpu" else 8192
    square = torch.randn(size, size, device=setting.device, dtype=getattr(torch, setting.dtype))
    seconds = []
    for kernel in (partial(torch.mm, out=torch.empty_like(square)), product):
        seconds += [once(partial(kernel, square, square), setting.device)[0] for _ in range(3)]
    return 2 * size**3 / min(seconds)
