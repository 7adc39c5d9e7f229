"""Where one-pass answers give out, with the controls that make the figure mean something."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from ...engine.model import Model
from ...modes.asker import Asker, Items
from ...modes.asking import Asking
from ...records import ProbesError, Result, Store, checked
from .controls import add_gain, add_shortcuts, add_wordings, add_wrong_answers
from .curve import add_curves, answer_logprobs
from .memorised import add_twin_gap
from .routing import add_routing, read_confidence


@checked
def analyze_depth(
    model: Model,
    problems: Items,
    *,
    modes: Sequence[str] | None = None,
    wordings: Annotated[int, Field(ge=1, le=5)] = 3,
    routing: bool = True,
    asking: Asking | None = None,
    store: Store | None = None,
) -> Result:
    """Accuracy by depth in each mode (`direct` and `think` unless given), and the limit of each.

    The curves are repeated under `wordings` wordings and sets of examples. `routing` tries routers between a
    one-pass mode and a thinking one.
    """
    asker, result = Asker(model, problems, asking, store), Result("depth")
    modes = asker.modes(modes, ("direct", "think"))
    if not all(problem.answer for problem in asker.problems):
        raise ProbesError("Accuracy needs a gold answer for every problem. Add an answer column.")
    traces = {mode: asker.ask(mode) for mode in modes}
    quick = [mode for mode in modes if asker.mode(mode).one_pass]
    slow = [mode for mode in modes if mode not in quick]
    logprobs = {mode: answer_logprobs(asker, traces[mode]) for mode in quick}
    reworded = {(m, i): asker.ask(m, wording=i) for m in modes for i in _other_wordings(asker, m, wordings)}
    signals = read_confidence(asker, traces[quick[0]]) if routing and quick and slow else None
    result.traces = list(asker.made.values())  # without the originals, which a later run would take for problems
    twins = [p.twin for p in asker.problems if p.twin and p.perturbed and not asker.given]
    originals = {mode: asker.ask(mode, twins) for mode in modes if twins}
    asker.store.pool()

    add_curves(result, asker, traces, logprobs)
    add_gain(result, traces, (quick or modes)[0])
    add_shortcuts(result, asker.problems, traces)
    add_wordings(result, traces, reworded)
    if asker.given and wordings > 1 and not any(reworded.values()):
        result.add("The traces came in one wording, so the spread over wordings is unknown.")
    if asker.given and any(problem.perturbed for problem in asker.problems):
        result.add("The traces don't include the unperturbed problems, so memorisation is not tested.")
    add_wrong_answers(result, {mode: traces[mode] for mode in quick})
    add_twin_gap(result, traces, originals)
    if signals:
        add_routing(result, traces[quick[0]], traces[slow[0]], signals)
    return result


def _other_wordings(asker: Asker, mode: str, wordings: int) -> list[int]:
    """A mode with one wording and no examples would only repeat itself, which would read as robustness."""
    if asker.given:
        return list(range(1, wordings))
    prompts = [asker.prompt(mode, asker.problems[0], index).trace.prompt_ids for index in range(wordings)]
    return [index for index in range(1, wordings) if prompts[index] not in prompts[:index]]
