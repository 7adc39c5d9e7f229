"""Edit each layer in each mode, and then follow up the layers that cost most."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import chain, product
from typing import Any

import pandas as pd

from probes import Edit
from probes.analysis.common import FEWEST, chance, identity, in_turn, is_held_out, require_gold, rightness, spread
from probes.analysis.hops.measure_probes import AT_THE_ANSWER, ProbeSite, probe_hops
from probes.analysis.planning import reasoning_mode
from probes.analysis.replays import ReadRequest
from probes.analysis.tidy import about, stacked
from probes.analysis.words import span
from probes.methods.ablation import mean_activations
from probes.modes.asker import Asker
from probes.records import Readings, Trace, digest

from . import LayersOptions
from .effects import Costliest, Variant, costliest_window
from .measure_effects import SITES, Selection, edits_of, measure_mode, select, unedited_request, variants
from .measure_halves import halves
from .measure_needed import broken_value, confirm, split_traces
from .measure_removal import measure_removal
from .measure_residuals import patch_last_result, read_lens, read_signals
from .measure_rounding import measure_rounding
from .plan import MODES, settled

AMPLIFY = 1.5
"""What `scale` multiplies the window's attention and MLP outputs by."""
_MOST_HOPS = 8


def _select(asker: Asker, modes: Sequence[str] | None, options: LayersOptions) -> list[Selection]:
    chosen = asker.modes(modes, MODES)
    require_gold(asker.problems, "Layer effects need")
    traces = {mode: asker.ask(mode) for mode in chosen}
    # Which problems are measured depends on the accuracy over them all.
    asker.store.pool()
    return [select(asker, mode, asked, options) for mode, asked in traces.items()]


def _answering(asker: Asker, selections: list[Selection]) -> Selection:
    """The answer is about a mode that writes steps, if one can be measured."""
    return min(selections, key=lambda chosen: (not chosen.solved, asker.mode(chosen.mode).one_pass))


def requests(asker: Asker, modes: Sequence[str] | None, options: LayersOptions) -> list[ReadRequest]:
    """The unedited passes, which a study serves in one replay with the readers of other analyses."""
    options = settled(options, asker)
    selections = _select(asker, modes, options)
    scored = split_traces(asker, _answering(asker, selections), options).confirming
    for chosen in selections if options.sweeps else ():
        scored += chosen.scored
    return [unedited_request(asker, one) for one in scored]


def measure(asker: Asker, modes: Sequence[str] | None, options: LayersOptions) -> Readings:
    """The answer rests on the tables `screen` and `confirmed`. `edits` has every layer's effect in every mode, or only
    the leaders' where nothing else is asked for. The other tables come with `controls`."""
    model = asker.model
    options = settled(options, asker)
    selections = _select(asker, modes, options)
    answering = _answering(asker, selections)
    confirmation = confirm(asker, answering, options)
    width = options.width(model.n_layers)
    cases = variants(model, width, bool(options.controls))

    measured = {answering.mode: (confirmation.setup, confirmation.edits)}
    if options.sweeps:
        measured = {chosen.mode: measure_mode(asker, chosen, cases, options) for chosen in selections}
    tables = {"screen": confirmation.screen, "confirmed": confirmation.edits}
    tables["edits"] = stacked(rows for _, rows in measured.values())
    facts = {
        "modes": {mode: asdict(setup) for mode, (setup, _) in measured.items()},
        "confirmation": {
            "mode": answering.mode,
            "setup": asdict(confirmation.setup),
            "unused": len(answering.solved) - confirmation.setup.traces,
        },
        "broken_value": broken_value(asker, answering.solved, confirmation.edits),
        "n_layers": model.n_layers,
        "width": width,
        "chance": chance(asker.problems),
        "given": bool(asker.given),
        "options": {name: value for name, value in asdict(options).items() if name not in ("text", "export")},
    }
    readings = Readings(tables, facts, list(asker.made.values()))
    if options.controls:
        readings.tables |= _follow_up(readings, asker, selections, options.causal_n)
    if options.smaller:
        tables, readings.facts["smaller"] = _smaller(asker, selections, options)
        readings.tables |= tables
    return readings


def _smaller(
    asker: Asker, selections: list[Selection], options: LayersOptions
) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """The tables and facts of removal and of rounding, in the mode that reasons."""
    traces = {chosen.mode: chosen.traces for chosen in selections}
    main = reasoning_mode(asker, list(traces))
    both = halves(asker, traces[main])
    if not both:
        return {}, {}
    removal = measure_removal(asker, traces, main, *both, options)
    rounding = measure_rounding(*both, removal.removable, options.bits)
    return removal.tables | rounding.tables, removal.facts | rounding.facts


