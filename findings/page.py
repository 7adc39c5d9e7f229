"""Write docs/findings.md from the reference results alone, and the glossary beside it."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import pandas as pd

from probes.analysis.words import listed
from probes.records import Estimate
from probes.report.glossary import glossary
from probes.runs.run import Run

from .claims import CLAIMS, TAIL, UNTESTED, Claim
from .figures import draw_from_run, draw_robustness
from .plan import command

Tables = dict[str, pd.DataFrame]

OPENING = f"""\
# Findings

Popular claims about reasoning, each decided by one figure. A claim is **supported** if the figure's whole interval is
above its bar, and **refuted** if it is under its floor. The claims have {1 - 2 * TAIL:.1%} intervals, so that
the chance of any wrong verdict is 5%; the plots have 95% ones. A † marks a test that was chosen after its run.
The rules are in `findings/claims.py`, and `make findings` writes this page from `outputs/reference/`. `MATH500` is that
data set's folder.

The models are small: Granite 3.3 2B, SmolLM3-3B and SmolLM2. A verdict holds at this scale, and no further.
"""
_CAUSES = {
    "hops": "SmolLM2-1.7B, on sums",
    "hops-two-sums": "SmolLM3-3B, on two-step sums",
    "hops-sums": "SmolLM3-3B, on deeper sums",
    "hops-permutation": "SmolLM3-3B, on permutations",
}
_PROBED = r"At depth \d+, a probe"


def in_sentence(claim: Claim, found: Estimate) -> str:
    """The claim's own sentence, with its n, bar and floor."""
    if "{:points}" not in claim.said:
        spec = re.search(r"{:(.*?)}", claim.said)
        assert spec
        lines = (format(line, spec[1].lstrip("+")) for line in (claim.bar, claim.floor))
        return claim.said.format(found) + " (n={}; bar {}, floor {}).".format(found.n, *lines)
    value, low, high, bar, floor = (f"{100 * share:z.0f}" for share in (*found[:3], claim.bar, claim.floor))
    said = claim.said.replace("{:points}", f"{value} points [{low}, {high}]")
    return f"{said} (n={found.n}; bar {bar}, floor {floor})."


def _image(run: str, figure: str) -> str:
    return f'\n<img src="figures/{run}-{figure}.png" height="240" alt="The figure {figure} of the run {run}">\n'


def _claims(runs: dict[str, Run]) -> Iterator[str]:
    """Claims that follow each other and rest on one figure share it, and those of one run share its command."""
    measured = [(claim, claim.measure(runs[claim.run])) for claim in CLAIMS]
    decided = [(claim, found) for claim, found in measured if claim.verdict(found)]
    decided.sort(key=lambda pair: list(dict.fromkeys(claim.run for claim in CLAIMS)).index(pair[0].run))
    for run, of_run in groupby(decided, lambda pair: pair[0].run):
        yield f"\n    {command(run)}\n"
        for figure, of_figure in groupby(of_run, lambda pair: pair[0].figure):
            for claim, found in of_figure:
                mark = " †" if claim.is_after_the_fact else ""
                baseline = f" {claim.baseline(runs[run])}" if claim.baseline else ""
                yield f"- **{claim.words}: {claim.verdict(found)}.**{mark} {in_sentence(claim, found)}{baseline}"
            yield _image(run, figure)

    yield "## No verdict\n\nTwo cores can't decide these. Each command is meant to, on a GPU, and has not been run.\n"
    yield from (f"- {claim.words}: `{claim.on_a_gpu}`" for claim, found in measured if not claim.verdict(found))
    yield from (f"- {words}: `{deciding}`" for words, deciding in UNTESTED.items())


def _causes(runs: dict[str, Run]) -> Iterator[str]:
    yield "\n## Why one pass gives out\n\nThese are the answers of [hops](hops.md), with 95% intervals.\n"
    for name, heading in _CAUSES.items():
        answer = runs[name].summary["hops"]["answer"]
        probed = [finding for finding in runs[name].results["hops"].findings if re.match(_PROBED, finding)]
        said = answer["text"] if "probe" in answer["text"] else " ".join([answer["text"], *probed])
        growth = "".join(f" `{key}={value}` may decide it." for key, value in answer.get("grow", {}).items())
        yield f"- **{heading}.** {said}{growth}\n\n      {command(name)}\n"


