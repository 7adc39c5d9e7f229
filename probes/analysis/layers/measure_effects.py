"""Replay traces under every edit of every layer. At the floor, damage can raise the gold answer's probability, so
edits are measured only on what the unedited model can do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from probes import Edit, Reader
from probes.analysis.common import FEWEST, accuracy, by_depth, chance, identity, problems_of, spread
from probes.analysis.replays import Arrays, ReadRequest, read
from probes.analysis.tidy import about, stacked, tidy
from probes.methods import (
    MARKER,
    OTHER,
    Layout,
    Logits,
    Model,
    Reading,
    TraceNumbers,
    Where,
    locate_numbers,
    predicting,
    token_outcome,
)
from probes.methods.ablation import Means, mean_ablation, mean_activations
from probes.methods.sweeps import sweep_positions
from probes.modes.asker import Asker
from probes.records import Problem, Trace, digest
from probes.records.trace import REPLY, THOUGHT
from probes.stats.intervals import is_clearly_positive
from probes.text.equations.expressions import derived_expressions

from . import LayersOptions
from .effects import (
    COPYING,
    FORBIDDEN,
    NO_SOLUTIONS,
    ONE_PASS,
    OWN_TRACES,
    PROBLEMS,
    REFERENCE,
    UNEDITED,
    Effects,
    Setup,
    Variant,
)

SCALE = 0.5
SITES = {"block": ("attn_out", "mlp_out"), "attention": ("attn_out",), "mlp": ("mlp_out",)}
_OUTCOMES = ("logprob", "probability", "right", "kl", "copy_logprob", "copied_probability", "token_kl")
_MOST_PASSED = 1024
"""The unedited distribution is held at every token whose divergence is taken."""
_FULL_UNIT = 32


@dataclass
class ScoredTrace:
    """A trace, and the tokens of it that an edit's effect is measured on."""

    trace: Trace
    answer: range
    targets: list[range]
    """The tokens of each first computation, or else of the answer."""
    copy: range = range(0)
    """The final answer after steps, which only copies the last of them. Empty after a thought."""
    repeated: list[range] = field(default_factory=list)
    """Each number of the output that was there to be copied, from the question or from an earlier step."""

    @property
    def has_steps(self) -> bool:
        """Whether the targets are first computations, and not the answer."""
        return self.targets != [self.answer]

    @cached_property
    def tokens(self) -> list[int]:
        """The positions of the targets and the copy, rising."""
        return sorted(set(self.copy).union(*self.targets))

    @cached_property
    def copied(self) -> list[range]:
        """The repeated numbers that a replay passes, which cost nothing more to score."""
        passed = set(self.passed)
        return [tokens for tokens in self.repeated if passed.issuperset(tokens)]

    @cached_property
    def passed(self) -> list[int]:
        """The `tokens`, and the other output tokens that a replay passes on its way to the last of them."""
        end = self.tokens[-1] + 1
        on_the_way = range(max(len(self.trace.prompt_ids), end - _MOST_PASSED), end)
        return sorted({*self.tokens, *on_the_way})

    @property
    def key(self) -> object:
        """What a reading of it depends on, for the store."""
        return identity(self.trace), [list(tokens) for tokens in (*self.targets, self.copy)]


@dataclass
class Selection:
    """The traces of one mode that are measured."""

    mode: str
    traces: list[Trace]
    """All that the model wrote."""
    scored: list[ScoredTrace]
    """The first `causal_n` of `solved`."""
    able: list[Trace]
    """The model's traces, right or wrong, at the depths where it beats chance."""
    basis: str = OWN_TRACES
    obstacle: str | None = None
    """Why none is scored."""
    solved: list[ScoredTrace] = field(default_factory=list)


