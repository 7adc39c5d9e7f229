"""What stands beside the verdicts. Unlike the ledger's rules, it was chosen with the results in view."""

from collections.abc import Callable
from typing import Any, NamedTuple

from probes.analysis.words import span
from probes.records import Estimate

from . import ledger, training_claims
from .rules import Part


class Context(NamedTuple):
    """Of one run: for a claim, the first that it rests on."""

    figure: str = ""
    shown: Callable[[Any], dict[str, Estimate | str]] | None = None
    """Picks further figures from the run's typed result, each with its name."""
    remark: str = ""


def _heads(found: Any) -> dict[str, Estimate | str]:
    cost = found.controls.ablation.ablation
    beyond = found.beyond_copying
    return {
        "Heads that track numbers clearly better than words, on right traces": str(beyond.heads),
        "Correlation, over heads, of the scores on numbers and on words": f"{beyond.correlation_with_words:.2f}",
        "Share of the score in 7% of heads, with words for numbers": found.concentration.concentration["words"].share,
        "Heads that pass the test with random weights": str(found.controls.random_weights.significant),
        f"Nats that mean-ablating the top {cost.k} heads costs a trace": cost.top,
        "The same for random heads of those layers": cost.random,
    }


def _layers(found: Any) -> dict[str, Estimate | str]:
    figures: dict[str, Estimate | str] = {}
    for mode, window in found.window.items():
        if window.standout:
            ranked = [span(first, window.costliest.width) for first in (window.standout.first, window.standout.rival)]
            figures[f"The costliest window in `{mode}`, and the next"] = ", and ".join(ranked)
    return figures


def _oscillation(found: Any) -> dict[str, Estimate | str]:
    return {"Layer signals that pass it": str(len(found.oscillation.oscillating))}


def _warnings(found: Any) -> dict[str, Estimate | str]:
    figures: dict[str, Estimate | str] = {}
    for predicted, by_signal in found.auroc.items():
        figures |= {f"AUROC for {predicted}, of {signal}": area for signal, area in by_signal.items() if area.n}
    return figures


def _health(found: Any) -> dict[str, Estimate | str]:
    return {f"AUROC of {name}": found.scores[name].auroc for name in ("exact agreement", "PS2R")}


def _wordings(found: Any) -> dict[str, Estimate | str]:
    figures: dict[str, Estimate | str] = {}
    for mode, spread in found.controls.wordings.items():
        figures[f"Accuracy of `{mode}` in each wording"] = ", ".join(f"{right:.2f}" for right in spread.accuracy)
    return figures


