"""python -m benchmarks [KEY=VALUE ...], with the keys of `Setting`. Prints the tables of docs/speed.md."""

import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from omegaconf import OmegaConf

import probes

from . import attention, cache, forced, generation, growth, one_pass, rates, skip
from .measure import Timing, measure, product_rate
from .setting import Setting, Side, Workload

WORKLOADS = {
    "one-pass": one_pass.WORKLOAD,
    "skip": skip.WORKLOAD,
    "attention": attention.WORKLOAD,
    "worked": generation.WORKED,
    "free": generation.FREE,
    "forced": forced.WORKLOAD,
}
TARGETS = {"one-pass": 1.5, "attention": 2, "skip": 3, "free": 4}
"""Our aim for the fastest peer's time over ours."""
TABLES = {"rates": rates.table, "cache": cache.table}
NEED_GSM8K = {"free"}
HEADINGS = ("Workload", "Ours", "Peers", "Same answers")


def agreement(ours: Any, theirs: Any) -> float:
    """Figures agree within 1e-3, and tokens exactly."""
    if isinstance(ours, np.ndarray):
        return float(np.isclose(ours, theirs, rtol=1e-3, atol=1e-3).mean())
    return float(np.mean([a == b for a, b in zip(ours, theirs, strict=True)]))


def cell(timing: Timing) -> str:
    spread = f" ({min(timing.seconds):.1f}–{max(timing.seconds):.1f})" if len(timing.seconds) > 1 else ""
    memory = "" if timing.megabytes is None else f", {timing.megabytes:,.0f} MB"
    batch = f", batch {timing.batch}" if timing.batch else ""
    return f"{timing.median:.1f} s{spread}{memory}{batch}"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_table(lines: Iterator[list[str]]) -> None:
    headings = next(lines)
    print()
    row(*headings)
    row(*["---"] * len(headings))
    for cells in lines:
        row(*cells)


def compare(name: str, workload: Workload, setting: Setting) -> bool:
    machine_rates = []

    def timed(side: Side, **how: Any) -> Timing | None:
        machine_rates.append(product_rate(setting))  # before every side, since one slow moment would flatter our share
        return measure(side, setting, **how)

    ours = timed(workload.ours)
    assert ours
    shares = {}
    fastest = math.inf
    peers = []
    for side in workload.peers:
        most = setting.patience * fastest
        timing = timed(side, most=most)
        peers.append(f"`{side.__name__}` {cell(timing) if timing else f'over {most:.1f} s'}")
        if timing:
            shares[f"`{side.__name__}`"] = agreement(ours.answers, timing.answers)
            fastest = min(fastest, timing.median)
    differences = [f"{share:.2%} {name}" for name, share in shares.items() if share < 1]

    best_rate = max(machine_rates)
    used = (ours.needed or 0) / ours.median / best_rate
    target = f" (target {TARGETS[name]:g}×)" if name in TARGETS else ""
    row(
        name,
        f"**{fastest / ours.median:.1f}×**{target}<br>{cell(ours)}<br>{used:.0%} of {best_rate / 1e9:,.0f} GFLOP/s",
        "<br>".join(peers),
        "<br>".join(differences) or "yes",
    )
    return not differences


def main() -> int:
    setting: Any = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Setting), OmegaConf.from_cli()))
    names = setting.only or [*WORKLOADS, *TABLES]
    if unknown := set(names) - {*WORKLOADS, *TABLES, "growth"}:
        sys.exit(f"There is no workload {min(unknown)!r}. Choose from {', '.join([*WORKLOADS, *TABLES])}, growth.")
    if unknown := set(setting.sides or ()) - set(rates.SIDES):
        sys.exit(f"There is no side {min(unknown)!r}. Choose from {', '.join(rates.SIDES)}.")
    if NEED_GSM8K & set(names):
        try:
            probes.make_problems("gsm8k", path=setting.gsm8k)
        except probes.ProbesError as error:
            sys.exit(f"GSM8K can't be read, so give a copy of its test split as gsm8k=FILE. {error}")
    if WORKLOADS.keys() & names:
        row(*HEADINGS)
        row(*["---"] * len(HEADINGS))
    agreed = [compare(name, WORKLOADS[name], setting) for name in names if name in WORKLOADS]
    for name in names:
        if name in TABLES:
            print_table(TABLES[name](setting))
    if "growth" in names:
        print("\n| Growth | Ours |\n| --- | --- |")
        for name, side in growth.CASES.items():
            timing = measure(side, replace(setting, repeats=1))
            assert timing
            row(name, cell(timing))
    return int(not all(agreed) and setting.dtype == "float32")  # in 16-bit types the batch's shape changes results


if __name__ == "__main__":
    sys.exit(main())