def scored_trace(asker: Asker, trace: Trace, reach: int | None = None) -> ScoredTrace:
    """Every edit replays a trace up to its last target. So a thought's targets are only those in its first `reach`
    tokens, or the very first if none is, and its reply is not read at all."""
    layout = Layout(asker.model.vocabulary, trace)
    if asker.mode(trace.mode).one_pass:
        return ScoredTrace(trace, layout.answer, [layout.answer])
    numbers = locate_numbers(layout)
    results = _computed(numbers)
    repeated = _repeated(numbers, results)
    if trace.thought_end:
        reply_at = layout.output_at + trace.thought_end
        results = [tokens for tokens in results if layout.starts[tokens.start] < reply_at]
    if not results:
        return ScoredTrace(trace, layout.answer, [layout.answer])
    if not trace.thought_end:
        return ScoredTrace(trace, layout.answer, results, layout.answer, repeated)
    within_reach = [tokens for tokens in results if reach is None or tokens.stop <= len(trace.prompt_ids) + reach]
    return ScoredTrace(trace, layout.answer, within_reach or results[:1], repeated=repeated)


def _computed(numbers: TraceNumbers) -> list[range]:
    """The tokens of each first computation, and of each algebraic result, before the final answer. A number that is
    part of such an expression counts with it."""
    layout = numbers.layout
    trace = layout.trace
    end = layout.answer.start if layout.answer else len(trace.ids)
    spans = derived_expressions(trace.problem.question, layout.text[layout.output_at :])
    expressions = [layout.tokens(layout.in_output(span)) for span in spans]
    expressions = [tokens for tokens in expressions if tokens.stop <= end]
    in_expressions = set(chain(*expressions))
    plain = [tokens for tokens in numbers.results if in_expressions.isdisjoint(tokens)]
    return sorted(plain + expressions, key=lambda tokens: tokens.start)


def _repeated(numbers: TraceNumbers, computed: list[range]) -> list[range]:
    """A result is left out even where its value was there before, since it may have been worked out again."""
    in_computed = set(chain(*computed))
    seen = set()
    repeated = []
    for tokens, value, kind in zip(numbers.tokens, numbers.values, numbers.kinds, strict=True):
        if kind == OTHER and value in seen and in_computed.isdisjoint(tokens):
            repeated.append(tokens)
        if kind != MARKER:
            seen.add(value)
    return repeated


def select(asker: Asker, mode: str, traces: list[Trace], options: LayersOptions) -> Selection:
    """The model's own right traces if there are enough, and otherwise the reference solutions."""
    one_pass = asker.mode(mode).one_pass
    able = _above_chance(asker, traces)
    solved = spread([trace for trace in able if trace.correct and trace.answer_span])
    # A one-pass answer has no steps, so a reference solution would give the model nothing to go on.
    wants_reference = options.reference and not one_pass
    if len(solved) >= FEWEST and not wants_reference:
        scored = [scored_trace(asker, trace, options.reach) for trace in solved]
        with_steps = [found for found in scored if found.has_steps]
        on_answers = [ScoredTrace(found.trace, found.answer, [found.answer]) for found in scored]
        chosen = with_steps if len(with_steps) >= FEWEST else on_answers
        return Selection(mode, traces, chosen[: options.causal_n], able, solved=chosen)

    worked = spread([trace for trace in traces if trace.problem.steps])
    if one_pass:
        return Selection(mode, traces, [], able, obstacle=ONE_PASS)
    if not worked or mode == "imported":
        return Selection(mode, traces, [], able, obstacle=NO_SOLUTIONS)
    if options.reference is False:
        return Selection(mode, traces, [], able, obstacle=FORBIDDEN)
    scored = [scored_trace(asker, asker.reference(mode, trace.problem)) for trace in worked]
    return Selection(mode, traces, scored[: options.causal_n], able, REFERENCE, solved=scored)


def _above_chance(asker: Asker, traces: list[Trace]) -> list[Trace]:
    """A data set's depths are only observed, and each has few problems, so they are judged together."""
    floor = chance(asker.problems)
    groups = [traces] if asker.problems[0].design == "observed" else list(by_depth(traces).values())
    return list(chain(*(group for group in groups if accuracy(group).low > floor)))


def _copying(asker: Asker, problems: list[Problem]) -> list[ScoredTrace]:
    """The shallow control: the same problems with the answer already stated, so that it need only be copied."""
    close = asker.mode("direct").wordings_in(problems[0].language)[0].close

    def told(problem: Problem) -> Problem:
        examples = tuple(tuple(map(told, group)) for group in problem.examples[:1])
        return problem.with_text(after=close + problem.answer).with_examples(examples)

    return [scored_trace(asker, asker.reference("direct", told(problem))) for problem in problems]