def _follow_up(readings: Readings, asker: Asker, selections: list[Selection], most: int) -> dict[str, pd.DataFrame]:
    thinking = next((chosen.traces for chosen in selections if not asker.mode(chosen.mode).one_pass), [])
    tables = defaultdict(list)
    for chosen in selections:
        window = costliest_window(readings, chosen.mode)
        if not window:
            continue
        if not asker.given:
            tables["regenerated"].append(_regenerate(asker, chosen, window, thinking, most))
        lens, influence = read_lens(asker, chosen)
        tables["lens"].append(lens)
        tables["influence"].append(influence)
        tables["patched"].append(patch_last_result(asker, chosen, most))

    # Probes are fitted in the first mode of each kind.
    modes = [chosen.mode for chosen in selections if chosen.mode != "imported"]
    by_kind = {asker.mode(mode).one_pass: mode for mode in reversed(modes)}
    tables["probes"] = [probe_layers(asker, mode) for mode in by_kind.values()]
    finished = [trace for trace in thinking if not trace.cut_off]
    tables["signals"] = [read_signals(asker, spread(finished, 2 * most))]
    return {name: stacked(of_modes) for name, of_modes in tables.items()}


def probe_layers(asker: Asker, mode: str) -> pd.DataFrame:
    """Linear probes after every block, for each hop's value at positions where it is not yet written."""
    problems = in_turn([problem for problem in asker.problems if problem.steps])
    deepest = max((len(problem.chain()) for problem in problems), default=0)
    places = {"step": "before result {}"}
    if asker.mode(mode).one_pass:
        places = {"answer": "answering", "statement": "end of statement {}"}
    hops = range(1, min(deepest, _MOST_HOPS) + 1)
    sites = [ProbeSite(hop, place, places[place].format(hop)) for place, hop in product(places, hops)]
    layers = list(range(asker.model.n_layers))
    probed = probe_hops(asker, mode, problems, sites, "resid_post", layers, baselines=True)
    if probed.empty:
        return probed

    # The positive control is a value that the model is about to write: a worked step's result, or else the answer.
    if all(problem.solution for problem in problems):
        control = probe_hops(asker, "think", problems, [ProbeSite(1, "step", "before result 1")], "resid_post", layers)
    else:
        control = probe_hops(asker, mode, problems, [AT_THE_ANSWER], "resid_post", layers)
    return probed.assign(control=control.groupby("layer")["right"].mean().max() if len(control) else 0.0)


def _regenerate(asker: Asker, chosen: Selection, window: Costliest, thinking: list[Trace], most: int) -> pd.DataFrame:
    """Answer held-out problems anew with a window skipped, amplified, or in one pass steered toward thinking. A row
    for each edit, window and new trace: whether it is `right`, and whether its problem's trace was `before`.

    Skipping is tried where the model beats chance, and the rest at every depth, where accuracy has room to rise.
    """
    width = window.width
    firsts = {"costliest": window.first}
    if window.other is not None:
        firsts["other"] = window.other
    edits = ["skip"]
    blocks = chain(*(asker.model.blocks[first : first + width] for first in firsts.values()))
    if all(block.has(site) for block, site in product(blocks, SITES["block"])):
        edits.append("scale")
    steer = steering(asker, thinking, chosen.traces, most) if asker.mode(chosen.mode).one_pass else None
    if steer:
        edits.append("steer")

    tables = []
    for edit, (name, first) in product(edits, firsts.items()):
        among = chosen.able if edit == "skip" else chosen.traces
        before = spread([trace for trace in among if is_held_out(trace.problem)], 2 * most)
        if len(before) < FEWEST:
            continue
        variant = Variant(first, edit=edit, width=width)
        made = steer(first, width) if steer and edit == "steer" else edits_of(variant, {}, AMPLIFY)
        label = f" with {span(first, width)} edited ({edit})"
        after = asker.ask(chosen.mode, [trace.problem for trace in before], edits=made, label=label)
        rows = about(after).assign(edit=edit, window=name, layer=first, width=width)
        rows["factor"] = AMPLIFY if edit == "scale" else float("nan")
        rows["problem"] = [trace.problem.id for trace in after]
        was_right = {trace.problem.id: float(bool(trace.correct)) for trace in before}
        tables.append(rows.assign(right=rightness(after), before=rows["problem"].map(was_right)))
    return stacked(tables)


def steering(asker: Asker, slow: list[Trace], quick: list[Trace], most: int) -> Callable[[int, int], list[Edit]] | None:
    """A function of a window's first layer and width. At each of its layers, the edits add (the mean residual when
    thinking − that in one pass) / width. The means come from the half that is not held out."""

    def to_average(traces: list[Trace]) -> list[Trace]:
        return spread([trace for trace in traces if trace.output_ids and not is_held_out(trace.problem)], most)

    slow = to_average(slow)
    quick = to_average(quick)
    if not slow or not quick:
        return None
    when_thinking = mean_activations(asker.model, slow, ["resid_post"], "predicting")
    in_one_pass = mean_activations(asker.model, quick, ["resid_post"], "predicting")
    # Saved traces are told apart by their edits' names, and a run that grows takes its means from other traces.
    name = f"steer by {digest([identity(trace) for trace in slow + quick], asker.stamp)}"

    def push(layer: int, width: int) -> Edit:
        step = (when_thinking["resid_post", layer] - in_one_pass["resid_post", layer]) / width
        return Edit("resid_post", lambda x, _: x + step.to(x), layers=layer, positions="predicting", name=name)

    return lambda first, width: [push(layer, width) for layer in range(first, first + width)]