CONTEXT: dict[Callable[..., list[Part]], Context] = {
    ledger.cliff: Context(
        "depth",
        remark="In this model, more lines cost accuracy too, whether or not they are needed. "
        "[Other models differ](#depth-against-length-in-five-models). "
        "These are plain chains, where the number needed is always the latest. "
        "[With a distractor chain](#with-a-distractor-chain), thinking does far worse.",
    ),
    ledger.layers_set_it: Context(
        "scaling",
        remark="These are GPT-2-shaped models, [trained on permutations](training.md#layers-against-depth), two seeds "
        "each, and n counts models. A model that fails at depth 2, the first that is measured, counts as a limit of 2. "
        "No one-layer model passes there, nor any that is taught only answers for these 1,000 steps. "
        "Neither a line nor a logarithm clearly fits the limits better.",
    ),
    ledger.filler: Context(
        remark="The small models are taught only the answer, with no target on the filler itself. None of them "
        "learnt even two steps that way, with filler or without, so their zero says nothing of filler."
    ),
    ledger.few_heads: Context(
        "concentration",
        _heads,
        "The model is SmolLM2-1.7B. Most of what these heads do is copying, which is nearly as concentrated, but in a "
        "few of them something is left beyond it. A step copies its operand out and a one-pass answer does not, which "
        "alone may explain the loss of focus.",
    ),
    ledger.few_layers: Context(
        "layers",
        _layers,
        "The same three layers cost most in both modes. They stand out from all others when steps are written, and "
        "not clearly in one pass. This shows that they are needed, and not that they are enough.",
    ),
    ledger.oscillation: Context(
        "oscillation",
        _oscillation,
        "The best layer is picked after the fact, which flatters the claim. The run's own test corrects for that:",
    ),
    ledger.entropy: Context(shown=_warnings),
    ledger.budget: Context(
        "budget",
        remark="Budget helps until the steps are written. To hold the thought open past that hurts, but this is no "
        "thinking model, and that says little of models that are.",
    ),
    ledger.recipes: Context(
        "strategies",
        remark="No recipe clearly helps, though most intervals leave room for a small gain. In `verify` the model "
        "tends to go on from the check's number, the latest, in place of the step's result. A calculator can't "
        "mend an operand that was copied wrongly, so `tools` gains nothing.",
    ),
    ledger.health: Context(
        shown=_health,
        remark="The rule takes each bar as exact, but that of CDR and MCI is itself measured on these few traces, so "
        "their verdicts are weak. CDR is a ratio of timings, and moves from one run to the next. Two more scores of "
        "the model's own traces, outside the rule:",
    ),
    training_claims.parts: Context(
        remark="The model has three layers and 0.2 million parameters, and was first taught worked steps from scratch "
        "until it got about half of its problems right. n counts seeds of the tuning, which all start from that one "
        "model. For quick answers attention was in fact the better part to tune, and for steps the two were alike. "
        "[Training](training.md#limits) has the command for a model of real size."
    ),
    training_claims.reinforcement: Context(
        remark="This is the same small model. GRPO's reward rose in each of the three seeds, but too unevenly for the "
        "rule. Part of its lead over shuffled rewards is the harm that those do. It also lowered greedy accuracy in "
        "every seed, so this is a weak test of what it can find. The model had been taught the deeper problems before "
        "it was tuned on the shallow ones, so the third part measures what is kept as much as what is found. It has "
        'no words to correct itself with, and so an "aha" can\'t be tested at this scale.'
    ),
    training_claims.looping: Context(
        remark="These are the models that are [trained on permutations](training.md#layers-against-depth). In two "
        "seeds, four passes of one block went a little further than four blocks, with a quarter of their parameters. "
        "In the third, the looped model failed at the first depth, as every single block did."
    ),
    ledger.routing: Context(remark="Only one-step problems can skip the steps, and their steps are the cheapest."),
}
LADDER = (
    "Three models have the same limit on arithmetic, for different reasons. SmolLM2-360M loses most of its accuracy "
    "to a second line, needed or not. SmolLM2-1.7B loses it to a second needed step, and OLMo-2-1B to both. "
    "SmolLM3-3B adds three steps at no clear cost beyond their length, but sums can be taken in any order. Where "
    "steps don't commute, it too gives out at the second. The four smaller models can't take even one such step."
)
ASIDES = {
    "hops": (
        "Why one pass gives out in SmolLM2-1.7B",
        Context(
            remark="Both hops' operands reach the answering position in the same few blocks, and not one after the "
            "other. These chains have no distractors, so the wrong variable is always the start: half of the wrong "
            "answers take the last step on it, and skip the first. A probe does read the middle value better than "
            "chance, but under the bar of halfway to 100%. [Hops](hops.md) has the maps and the rules.",
        ),
    ),
    "distractor": (
        "With a distractor chain",
        Context(
            remark="This run was added after the others. With a second chain interleaved, the model often copies the "
            "wrong operand, and it answers with the last line's value whichever variable was asked for.",
        ),
    ),
    "wordings": ("Other wordings", Context(shown=_wordings)),
    "entropy-gsm8k": (
        "Entropy as a warning, on GSM8K's labelled solutions",
        Context(shown=_warnings, remark="SmolLM2-135M scores solutions that other models wrote."),
    ),
    "faithfulness": ("Whether the answer rests on the steps", Context()),
}
"""Runs that no claim rests on, each with its heading. Unless some figures are picked, all its findings are shown."""
