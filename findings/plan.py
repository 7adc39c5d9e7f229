"""The reference runs. Together they take a few hours on two cores."""

import shlex

from . import training
from .cards import CARDS
from .ladder import RUNGS

GSM8K = "task=gsm8k task.path={gsm8k}/test.jsonl"
MATH500 = "task=math500 task.path={math500}/test.json"
SOLUTIONS = "traces={gsm8k}/model-solutions-first-300.jsonl"
_TRAINING_SPLIT = "task.examples={gsm8k}/train-first-500.jsonl"
_DEPTH = "experiment=depth depth.wordings=1"
_SCALING = "experiment=scaling scaling.seeds=2"

RUNS = {
    "depth": f"{_DEPTH} n=100",
    "study": "",
    "wordings": "experiment=depth depth.routing=false depths=[1,2,4] n=24",
    "distractor": f"{_DEPTH} depth.routing=false task.distractors=1 depths=[1,2,3] n=24",
    "filler": f"{_DEPTH} modes=[direct,filler] depths=[2,3] n=100",
    **{name: f"{_DEPTH} {settings}" for name, settings in RUNGS.items()},
    "gsm8k-1.7b": f"{_DEPTH} model=smollm2-1.7b {GSM8K} modes=[think] n=48",
    **{name: f"{_DEPTH} {GSM8K} {_TRAINING_SPLIT} {card.settings}" for name, card in CARDS.items()},
    "thinking": f"model=smollm3-3b {GSM8K} modes=[direct,native] n=12",
    "granite": f"model=granite3.3-2b {GSM8K} modes=[direct,native] n=6",
    "granite-math500": f"model=granite3.3-2b model.dtype=bfloat16 {MATH500}",
    "exit": "experiment=exit model=granite3.3-2b model.dtype=bfloat16 traces=outputs/reference/granite-math500",
    "smaller": "experiment=layers model=smollm2-1.7b",
    "scaling": f"{_SCALING} modes=[direct]",
    "scaling-matched": f"{_SCALING} modes=[direct] scaling.match_parameters=true",
    "scaling-answers": f"{_SCALING} modes=[direct,filler] scaling.supervision=answers",
    "scaling-looped": "experiment=scaling modes=[direct] scaling.layers=[1,2,4] scaling.looped=true",
    **training.RUNS,
    "heads": "experiment=heads model=smollm2-1.7b depths=[1,2] n=16 heads.top=2 heads.causal_n=6",
    "hops": "experiment=hops model=smollm2-1.7b depths=[1,2] n=60 hops.causal_n=10 hops.layers=8",
    "windows": "experiment=layers depths=[1,4] n=24 layers.controls=false layers.windows=true layers.causal_n=24",
    "layers": "experiment=layers depths=[1,4] n=24",
    "entropy": "experiment=entropy depths=[1,2,4,8] n=25",
    "entropy-gsm8k": f"experiment=entropy model=smollm2-135m {SOLUTIONS} n=100 entropy.controls=false",
    "faithfulness": "experiment=faithfulness depths=[3,6] n=16 faithfulness.causal_n=4",
    "budget": "experiment=budget depths=[2,4,8] n=20",
    "strategies": "experiment=strategies depths=[3,6] n=24 strategies.timed_n=1",
    "health": "experiment=health depths=[4,8] n=16 modes=[perspectives]",
    "health-gsm8k": f"experiment=health model.name=null {SOLUTIONS}",
}


def arguments(name: str, gsm8k: str = "GSM8K", math500: str = "MATH500") -> list[str]:
    return [word.format(gsm8k=gsm8k, math500=math500) for word in RUNS[name].split()]


def command(name: str) -> str:
    """As it is published, with GSM8K and MATH500 for those data sets' folders."""
    return shlex.join(["probes", *arguments(name)])
