"""The public way to ask a model some problems."""

from functools import partial

from probes.engine.model.model import Model
from probes.records import ProbesError, Trace, checked

from .asker import Asker, Items
from .asking import Asking
from .stopping import Stop, prepare, write_until_stopped


@checked
def ask(
    model: Model,
    problems: Items,
    mode: str = "think",
    *,
    asking: Asking | None = None,
    edits: Items = (),
    worked: bool = False,
    stop: Stop | None = None,
) -> list[Trace]:
    """Ask each problem in one mode, with `edits` in force, and grade the answers.

    `stop` closes the thought early and has the model answer. It is a rule such as "agree 3 every 64", or a function
    that is shown the trace so far after each token. With `worked`, the model writes nothing: each trace holds the
    worked solution, if the mode has steps, and the gold answer.
    """
    if all(isinstance(item, Trace) for item in problems):
        problems = list({trace.problem.id: trace.problem for trace in problems}.values())
    watch = None
    if stop is not None:
        model, watch = prepare(model, stop)
    asker = Asker(model, problems, asking)
    if watch and (worked or not asker.mode(mode).unaided):
        raise ProbesError("stop needs a thought that the model writes by itself. Use native, think or free.")
    asker.modes([mode], (), announce=not worked)
    if not worked:
        return asker.ask(mode, edits=edits, how=partial(write_until_stopped, watch, []) if watch else None)
    has_steps = asker.mode(mode).steps == "worked"
    if edits or not all(problem.answer and (problem.solution or not has_steps) for problem in asker.problems):
        raise ProbesError("worked=True needs each problem's answer and solution, and takes no edits. Leave it unset.")
    return [asker.reference(mode, problem) for problem in asker.problems]
