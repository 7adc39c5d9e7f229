"""The answer: where the model is unsure, whether that warns of an error, and when its answer has settled."""

import math
from collections.abc import Sequence

from probes.analysis.reporting import Answer, Case, Evidence
from probes.analysis.words import as_percent
from probes.records import Result, Trace
from probes.records.result import FEWEST_FOR_INTERVAL

from .conclude import Entropy
from .conclude_forced import Settling
from .conclude_profiles import LENGTH_ALONE, WRONG_ANSWER, Profile
from .conclude_warning import FEWEST_OF_EACH, USEFUL, ErrorWarning

QUESTION = "Where is the model unsure, does that warn of an error, and when is its answer settled?"

_MOST_GROWTH = 8
_CONTEXT_TOKENS = 60
_CLASSES = {"word": "words", "digit": "digits", "operator": "operators"}


def answer(found: Entropy) -> Answer:
    """It is answered once the warning has a verdict, and settling has been seen where it was asked for."""
    if found.bounds:
        said = (
            f"By the logged probabilities, entropy is {found.bounds.at_least.value:.2f} to "
            f"{found.bounds.at_most.value:.2f} nats a token. The rest needs a model to score the traces."
        )
        return Answer(said, "open")
    if not (found.warning and found.modes and found.mode):
        return Answer("The model chose no token of these traces, so there is no entropy to read.", "open")

    warning = found.warning
    said = f"{_where(found.modes[found.mode].headline)}; {_warning(warning)}."
    settling = found.thought_settling
    lacks_settling = found.settles and (not settling or settling.settles.n < FEWEST_FOR_INTERVAL)
    if lacks_settling:
        said += " Too few traces reason and then answer to see where the answer settles."
    elif settling:
        said += f" {_settling(settling, 'thought' if found.part else 'working')}."
    if warning.verdict in ("warns", "no use") and not lacks_settling:
        return Answer(said, "answered")
    return Answer(said, "open", grow=_growth(warning))


def evidence(result: Result) -> Evidence:
    """The two AUROCs that the answer quotes, and the traces of most entropy."""
    rows = {"predicts": WRONG_ANSWER, "signal": ["mean entropy", LENGTH_ALONE]}
    main, *_ = result.summary.get("modes") or [None]
    return Evidence("entropy", "warnings", rows, {"mode": main, "sort": "highest entropy"})


def case(result: Result, traces: Sequence[Trace]) -> Case | None:
    """The newly computed value at which the model was least sure or, with none, any such token."""
    tokens = result.tables.get("tokens")
    if tokens is None or "entropy" not in tokens:
        return None
    main, *_ = result.summary.get("modes") or [None]
    chosen = tokens[(tokens["mode"] == main) & tokens["entropy"].notna()]
    computed = chosen[chosen["result"]]
    if chosen.empty:
        return None
    unsure = (computed if len(computed) else chosen).nlargest(1, "entropy").iloc[0]
    own = tokens[(tokens["mode"] == main) & (tokens["id"] == unsure["id"])]
    before = own[own["position"].between(unsure["position"] - _CONTEXT_TOKENS, unsure["position"] - 1)]
    likeliest = zip(unsure["alternatives"], unsure["probabilities"], strict=True)
    panels = {
        "It had written": ("…" if unsure["position"] > _CONTEXT_TOKENS else "") + "".join(before["token"]),
        f"It wrote {unsure['token']!r}, from among": "\n".join(f"{share:.2f}  {text!r}" for text, share in likeliest),
    }
    what = "first computation" if len(computed) else "token"
    note = f"The {what} of the highest entropy, {unsure['entropy']:.2f} nats, in trace {unsure['id']}."
    shown = tuple(trace for trace in traces if (trace.mode, trace.id) == (main, unsure["id"]))
    return Case("Where it was least sure", note, panels, shown, int(unsure["position"]))


def _where(profile: Profile) -> str:
    levels = {name: profile.by_class[kind] for kind, name in _CLASSES.items() if kind in profile.by_class}
    if profile.results.n:
        levels.pop("digits", None)
        levels["newly computed values"] = profile.results
    if not levels:
        return "The traces hold only layout"
    first, *others = sorted(levels, key=lambda name: -levels[name].value)
    said = f"Entropy is {levels[first].value:.2f} nats at {first}"
    return said + "".join(f", {levels[name].value:.2f} at {name}" for name in others)


def _warning(found: ErrorWarning) -> str:
    traces = f"{found.wrong} wrong and {found.right} right traces"
    evidence = f"AUROC {found.auroc} on {traces}, against {found.length_auroc.value:.2f} for length alone"
    if found.verdict == "warns":
        return f"its mean warns of a wrong answer ({evidence})"
    if found.verdict == "no use":
        return f"its mean is no useful warning of a wrong answer ({evidence})"
    if found.verdict == "ungraded":
        return "whether it warns of an error needs gold answers"
    if found.verdict == "too few":
        return f"whether it warns of an error needs {FEWEST_OF_EACH} finished traces of each kind, not {traces}"
    return f"it takes more traces to tell a warning (AUROC {USEFUL}) from none: {found.auroc} on {traces}"


def _settling(found: Settling, part: str) -> str:
    if not found.share_after.n:
        return f"In none of {found.settles.n} problems has the answer settled by the end of the {part}"
    said = (
        f"The answer settles in {found.share_after.n} of {found.settles.n} problems, with "
        f"{as_percent(found.share_after)} of the {part} still to come"
    )
    stated = found.share_after_stated
    if stated.n:
        among = "" if stated.n == found.share_after.n else f" (n={stated.n})"
        said += f"; {as_percent(stated)} comes after it is first stated{among}"
    return said


def _growth(found: ErrorWarning) -> dict[str, int] | None:
    """More problems, by the factor that would make up the scarcer kind of trace."""
    if found.verdict == "ungraded":
        return None
    scarcer = max(1, min(found.right, found.wrong))
    return {"n": min(_MOST_GROWTH, max(2, math.ceil(FEWEST_OF_EACH / scarcer)))}
