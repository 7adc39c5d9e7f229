import math
import re
import shlex
from pathlib import Path

import pytest

import probes
from findings import published
from findings.__main__ import REFERENCE, keep, kept, thin
from findings.claims import CLAIMS, N_CLAIMS, REFUTED, SUPPORTED, UNTESTED, widened
from findings.page import glossary_text, text
from findings.plan import RUNS
from probes.experiments.quoting import quote
from probes.experiments.sweep import plan
from probes.records import Estimate

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0.01, 0.2, SUPPORTED), (-0.1, 0.09, REFUTED), (-0.1, 0.11, None), (math.nan, math.nan, None)],
)
def test_a_verdict_needs_the_whole_interval(low, high, expected):
    assert CLAIMS[0]._replace(bar=0, floor=0.1).verdict(Estimate(0.03, low, high, 9)) == expected


def test_intervals_are_corrected_for_every_claim():
    assert len(CLAIMS) == N_CLAIMS
    assert widened(Estimate(0, -1.96, 3.92, 10**6))[:3] == pytest.approx((0, -2.665, 5.33), abs=0.01)


def test_a_copy_without_its_bulky_tables_concludes_to_the_same(tmp_path):
    whole = probes.conclude_run(ROOT / "tests/data/run-format-2")
    keep("study", whole.folder, tmp_path / "copy")
    thin(tmp_path / "copy")
    assert "tokens" not in probes.load_run(tmp_path / "copy").tables
    again = probes.conclude_run(tmp_path / "copy")
    assert (again.summary, len(again.tables["tokens"])) == (whole.summary, len(whole.tables["tokens"]))


def test_the_published_page_is_what_the_reference_results_give(monkeypatch):
    monkeypatch.chdir(ROOT)
    runs = kept()
    assert list(runs) == list(RUNS)
    assert text(runs, published.load(REFERENCE / "published")) == Path("docs/findings.md").read_text(encoding="utf-8")
    assert glossary_text() == Path("docs/glossary.md").read_text(encoding="utf-8")
    pages = [path.read_text(encoding="utf-8") for path in [Path("README.md"), *Path("docs").glob("*.md")]]
    assert set(re.findall(r'figures/([\w-]+\.png)"', "".join(pages))) == {
        path.name for path in Path("docs/figures").iterdir()
    }

    readme = " ".join(pages[0].replace("\n> ", " ").split())
    assert runs["study"].summary["layers"]["answer"]["text"] in readme
    assert {probes.load_run(path.parent).info["format"] for path in REFERENCE.glob("*/run.json")} == {3}
    assert sum(path.stat().st_size for path in REFERENCE.rglob("*")) < 25e6


@pytest.mark.parametrize("command", [*UNTESTED.values(), *(claim.on_a_gpu for claim in CLAIMS if claim.on_a_gpu)])
def test_a_command_for_a_gpu_uses_settings_that_exist(command):
    words = shlex.split(command)[1:]
    assert plan([quote(word, "-m" in words) for word in words]).jobs


def test_gpt2_s_induction_heads_come_out_of_replay():
    top = published.induction_scores(probes.load_model(published.GPT2), sequences=4).nlargest(5, "score")
    assert set(zip(top["layer"], top["head"], strict=True)) == {(5, 1), (5, 5), (6, 9), (7, 2), (7, 10)}
    assert top["score"].min() > 0.7