def variants(model: Model, width: int, controls: bool) -> list[Variant]:
    """Without controls, only the skipping of each block and of each window of this width."""
    found = [Variant(layer) for layer in range(model.n_layers)]
    components = SITES if controls else {}
    for component, sites in components.items():
        layers = [layer for layer, block in enumerate(model.blocks) if all(map(block.has, sites))]
        for edit in ("skip", "mean", "scale"):
            if (component, edit) != ("block", "skip"):
                found += [Variant(layer, component, edit) for layer in layers]
    for adjacent in sorted({2, width}) if controls else [width]:
        if 1 < adjacent <= width:
            found += [Variant(layer, width=adjacent) for layer in range(model.n_layers - adjacent + 1)]
    return found


def edits_of(variant: Variant, means: Means, factor: float = SCALE) -> list[Edit]:
    """`scale` multiplies what the component adds by `factor`, and `mean` is mean ablation."""
    layers = range(variant.layer, variant.layer + variant.width)
    sites = SITES[variant.component]
    if variant.edit == "mean":
        return [mean_ablation(site, means, layers=layers) for site in sites]
    if (variant.edit, variant.component) == ("skip", "block"):
        return [Edit.skip(layers)]
    return [Edit.scale(site, factor if variant.edit == "scale" else 0.0, layers=layers) for site in sites]


def measure_mode(
    asker: Asker, chosen: Selection, cases: list[Variant], options: LayersOptions
) -> tuple[Setup, pd.DataFrame]:
    """The rows of `edit_layers`, for the problems and then for the copying control."""
    mode = chosen.mode
    setup = Setup(
        one_pass=asker.mode(mode).one_pass,
        obstacle=chosen.obstacle,
        basis=chosen.basis,
        part=THOUGHT if any(one.has_steps and one.trace.thought_end for one in chosen.scored) else REPLY,
        has_steps=any(one.has_steps for one in chosen.scored),
        traces=len(chosen.scored),
        targets=sum(len(one.targets) for one in chosen.scored),
    )
    if not can_be_measured(asker, chosen):
        return setup, pd.DataFrame()
    setup = replace(setup, above_chance=True)

    problems = [one.trace.problem for one in chosen.scored]
    measured = {problem.id for problem in problems}
    others = [trace for trace in chosen.traces if trace.problem.id not in measured]
    others = spread(others or chosen.traces, options.causal_n)
    rows = edit_layers(asker, mode, chosen.scored, others, cases).assign(task=PROBLEMS)

    label = f"the copying control for {mode}"
    copies = _copying(asker, problems)
    unedited = _unedited(asker, label, copies)
    if not (is_above_chance(unedited) and unedited.unedited_accuracy.mean() > 0.5):
        return replace(setup, can_copy=False), rows
    other_copies = [one.trace for one in _copying(asker, problems_of(others))]
    control = edit_layers(asker, label, copies, other_copies, cases).assign(mode=mode, task=COPYING)
    return replace(setup, can_copy=True), stacked([rows, control])


def can_be_measured(asker: Asker, chosen: Selection) -> bool:
    """One unedited pass tells whether the hundreds of edited ones are worth making."""
    return bool(chosen.scored) and is_above_chance(_unedited(asker, chosen.mode, chosen.scored))


def is_above_chance(effects: Effects) -> bool:
    """Whether the unedited log-probability is clearly above log(chance)."""
    return is_clearly_positive(effects.margin)


def unedited_request(asker: Asker, one: ScoredTrace) -> ReadRequest:
    """The outcomes of `edit_layers` with no edit, from a replay that other analyses can share."""

    def keep(reading: Reading) -> Arrays:
        no_divergence = [(0, 0), (0, 0), (0, 1)]
        return {"outcomes": _by_target(one, one.tokens, np.pad(reading.values.numpy(), no_divergence))}

    reader = Reader("logits", token_outcome, positions=predicting(one.tokens))
    return ReadRequest(one.trace, asker.key("unedited", one.key), [reader], keep)


