"""The reference runs. Together they take about five hours on two cores."""

import shlex

MATH500 = "MATH500/test.json"
_GRANITE = "model=granite3.3-2b model.dtype=bfloat16"
_SMOLLM3 = "model=smollm3-3b model.dtype=bfloat16"
_BARE = "depth.wordings=1 depth.controls=false"
_MAPS = "hops.layers=4 hops.causal_n=8"

RUNS = {
    "study": "",
    "granite-math500": f"{_GRANITE} task=math500 task.path={MATH500}",
    "exit": f"experiment=exit {_GRANITE} traces=outputs/reference/granite-math500",
    "budget": f"experiment=budget {_GRANITE} task=math500 task.path={MATH500} n=128 budget.budgets=[0,160,320,640] "
    "seed=1",
    "cliff": f"experiment=depth {_SMOLLM3} task=permutation modes=[direct] depths=[1,2] n=100 {_BARE} seed=1",
    "filler": f"experiment=depth {_GRANITE} modes=[direct,filler] depths=[2] n=200 {_BARE} depth.grid=0 seed=1",
    "smaller": "experiment=layers model=smollm2-1.7b",
    "hops": "experiment=hops model=smollm2-1.7b depths=[1,2]",
    "hops-permutation": f"experiment=hops {_SMOLLM3} task=permutation modes=[direct] depths=[1,2] {_MAPS}",
    "hops-two-sums": f"experiment=hops {_SMOLLM3} modes=[direct] depths=[2] {_MAPS}",
    "hops-sums": f"experiment=hops {_SMOLLM3} modes=[direct] depths=[2,3,4] {_MAPS}",
}
ON_MATH500 = ("granite-math500", "exit", "budget")
"""These hold that data set's problems."""


def arguments(name: str, math500: str = MATH500) -> list[str]:
    return [word.replace(MATH500, math500) for word in RUNS[name].split()]


def command(name: str) -> str:
    """As it is published."""
    return shlex.join(["probes", *arguments(name)])
