"""What a run found, in a few plain sentences, and what should change how they are read."""

import math
import shlex
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from probes.analysis.common import grouped
from probes.analysis.registry import from_report
from probes.analysis.reporting import Caution, Evidence, Takeaway
from probes.analysis.words import listed, mode_in_words
from probes.records import Result
from probes.runs.growth import can_grow_by
from probes.runs.run import Run

_MOST_ANSWERS = 5
_ENOUGH_PROBLEMS = 30
"""With fewer, an accuracy near one half is not known to within 17 points."""


class Alert(NamedTuple):
    text: str
    remedy: str
    """A command, or the settings to give where the run was not made by one."""


class Summary(NamedTuple):
    setting: str
    answers: list[Takeaway]
    warnings: list[Alert]


def answers_of(result: Result) -> list[Takeaway]:
    """An analysis that gives none is summed up by its first finding."""
    answers = list(from_report(result.name, "takeaways", _nothing)(result))
    if question := from_report(result.name, "QUESTION", ""):
        text = result.summary.get("answer", {}).get(
            "text", "This run was saved with its findings alone, and no answer."
        )
        evidence = from_report(result.name, "evidence", None) if "answer" in result.summary else None
        return [Takeaway(question, text, evidence(result) if evidence else Evidence()), *answers]
    return answers or [Takeaway(f"{result.name.capitalize()}:", finding) for finding in result.findings[:1]]


def summary_of(run: Run, finishing: bool = False) -> Summary:
    """A run that is `finishing` is not warned of as incomplete."""
    by_result = [_with_commands(run, result) for result in run.results.values()]
    # Each analysis gives its first answer before any gives a second. They are shown in their own order.
    kept = [answer for answer in chain(*zip_longest(*by_result)) if answer][:_MOST_ANSWERS]
    answers = [answer for answer in chain(*by_result) if answer in kept]

    cautions = [*_cut_offs(run), *_without_thoughts(run), *_too_few(run)]
    for result in run.results.values():
        cautions += from_report(result.name, "cautions", _nothing)(result)
    warnings = [Alert(caution.text, _remedy(run, caution.settings)) for caution in cautions]
    if not (run.complete or finishing):
        warnings.insert(0, _incomplete(run))
    return Summary(_setting(run), answers, warnings)


def _with_commands(run: Run, result: Result) -> list[Takeaway]:
    command = _remedy(run, result.summary.get("answer", {}).get("grow", {}))
    answers = answers_of(result)
    return [answer._replace(command=command) for answer in answers[:1]] + answers[1:]


def _incomplete(run: Run) -> Alert:
    if run.info.get("awaits_merge"):
        merge = shlex.join(["probes", "experiment=merge", f"runs=[{run.folder.parent}]"])
        return Alert("This run is one shard, and is incomplete until all are merged.", merge)
    words = [word for word in shlex.split(run.info["command"]) if _key(word) != "plan"]
    command = shlex.join([*words, f"out={run.folder}"]) if _is_of_a_command(run) else ""
    return Alert("This run is incomplete.", command)


def _is_of_a_command(run: Run) -> bool:
    return run.info["command"].split(" ")[0] == "probes"


def _nothing(result: Result) -> tuple[()]:
    return ()


def _setting(run: Run) -> str:
    model = run.info.get("model")
    problems = run.info.get("problems")
    said = f"{model['name']} ({model['n_layers']} layers)" if model else "Traces with no model"
    if "scaling" in run.config or run.config.get("train", {}).get("scratch"):
        said = "Small models trained from scratch" if "scaling" in run.config else "A model trained from scratch"
    if problems:
        source = "" if problems["name"] == "given" else f" of {problems['name']}"
        said += f", on {problems['count']:,} problems{source}"
    modes = dict.fromkeys(trace.mode for trace in run.traces)
    said += f", {listed([mode_in_words(mode) for mode in modes])}." if modes else "."
    return said + _quantised_writer(run)


