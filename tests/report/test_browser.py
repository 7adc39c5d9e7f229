"""The report in a real browser."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import planted
import pytest
import tiny
from playwright.sync_api import expect, sync_playwright

import probes
from probes.report import viewer
from probes.report.page import write_report
from probes.runs.folder import RunFolder

AWKWARD = "<think>\n三只 🐔 </script><script>window.spilled = 1</script> $x_$ <!--\n2 + 2 = 5\n</think>\nAnswer: 4"
SUMS = [f"Then {10 + i} + 1 = {11 + i + 70 * (i == 30)}.\n" for i in range(40)]
LONG = "".join(["<think>\n", *SUMS[:20], "Let me check that.\n", *SUMS[20:], "</think>\nAnswer: 50"])
SOUND = "<think>\n1 + 1 = 2\nA needle.\n</think>\nAnswer: 2"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The first trace is long and has attention. Random weights give no answer, so its forced ones are put in."""
    outputs = [LONG, AWKWARD, SOUND, *(f"<think>\nSo {i} + 1 = {i + 1}.\n</think>\nAnswer: {i % 3}" for i in range(9))]
    rows = [{"prompt": f"<b>问</b> {i}?", "output": text, "answer": 2} for i, text in enumerate(outputs)]
    model = tiny.model("llama")
    traces = [replace(trace, id=f"q{i}") for i, trace in enumerate(probes.read_traces(rows))]
    entropy = probes.analyze_entropy(model, traces, controls=False, settle=False)
    ends = entropy.tables["steps"].query("id == 'q0'")["end"].to_numpy()
    forced = {"tokens": ends[[3, 24, 35]], "answer": ["7", "50", "50"], "probability": [0.25, 0.5, 0.75]}
    entropy.readings.tables["settling_answers"] = pd.DataFrame({"mode": "imported", "id": "q0", **forced})
    settled = {"mode": "imported", "id": "q0", "settled_tokens": ends[24], "tokens": ends[-1], "verdict": "wrong"}
    entropy.tables["thoughts"] = pd.DataFrame([settled])
    heads = probes.analyze_heads(model, traces[:1], controls=False, causal_n=4)
    heads.traces = entropy.traces

    folder = tmp_path_factory.mktemp("report")
    with RunFolder(folder, entropy.origin["config"] | heads.origin["config"], "probes '<u>'").opened() as opened:
        opened.add(entropy)
        opened.add(heads)
    run = probes.load_run(folder)
    write_report(run)
    return run


