"""Our recipe against llama.cpp's stock mix, at equal file size, by the real `llama-quantize` and `llama-perplexity`.

    python -m benchmarks.recipe RUN GSM8K_TEST.jsonl

RUN is a run of `experiment=layers` on a SmolLM2. No block is removed, and neither side has an importance matrix.
"""

import argparse
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf

import probes
from probes.analysis.common import accuracy
from probes.analysis.layers.export import tensor_types
from probes.analysis.layers.smaller import choose_formats
from probes.engine.model.model import Model
from probes.modes.asker import Asker
from probes.records import Problem, Trace
from probes.text.verdicts import graded

from . import llama_writer
from .llama import write_gguf

STOCK = "Q4_K_M"
_CONTEXT = 512
_ROWS = 32
_MOST_TOKENS = 160


def _run(program: str, *arguments: object) -> str:
    command = [str(word) for word in (llama_writer.PROGRAM.with_name(program), *arguments)]
    done = subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def bits_in_blocks(path: Path) -> float:
    """The mean size of a weight of the blocks' matrices."""
    matrices = [one for one in gguf.GGUFReader(path).tensors if one.name.startswith("blk.") and len(one.shape) == 2]
    return 8 * sum(int(one.n_bytes) for one in matrices) / sum(int(one.n_elements) for one in matrices)


def mean_kl(weights: Path, logits: Path) -> str:
    """With its standard error over tokens."""
    printed = _run("llama-perplexity", "-m", weights, "-c", _CONTEXT, "--kl-divergence-base", logits, "--kl-divergence")
    found = re.search(r"Mean\s+KLD:\s+(\S+)\s+±\s+(\S+)", printed)
    assert found, printed[-2000:]
    return f"{float(found[1]):.4f} ± {float(found[2]):.4f}"


def written_by(weights: Path, model: Model, problems: list[Problem]) -> list[Trace]:
    """Greedy traces in the mode `think`. Each ends at its first blank line, where the next problem would start."""
    asker = Asker(model, problems)
    blanks = [asker.prompt("think", problem).trace for problem in problems]
    context = max(trace.start + _ROWS * (len(trace.ids) - trace.start + _MOST_TOKENS) for trace in blanks)
    traces = []
    with llama_writer.writing_with(weights, _ROWS, context) as write:
        for first in range(0, len(blanks), _ROWS):
            some = blanks[first : first + _ROWS]
            replies = write([trace.prompt_ids for trace in some], [_MOST_TOKENS] * len(some))
            for trace, ids in zip(some, replies, strict=True):
                text, *rest = re.split(r"\n\n|<\|", "".join(model.vocabulary.pieces(ids, trace.prompt_ids)))
                traces.append(graded(replace(trace, text=text, stop="rule" if rest else "length")))
    return traces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("gsm8k")
    parser.add_argument("--problems", type=int, default=64, help="for the accuracy")
    parser.add_argument("--traces", type=int, default=24, help="for the KL")
    options = parser.parse_args()
    run = probes.conclude_run(options.run)
    readings = run.results["layers"].readings
    assert readings
    matrices = readings.rows("matrices")
    model = probes.load_model(run.info["model"]["name"], dtype="bfloat16")
    problems = probes.make_problems("gsm8k", path=options.gsm8k, n=options.problems)
    held_out = probes.ask(model, problems[: options.traces], "think")

    with TemporaryDirectory() as temporary:
        whole, text, logits, types = (Path(temporary, name) for name in ("whole.gguf", "text", "logits", "types"))
        files = {name: Path(temporary, f"{name}.gguf") for name in ("stock", "recipe")}
        write_gguf(model, whole, gguf.GGMLQuantizationType.BF16, embeddings_too=True)
        _run("llama-quantize", whole, files["stock"], STOCK)
        formats = choose_formats(matrices, bits_in_blocks(files["stock"]))
        types.write_text("".join(tensor_types(dict(zip(matrices["name"], formats, strict=True)), model)))
        _run("llama-quantize", "--tensor-type-file", types, whole, files["recipe"], STOCK)

        text.write_text("\n".join("".join(model.vocabulary.pieces(one.ids[one.start :])) for one in held_out))
        _run("llama-perplexity", "-m", whole, "-c", _CONTEXT, "-f", text, "--kl-divergence-base", logits)
        for name, path in files.items():
            size = f"{path.stat().st_size / 1e6:,.1f} MB, {bits_in_blocks(path):.3f} bits a weight"
            print(f"{name}: {size}, KL {mean_kl(path, logits)}", flush=True)
        traces = {name: written_by(path, model, problems) for name, path in files.items()}
    for name, own in traces.items():
        print(f"{name}: accuracy {accuracy(own)}")
    print(f"recipe less stock: {probes.compare(traces['recipe'], traces['stock']).accuracy:+.2f}")


if __name__ == "__main__":
    main()