def _heads(rows: pd.DataFrame, value: str) -> str:
    return listed([f"{row['layer']:.0f}.{row['head']:.0f} ({row[value]:.2f})" for _, row in rows.iterrows()])


def _robustness(table: pd.DataFrame) -> str:
    """The means over all but the first and last layer, and then those two."""
    deleted = table[table["change"] == "deleted"]["same"]
    swapped = table[table["change"] == "swapped"]["same"]
    return (
        f"{deleted.iloc[1:-1].mean():.0%} for a deleted middle layer, {swapped.iloc[1:-1].mean():.0%} for a swap; "
        f"{deleted.iloc[0]:.0%} without the first layer, {deleted.iloc[-1]:.0%} without the last"
    )


def _published(tables: Tables) -> Iterator[str]:
    yield "## Published results\n\n`findings/published.py` reproduces these through public names.\n"
    yield "| Result | Published | Ours |\n|---|---|---|"
    induction = tables["induction"].nlargest(6, "score")
    ours = f"{_heads(induction[:5], 'score')}; the next has {induction['score'].iloc[5]:.2f}"
    yield f"| GPT-2's induction heads, by attention | 5.1, 5.5, 6.9, 7.2 and 7.10 | {ours} |"
    movers = tables["name_movers"]
    unedited = (movers["value"] - movers["effect"]).iloc[0]
    ours = f"{unedited:.2f}, on {movers['n'][0]} sentences"
    yield f"| Its logit difference for the indirect object (Wang et al. 2022) | 3.56 | {ours} |"
    ours = _heads(movers.nsmallest(5, "effect"), "effect")
    yield f"| The heads whose direct patch lowers it most: name movers | 9.6, 9.9 and 10.0 | {ours} |"
    yield f"| And raises it most: negative ones | 10.7 and 11.10 | {_heads(movers.nlargest(2, 'effect'), 'effect')} |"
    published = "72 to 95%, more in deeper models, and least at the first and last layers"
    ours = f"GPT-2: {_robustness(tables['layers_gpt2'])}. SmolLM2-360M: {_robustness(tables['layers_deeper'])}"
    yield f"| Top tokens that outlast deleting or swapping a layer (Lad et al. 2024) | {published} | {ours} |"
    yield '\n<img src="figures/robustness.png" height="240" alt="Top tokens that stay the same, by layer">'


def text(runs: dict[str, Run], published: Tables) -> str:
    return "\n".join([OPENING, "## Claims", *_claims(runs), *_causes(runs), *_published(published)]) + "\n"


def glossary_text() -> str:
    """The terms that sentences use. A report also defines its tables' headings."""
    entries = [f"- **{term.name}.** {term.means}" for term in glossary() if term.words]
    return "\n".join(["# Glossary\n", "A report links its terms to these definitions.\n", *entries, ""])


def write_page(runs: dict[str, Run], published: Tables, docs: Path) -> None:
    """The two pages, and every figure that the README or a page shows as figures/RUN-NAME.png."""
    (docs / "findings.md").write_text(text(runs, published), encoding="utf-8")
    (docs / "glossary.md").write_text(glossary_text(), encoding="utf-8")
    (docs / "figures").mkdir(exist_ok=True)
    pages = "".join(path.read_text(encoding="utf-8") for path in [docs.parent / "README.md", *docs.glob("*.md")])
    for run, name in set(re.findall(r'src="(?:docs/)?figures/([\w-]+)-(\w+)\.png"', pages)):
        draw_from_run(runs[run], name, docs / f"figures/{run}-{name}.png")
    by_model = {"GPT-2": published["layers_gpt2"], "SmolLM2-360M": published["layers_deeper"]}
    draw_robustness(by_model, docs / "figures/robustness.png")
