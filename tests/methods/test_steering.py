"""Positions of steps, directions, and adding a vector."""

from functools import cache

import httpx
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks import llama
from probes import (
    Asking,
    Edit,
    ProbesError,
    Problem,
    Reader,
    ask,
    direction,
    load_direction,
    read_traces,
    replay,
    resume,
)
from probes.engine.hooks.direction import Direction
from probes.records import Trace
from probes.text.growing import NewestStep

TEXT = "We have 3 bags.\n3 * 4 = 12\n\nLet me check: 12 / 4 = 3.\nThat is right.\n\\[\n12 + 1 = 13\n\\]\nAnswer: 13"
LINES = [
    "We have 3.",
    "3 * 4 = 12",
    "Let me verify.",
    "Wait, no.",
    "\\[\nx = 1\n\\]",
    "  - Add them",
    "So 4",
    "```\na\n```",
]


@cache
def traces():
    rows = [{"question": "How many?", "answer": "13", "output": text} for text in (TEXT, "So.\n2 + 2 = 4\n4")]
    return tiny.model("llama").adopt(read_traces(rows))


def spelled(trace, name):
    model = tiny.model("llama")
    return "".join(model.vocabulary.pieces([trace.ids[position] for position in model.positions(trace, name)]))


def test_names_of_steps():
    checked, unchecked = traces()
    assert tiny.model("llama").positions(checked, "step ends") == [step.positions[-1] for step in checked.steps()]
    assert spelled(checked, "role check") == "Let me check: 12 / 4 = 3.\nThat is right.\n"
    assert spelled(checked, "end of role compute") == "\n\n"
    assert spelled(checked, "before role conclude") == "\n"
    assert spelled(unchecked, "role check") == ""


@given(st.lists(st.tuples(st.sampled_from(LINES), st.sampled_from(["\n", "\n\n"])), min_size=1, max_size=12))
def test_a_step_s_end_and_role_are_known_once_it_is_written(lines):
    trace = Trace(Problem("", ""), text="".join(line + end for line, end in lines))
    newest = NewestStep(trace)
    live = {}
    for length in range(1, len(trace.text) + 1):
        newest.follow(trace.text[:length])
        if newest.may_end:
            live[len(newest.before)] = (length, newest.role)  # more white space moves the end on
    assert live == {step.span[0]: (step.span[1], step.role) for step in trace.steps()}


def test_an_edit_at_steps_reaches_them_while_the_model_writes():
    model = tiny.model("llama")
    trace = traces()[0]
    reached = {}
    for name in ("step ends", "end of role check", "role check"):
        seen = []
        edit = Edit(
            "resid_post", lambda x, at, seen=seen: seen.extend(at.positions.tolist()) or x, layers=0, positions=name
        )
        resume(model, [trace], len(trace.output_ids), asking=Asking(max_tokens=len(trace.output_ids) + 1), edits=[edit])
        reached[name] = seen
    ends = model.positions(trace, "step ends")[:-1]
    first_of_two_breaks = len(trace.prompt_ids) + TEXT.index("\n\n")
    assert reached["step ends"] == sorted([*ends, first_of_two_breaks])
    assert reached["end of role check"] == model.positions(trace, "end of role check")
    from_its_cue = model.positions(trace, "role check")[len("Let me chec") :]
    assert reached["role check"] == from_its_cue


def test_steering_at_step_ends_equals_adding_there_on_plain_transformers():
    model = tiny.chatterer()
    vector = torch.randn(32, generator=torch.Generator().manual_seed(0))
    edit = Edit.add("resid_post", vector, layers=1, positions="step ends")
    asking = Asking(temperature=1, max_tokens=30)
    problems = [Problem("What?", "1")]
    (begun,) = ask(model, problems, "native", asking=asking)
    kept = begun.steps()[1].tokens.stop
    (steered,) = resume(model, [begun], kept, asking=Asking(temperature=0, max_tokens=40), edits=[edit])

    ids = list(begun.ids[: len(begun.prompt_ids) + kept])

    def add(_module, _inputs, output):
        pieces = model.vocabulary.pieces(ids[len(begun.prompt_ids) :])
        for count in range(1, len(pieces) + 1):
            text = "".join(pieces[:count])
            if text.strip() and "\n" in text[len(text.rstrip()) :]:
                output[0, len(begun.prompt_ids) + count - 1] += vector

    with model.hf.model.layers[1].register_forward_hook(add):
        while len(ids) < len(steered.ids):
            ids.append(int(tiny.logits(model.hf, ids)[-1].argmax()))
    assert steered.ids == tuple(ids)
    assert steered.text != resume(model, [begun], kept, asking=Asking(temperature=0, max_tokens=40))[0].text