def _quantised_writer(run: Run) -> str:
    """A sentence, with a space before it, if the traces are not quite the model's own."""
    servers = [recorded["facts"].get("server") for recorded in run.info["readings"].values()]
    for server in filter(None, [*servers, run.info.get("model", {}).get("server")]):
        found = server.get("agreement")
        if found and found["quantised"]:
            return (
                f" A quantised copy on a server wrote the traces: {found['same']:.0%} of its greedy tokens are the "
                f"model's, {found['shortfall']:.3f} nats a token short."
            )
        if server.get("quantised"):
            return " A quantised copy on a server wrote the traces. A run that replays them measures its distance."
    return ""


def _without_thoughts(run: Run) -> Iterator[Caution]:
    native = [trace for trace in run.traces if trace.mode == "native"]
    count = sum(not trace.thought_end for trace in native)
    if count:
        yield Caution(f"{count} of {len(native)} traces in native have no thought.", {})


def _cut_offs(run: Run) -> Iterator[Caution]:
    if "budget" in run.results:  # it cuts thoughts on purpose
        return
    for mode, traces in grouped(run.traces, lambda trace: trace.mode).items():
        cut_off = [trace for trace in traces if trace.cut_off]
        if not cut_off:
            continue
        text = f"{len(cut_off)} of {len(traces)} traces in {mode} were cut off. Accuracy counts them as misses."
        # A one-pass answer's cap is fixed.
        can_go_on = mode not in _one_pass_modes(run)
        longest = max(len(trace.output_ids) for trace in run.traces)  # the cap is the same for every mode
        yield Caution(text, {"asking.max_tokens": 2 * longest} if can_go_on else {})


def _one_pass_modes(run: Run) -> set[str]:
    modes = {"direct", "filler"}
    for name in ("depth", "entropy"):
        modes.update(run.info["readings"].get(name, {}).get("facts", {}).get("one_pass", ()))
    return modes


def _too_few(run: Run) -> Iterator[Caution]:
    count = run.info.get("problems", {}).get("count", _ENOUGH_PROBLEMS)
    # An answer says for itself whether it had enough.
    if count < _ENOUGH_PROBLEMS and not all("answer" in summary for summary in run.summary.values()):
        text = f"There are only {count} problems, so intervals are wide, and a real effect may well not show."
        yield Caution(text, {"n": max(2, math.ceil(_ENOUGH_PROBLEMS / count))})


def _remedy(run: Run, wanted: dict[str, Any]) -> str:
    """The run's own command with these settings changed. One that is None is left unset."""
    if not wanted or not all(_can_change(run, key, value) for key, value in wanted.items()):
        return ""
    if not _is_of_a_command(run):
        return f"Give {' and '.join(_in_python(key, value) for key, value in wanted.items() if key != 'experiment')}."

    settings = dict(wanted)
    if "n" in settings:
        settings["n"] *= _asked_n(run)
    words = shlex.split(run.info["command"])
    given = {_key(word) for word in words}
    changed = {key for key, value in settings.items() if value is not None or key in given}
    settings["plan"] = None
    settings["out"] = run.folder if can_grow_by(run, changed) else None
    kept = [word for word in words if _key(word) not in settings]
    return shlex.join([*kept, *(f"{key}={value}" for key, value in settings.items() if value is not None)])


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+")


def _asked_n(run: Run) -> int:
    return run.config.get("n") or run.info.get("plan", {}).get("n") or run.config["experiment"].get("n", 0)


def _can_change(run: Run, key: str, value: Any) -> bool:
    """Given traces can't be added to or asked again, and a file may have no more problems."""
    if run.config.get("traces") or any(trace.mode == "imported" for trace in run.traces):
        return key != "n" and not key.startswith("asking.")
    if key == "n":
        return run.info.get("problems", {}).get("count", 0) >= _asked_n(run)
    return key != "asking.examples" or run.config["asking"]["examples"] < value


def _in_python(key: str, value: Any) -> str:
    if key == "n":
        return "more problems"
    group, _, name = key.partition(".")
    return f"asking=Asking({name}={value})" if group == "asking" else f"{name}={value}"
