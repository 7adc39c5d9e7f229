"""The CPU's kernel for a step of decoding, against attention written out in float64."""

import pytest
import tiny
import torch

from probes.engine.cpu.decoding import can_decode, decode
from probes.engine.cpu.kernel import Processor, processor
from probes.engine.generation.generate import generate
from probes.engine.generation.scripts import Request, Turn

pytestmark = pytest.mark.skipif(not processor(), reason="the kernels don't run on this processor")
COUNTS = [1, 3, 0, 1, 40]
LENGTHS = [0, 30, 200, 127, 70]


@pytest.mark.parametrize(
    ("target", "dtype"), [(processor(), torch.float32), (processor(), torch.bfloat16), (Processor(8), torch.float32)]
)
@pytest.mark.parametrize("window", [None, 5, 50])
def test_ragged_rows_attend_to_their_own_slots_and_read_no_others(target, dtype, window):
    torch.manual_seed(0)
    query = (torch.randn(sum(COUNTS), 6, 32) * torch.tensor([0.1, 1, 30] * 2)[:, None]).to(dtype)
    keys, values = torch.randn(2, 6, 2, 140, 32).to(dtype)[:, 1:, :, :128]
    spans = []
    for row, (count, length) in enumerate(zip(COUNTS, LENGTHS, strict=True)):
        keys[row, :, length + count :] = values[row, :, length + count :] = torch.nan
        spans.append([sum(COUNTS[:row]), count, length])
    assert can_decode(query, keys, values, target)
    out, lse = decode(query, keys, values, torch.tensor(spans), 0.25, window, target)

    for row, (first, count, length) in enumerate(spans):
        for token, slot in enumerate(range(length, length + count), first):
            seen = slice(max(0, slot + 1 - (window or 999)), slot + 1)
            own_keys, own_values = (x[row, :, seen].repeat_interleave(3, 0).double() for x in (keys, values))
            scores = torch.einsum("hd,hsd->hs", query[token].double(), own_keys) * 0.25
            expected = torch.einsum("hs,hsd->hd", scores.softmax(-1), own_values)
            torch.testing.assert_close(out[token], expected.float(), atol=2e-5, rtol=0)
            torch.testing.assert_close(lse[token], scores.logsumexp(-1).float())


def test_other_layouts_are_left_to_torch():
    query, keys = torch.zeros(1, 2, 32), torch.zeros(1, 2, 32, 32)
    for others in ((keys.mT, keys.mT), (keys, keys[..., :16]), (keys.half(), keys.half())):
        assert not can_decode(query, *others, processor())


@pytest.mark.parametrize("kind", ["llama", "mistral", "gpt_oss"])
def test_a_model_writes_the_same_through_it(kind, monkeypatch):
    calls = []
    monkeypatch.setattr("probes.engine.runtime.packed.decode", lambda *given: calls.append(1) or decode(*given))
    model, traces = tiny.fresh(kind, head_dim=32), tiny.traces()
    calls.clear()

    def script(_):
        yield Turn(draft=[1, 2, 3])

    written = generate(model, [Request(trace, script, 14) for trace in traces])
    assert [one.ids for one in written] == [tiny.greedy(model.hf, t.prompt_ids, 14, model.end_ids) for t in traces]
    assert calls