def test_a_direction_is_the_difference_of_means_and_is_added_layer_by_layer():
    model = tiny.model("llama")
    found = direction(model, traces(), "role check", "step ends", layers=[0, 1])
    means = []
    for name in ("role check", "step ends"):
        states = []
        for trace in traces():
            with torch.no_grad():
                hidden = model.hf(trace.tokens, output_hidden_states=True).hidden_states
            states.append(torch.cat(hidden[1:3])[:, model.positions(trace, name)])
        means.append(torch.cat(states, dim=1).mean(1))
    assert_close(found.values, means[0] - means[1], atol=1e-4, rtol=0)

    reader = Reader("resid_post", layers=1)
    ((plain,),) = replay(model, traces()[:1], [reader])
    ((added,),) = replay(model, traces()[:1], [reader], [Edit.add("resid_post", -2 * found, layers=1)])
    assert_close(added.values[0], plain.values[0] - 2 * found.values[1], atol=1e-4, rtol=0)
    assert Edit.add("resid_post", found).layers == (0, 1)
    assert Edit.add("resid_post", found).description != Edit.add("resid_post", found.random()).description
    assert_close(found.random().values.norm(dim=1), found.values.norm(dim=1))


def test_a_direction_comes_back_from_its_file(tmp_path):
    found = direction(tiny.model("llama"), traces(), "role check", "output", site="z", layers=[2])
    again = load_direction(found.save(tmp_path / "检查.safetensors"))
    assert (again.site, again.layers, again.values.tolist()) == ("z", [2], found.values.tolist())
    with pytest.raises(ProbesError, match=r"llama\.cpp can't add at z"):
        found.save(tmp_path / "z.gguf")
    with pytest.raises(ProbesError, match="holds no direction"):
        load_direction(tmp_path / "none.safetensors")


def test_llama_cpp_adds_a_control_vector_in_the_same_layer(real, tmp_path):
    if not llama.SERVER.exists():
        pytest.skip("llama-server is not installed")
    ids = list(real.vocabulary.encode("The capital of France is"))
    vector = 3 * torch.randn(real.width, generator=torch.Generator().manual_seed(0))
    path = Direction(vector[None], [20], "resid_post").save(tmp_path / "vector.gguf")
    with llama.serving(real, tmp_path, 1, 256, threads=1, control_vector=path) as url:
        asked = {"prompt": ids, "n_predict": 1, "n_probs": 5}
        reply = httpx.post(url.removesuffix("/v1") + "/completion", json=asked, timeout=60).json()
    theirs = {top["id"]: top["logprob"] for top in reply["completion_probabilities"][0]["top_logprobs"]}

    def gap(layer):
        with real.hf.model.layers[layer].register_forward_hook(lambda _module, _inputs, output: output + vector):
            logprobs = tiny.logits(real.hf, ids)[-1].log_softmax(-1)
        return max(abs(float(logprobs[token]) - logprob) for token, logprob in theirs.items())

    assert gap(20) < 0.03 < min(gap(19), gap(21))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda model: replay(model, traces(), [Reader("resid_post", positions="role correct")]), "roles are"),
        (lambda model: direction(model, traces(), "role correct", "output"), "None of these 2 traces"),
        (lambda model: direction(model, traces(), [], "output"), "`toward` names no position"),
        (lambda model: Reader("resid_post", positions="role doubt"), "role with one of"),
        (lambda model: model.edited([Edit.add("resid_post", torch.ones(31))]), r"shape \(31,\)"),
        (lambda model: model.edited([Edit.add("resid_post", torch.ones(1))]), r"shape \(1,\)"),
        (lambda model: model.edited([Edit.add("resid_post", torch.ones(3, 32))]), "give a direction"),
        (lambda model: model.edited([Edit.ablate("mlp_out", torch.ones(31))]), r"shape \(31,\)"),
        (lambda model: Edit.add("resid_post", torch.full((32,), torch.nan)), "NaN"),
        (lambda model: Edit.add("mlp_out", Direction(torch.ones(1, 32), [0], "resid_post")), "Add it at resid_post"),
        (lambda model: ask(model, traces(), edits=[Edit.scale("z", 0, positions="before role check")]), "isn't known"),
    ],
)
def test_bad_input_is_refused(call, said):
    with pytest.raises(ProbesError, match=said):
        call(tiny.model("llama"))