def _unedited(asker: Asker, label: str, scored: list[ScoredTrace]) -> Effects:
    saved = read(asker, f"Replaying {label}", [unedited_request(asker, one) for one in scored])
    return Effects.from_rows(_rows(scored, [], saved), chance(asker.problems))


def edit_layers(
    asker: Asker, label: str, scored: list[ScoredTrace], others: list[Trace], cases: list[Variant]
) -> pd.DataFrame:
    """A row for each trace and variant, the unedited one first. Means come from `others`.

    Each column is a mean over the trace's targets: `logprob` and `kl` (from the unedited distribution) in nats,
    summed over a target's tokens, its `probability`, and whether all those tokens are the likeliest. `copy_logprob` is
    the final answer's, `copied_probability` the mean over the numbers that were copied, and `token_kl` the mean
    divergence at every token that was passed.
    """
    model = asker.model
    needs_means = any(case.edit == "mean" for case in cases)
    sites = [site for site in SITES["block"] if model.layers_with(site)]
    means = cache(lambda: mean_activations(model, others, sites) if needs_means else {})

    def work(unit: list[ScoredTrace]) -> list[Arrays]:
        tokens = {one.trace.id: one.passed for one in unit}
        unedited: dict[tuple[int, int], Tensor] = {}

        def reduce(logits: Logits, at: Where) -> Float[Tensor, "position 3"]:
            logprobs = logits.log_softmax(-1)
            # The unedited pass comes first, so it is the one that is remembered.
            before = unedited.setdefault((at.row, int(at.positions[0])), logprobs)
            divergence = (before.exp() * (before - logprobs)).nansum(-1, keepdim=True)
            return torch.cat([token_outcome(logits, at), divergence], dim=1)

        reader = Reader("logits", reduce, positions=lambda trace: predicting(tokens[trace.id]))
        edits = [edits_of(case, means()) for case in cases]
        by_trace = sweep_positions(model, [one.trace for one in unit], edits, reader)
        return [{"outcomes": _by_target(one, one.passed, values)} for one, values in zip(unit, by_trace, strict=True)]

    context = digest(cases, [identity(trace) for trace in others] if needs_means else None)
    mean_length = int(np.mean([one.tokens[-1] + 1 - one.trace.start for one in scored]))
    aim = int(np.clip(8 * model.unit // mean_length, 1, _FULL_UNIT))
    # A last unit of a few traces would read all the weights again for each edit. So the units are made even.
    size = math.ceil(len(scored) / max(1, round(len(scored) / aim)))
    saved = asker.each(f"Editing layers in {label}", scored, lambda one: (one.key, context), work, size)
    return _rows(scored, cases, saved)


def _by_target(
    one: ScoredTrace, positions: list[int], values: Float[np.ndarray, "variant position 3"]
) -> Float[np.ndarray, "outcome variant"]:
    place_of = {position: place for place, position in enumerate(positions)}

    def whole(target: range) -> Float[np.ndarray, "4 variant"]:
        logprob, is_likeliest, divergence = values[:, [place_of[position] for position in target]].T
        return np.stack([logprob.sum(0), np.exp(logprob.sum(0)), is_likeliest.min(0), divergence.sum(0)])

    on_targets = np.mean([whole(target) for target in one.targets], axis=0)
    absent = np.full(len(values), np.nan)
    copy_logprob = whole(one.copy)[0] if one.copy else absent
    # An unedited replay reads only the targets.
    copied = [whole(tokens)[1] for tokens in one.copied if place_of.keys() >= set(tokens)]
    copied_probability = np.mean(copied, axis=0) if copied else absent
    token_kl = values[..., 2].mean(1)
    return np.vstack([on_targets, copy_logprob, copied_probability, token_kl])


def _rows(scored: list[ScoredTrace], cases: Sequence[Variant], saved: list[Arrays]) -> pd.DataFrame:
    by_outcome = np.stack([kept["outcomes"] for kept in saved], axis=1)
    axes = [about([one.trace for one in scored]), pd.DataFrame([UNEDITED, *cases])]
    return tidy(axes, **dict(zip(_OUTCOMES, by_outcome, strict=True)))