@pytest.fixture
def visit(browser):
    """Opens a report. It must raise no error, and load nothing but itself."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page = context.new_page()
    page.set_default_timeout(15_000)
    problems, requests = [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def opened(folder, address=""):
        page.goto((folder / "report.html").as_uri() + address)
        return drawn(page)

    yield opened
    assert (problems, page.evaluate("window.spilled")) == ([], None)
    assert all(
        url.partition("#")[0].endswith("report.html") for url in requests if not url.startswith(("data", "blob"))
    )
    context.close()


def drawn(page):
    page.wait_for_function("document.getElementById('viewer').dataset.address === location.hash")
    return page


def text_of(page, side="a"):
    return "".join(drawn(page).locator(f"#trace-{side} .step pre").all_text_contents())


def listed(page):
    return drawn(page).locator("#list td:first-child").all_text_contents()


def test_any_trace_s_prompt_and_output_can_be_read_and_copied(run, visit):
    page = visit(run.folder, "#traces?a=imported/q1")
    assert text_of(page) == AWKWARD
    expect(page.locator("#trace-a h3")).to_be_in_viewport()
    for button, text in (("Copy the prompt", "<b>问</b> 1?"), ("Copy the output", AWKWARD)):
        page.click(f"text={button}")
        assert page.evaluate("navigator.clipboard.readText()") == text
    assert page.locator("#trace-a .step", has_text="✗").locator("pre").text_content().startswith("2 + 2 = 5")

    page.click("#list >> text=q2")
    assert (text_of(page), page.locator("#trace-a .step", has_text="✗").count()) == (SOUND, 0)
    assert page.locator("#trace-a .forced").count() == 0
    assert [mark in page.inner_text("#marks") for mark in ("shaded", "✗", "●")] == [True, False, False]
    assert page.text_content("#trace-a .attention").endswith("not kept for this trace. These have it: q0 ")


def test_the_address_holds_the_state_and_back_undoes_each_step(run, visit):
    page = visit(run.folder)
    everything = listed(page)
    page.select_option("[name=verdict]", "right")
    assert listed(page) == [trace.id for trace in run.traces if trace.correct]
    page.locator("[name=search]").press_sequentially("NEEDLE")
    assert (listed(page), "".join(page.locator(".found").all_text_contents())) == (["q2"], "needle")
    page.go_back()
    assert (len(listed(page)), page.input_value("[name=search]")) == (4, "")
    page.click("nav >> text=methods")
    page.go_back()
    assert (len(listed(page)), page.input_value("[name=verdict]")) == (4, "right")
    page.go_back()
    assert (listed(page), page.input_value("[name=verdict]")) == (everything, "")

    page.select_option("[name=sort]", "highest entropy")
    tokens = run.tables["tokens"].query("part == 'thought'")
    by_entropy = tokens[tokens["class"] != "layout"].groupby("id")["entropy"].mean().sort_values(ascending=False)
    assert listed(page) == by_entropy.index[:8].tolist()
    page.select_option("[name=sort]", "longest")
    assert listed(page)[:2] == ["q0", "q1"]
    page.locator("#list >> text=put beside").first.click()
    assert (text_of(page, "a"), text_of(page, "b")) == (LONG, AWKWARD)
    page.locator("#trace-b .step span", has_text="三").click()
    page.reload()
    assert drawn(page).text_content("#trace-b .inspector").startswith('Token 4, "三"')


def test_the_timeline_moves_the_text_and_the_keyboard_reaches_every_token(run, visit):
    page = visit(run.folder, "#traces?a=imported/q0")
    assert page.locator(".lane.forced > *").all_text_contents() == ["○", "●", "●"]
    assert page.locator(".step .forced").nth(3).text_content() == "→ 7 (0.25)"
    lanes = page.locator(".lanes").bounding_box()
    page.mouse.click(lanes["x"] + 0.9 * lanes["width"], lanes["y"] + 5)
    expect(drawn(page).locator("#trace-a .query")).to_be_in_viewport()
    assert page.evaluate("document.querySelector('#trace-a .query').position") == pytest.approx(
        0.9 * len(run.traces[0].output_ids), abs=2
    )
    page.click("button >> text=First wrong step")
    assert drawn(page).locator(".step:has(.query) pre").text_content() == SUMS[30]
    page.click("button >> text=Where the answer settled")
    expect(drawn(page).locator(".settles")).to_be_in_viewport()

    page.locator(".head").select_option(index=2)
    layer, head = map(int, drawn(page).input_value(".head")[1:].split("H"))
    page.focus(".steps")
    for key in ("Home", "ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
        drawn(page)
    position = page.evaluate("document.querySelector('#trace-a .query').position")
    assert (f"aToken={position}" in page.url, position) == (True, run.tables["steps"]["end"][0] + 2)
    about, likeliest, attends = page.text_content(".inspector").split("\n")
    assert about.endswith(f"{run.tables['tokens']['entropy'][position]:.2f} nats")
    assert likeliest.count(" 0.") == 5

    model, trace = tiny.model("llama"), run.traces[0]
    pattern = model.hf(trace.tokens, output_attentions=True).attentions[layer][0, head]
    weights, keys = pattern[len(trace.prompt_ids) + position, trace.start :].topk(2)
    pieces = model.vocabulary.pieces(trace.ids)[trace.start :]
    heaviest = [f"{json.dumps(pieces[key], ensure_ascii=False)} {w:.2f}" for key, w in zip(keys, weights, strict=True)]
    assert f"attends to: {', '.join(heaviest)}" in attends


def test_every_link_leads_somewhere_and_an_answer_s_evidence_unfolds(run, visit):
    page = visit(run.folder)
    addresses = page.eval_on_selector_all("a", "links => links.map(link => link.getAttribute('href'))")
    ids = page.eval_on_selector_all("[id]", "all => all.map(one => one.id)")
    assert len(ids) == len(set(ids))
    assert {address[1:] for address in addresses if not address.startswith("#traces?")} <= set(ids)

    assert not page.locator("#entropy .findings").is_visible()
    page.locator("#summary >> text=table rows").first.click()
    expect(drawn(page).locator(":target")).to_be_in_viewport()
    assert "mean entropy" in page.text_content(":target")
    page.click("text=Open it among the traces")
    expect(drawn(page).locator("#trace-a .query")).to_be_in_viewport()
    page.locator("#summary a.term").first.click()
    assert "−p log p" in page.text_content(":target")


def test_it_fits_a_phone_follows_the_theme_and_prints_what_is_folded(run, visit):
    page = visit(run.folder, "#traces?a=imported/q0&b=imported/q1")
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("#entropy .findings").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert not page.locator("#entropy .findings").is_visible()

    def colours():
        return page.evaluate(
            "[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.images[0]).filter]"
        )

    assert colours() == ["rgb(255, 255, 255)", "none"]
    page.emulate_media(color_scheme="dark")
    assert colours() == ["rgb(20, 20, 20)", "invert(0.922) hue-rotate(180deg)"]


@pytest.mark.usefixtures("undrawn")
def test_an_edited_trace_stands_beside_the_unedited_one(planted_folder, tmp_path, visit):
    problems = planted.Lookup().problems(None, 4, 0)
    conditions = {"skipped": [probes.Edit.skip(planted.LAYER)]}
    model = probes.load_model(planted_folder)
    result = probes.analyze_depth(model, problems, modes=["direct"], conditions=conditions, controls=False)
    page = visit(result.save(tmp_path / "run"), "#traces?condition=unedited")
    page.click("text=Beside skipped")
    assert text_of(page, "a") == result.conditions["unedited"].traces[0].text
    assert text_of(page, "b") == result.conditions["skipped"].traces[0].text != text_of(page, "a")
    assert "..." not in page.text_content("#methods")


def test_where_room_is_short_every_text_stays_and_the_least_sure_tokens_keep_their_alternatives(run, monkeypatch):
    whole = viewer.viewer_data(run)
    entropy = run.tables["tokens"]["entropy"]
    monkeypatch.setattr(viewer, "ROOM", len(whole["texts"]) + 5 * len(entropy))
    short = viewer.viewer_data(run)
    assert (short["texts"], whole["index"]["alternativesFrom"]) == (whole["texts"], 0)
    assert 0.02 < np.mean(entropy >= short["index"]["alternativesFrom"]) < 0.1
    assert len("".join(short["details"])) < 0.8 * len("".join(whole["details"]))
