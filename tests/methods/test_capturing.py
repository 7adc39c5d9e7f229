import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from probes import Edit, ProbesError, Reader, capture, fit_probe, load_capture, read_traces, replay
from probes.engine.hooks.hooks import Hooks
from probes.methods import capturing

ROWS = [
    {
        "question": f"What is {number}?",
        "answer": "4",
        "output": f"So.\n{number} + 2 = {number + 2}\nAnswer: {number + 2}",
    }
    for number in (2, 30, 400)
]


@pytest.mark.parametrize(("dtype", "within"), [("float32", 1e-4), ("float16", 1e-2)])
def test_a_capture_equals_a_replay_and_labels_its_rows(dtype, within, tmp_path):
    model = replace(tiny.model("llama"), chunk=16)
    reader = Reader("z", layers=[0, 2])
    found = capture(model, read_traces(ROWS), reader, tmp_path / "捕 获", dtype=dtype)
    (readings,) = replay(model, read_traces(ROWS), [reader])
    expected = torch.cat([reading.values for reading in readings], dim=1).transpose(0, 1)
    assert isinstance(found.activations, np.memmap)
    assert (found.activations.dtype, found.layers, found.site) == (dtype, [0, 2], "z")
    np.testing.assert_allclose(found.activations, expected, atol=within)

    first = found.rows[found.rows["trace"] == readings[0].trace.id]
    assert first["position"].tolist() == readings[0].positions
    texts = first.groupby(["step", "part", "role"])["token"].sum()
    assert texts.to_dict() == {(n, s.part, s.role): s.text for n, s in enumerate(readings[0].trace.steps())}
    assert found.rows.groupby("trace", sort=False)["verdict"].first().tolist() == ["right", "wrong", "wrong"]
    assert fit_probe(found, found.rows["part"] == "prompt", found.rows["problem"])["layer"].tolist() == [0, 2]


def test_it_goes_on_after_an_interruption_and_loads_with_no_torch(tmp_path, monkeypatch):
    monkeypatch.setattr(capturing, "_MOST_TOKENS_A_UNIT", 1)
    model = tiny.model("llama")
    rows_seen = []
    stops = [2]

    def norm(activation, at):
        if len(activation) > 1:
            rows_seen.append(at.row)
            if at.row in stops:
                raise KeyboardInterrupt
        return activation.norm(dim=-1)

    reader = Reader("resid_post", norm, layers=1)
    with pytest.raises(KeyboardInterrupt):
        capture(model, read_traces(ROWS), reader, tmp_path)
    with pytest.raises(ProbesError, match="has 2 of its 3 traces"):
        load_capture(tmp_path)
    stops.clear()
    found = capture(model, read_traces(ROWS), reader, tmp_path)
    assert rows_seen == [0, 1, 2, 2]
    (readings,) = replay(model, read_traces(ROWS), [reader])
    np.testing.assert_allclose(found.activations[:, 0], np.concatenate([r.values[0] for r in readings]), rtol=1e-5)

    code = "import sys, probes; print(len(probes.load_capture(sys.argv[1]).rows), 'torch' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [str(len(found.activations)), "False"]


def test_no_activation_is_held_after_its_pass(tmp_path, monkeypatch):
    held = []
    reading = Hooks.reading
    monkeypatch.setattr(Hooks, "reading", lambda *given: held.append(reading(*given)) or held[-1])
    model = tiny.model("llama")
    traces = [replace(trace, output_ids=trace.output_ids * 40) for trace in tiny.traces(8)]
    tracemalloc.start()
    found = capture(model, traces, Reader("lens"), tmp_path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(one.values.nbytes for one in held) < found.activations.nbytes / 100
    assert peak < found.activations.nbytes / 2


def test_another_capture_or_other_files_are_never_written_over(tmp_path):
    model = tiny.model("llama")
    traces = read_traces(ROWS)
    reader = Reader("resid_post", lambda x, _: x[:, :4], layers=1)
    before = np.array(capture(model, traces, reader, tmp_path / "a").activations)
    for other, said in [
        ((model, traces[::-1], reader), "contents"),
        ((tiny.model("llama", 1), traces, reader), "fingerprint"),
        ((model, traces, Reader("resid_post", lambda x, _: x[:, 4:8], layers=1)), "reader's function"),
    ]:
        with pytest.raises(ProbesError, match=f"another capture: its {said}"):
            capture(*other, tmp_path / "a")
    assert (load_capture(tmp_path / "a").activations == before).all()
    with pytest.raises(ProbesError, match="holds other files"):
        capture(model, traces, reader, tmp_path)
    with pytest.raises(ProbesError, match="float16 can't hold"):
        capture(model.edited([Edit.scale("resid_post", 1e6)]), traces, reader, tmp_path / "b", dtype="float16")
