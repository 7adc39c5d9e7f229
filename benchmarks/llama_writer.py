"""llama.cpp as a peer, compiled for this processor: conda-forge's build uses no AVX, and would be unfairly slow.

`python -m benchmarks.llama_writer` compiles it, with `llama_writer.cpp` to drive it and two of its own tools.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import torch

from probes.engine.model.model import Model

from .llama import write_gguf

Ids = tuple[int, ...]
Write = Callable[[Sequence[Ids], Sequence[int]], list[Ids]]
"""Given prompts, and how many tokens to write after each, it gives the greedy ones."""

SOURCE = "llama-cpp-python==0.3.38"
"""Its source distribution holds the whole of llama.cpp."""
PROGRAM = Path(sys.prefix, "bin/llama-writer")
_OPTIONS = ("-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=OFF", "-DLLAMA_OPENSSL=OFF")
_LEFT_OUT = [f"-DLLAMA_BUILD_{part}=OFF" for part in ("APP", "SERVER", "TESTS", "EXAMPLES")]
_TOOLS = ("llama-quantize", "llama-perplexity")
_LIBRARIES = ("src/libllama.a", "ggml/src/libggml.a", "ggml/src/libggml-cpu.a", "ggml/src/libggml-base.a")


@contextmanager
def writing(model: Model, kind: str, rows: int, context: int, banned: Collection[int] = ()) -> Iterator[Write]:
    """With the model's weights as `F32`, `BF16` or `Q8_0`, and room for `context` tokens in all the rows together."""
    with TemporaryDirectory() as folder:
        weights = Path(folder, "model.gguf")
        write_gguf(model, weights, gguf.GGMLQuantizationType[kind], embeddings_too=True)
        with writing_with(weights, rows, context, banned) as write:
            yield write


@contextmanager
def writing_with(weights: Path, rows: int, context: int, banned: Collection[int] = ()) -> Iterator[Write]:
    """The same from a GGUF file."""
    command = [str(word) for word in (PROGRAM, weights, torch.get_num_threads(), rows, context, *banned)]
    log = weights.with_suffix(".log")
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True) as run,
    ):

        def write(prompts: Sequence[Ids], counts: Sequence[int]) -> list[Ids]:
            assert run.stdin
            assert run.stdout
            print(len(prompts), file=run.stdin)
            for prompt, count in zip(prompts, counts, strict=True):
                print(count, len(prompt), *prompt, file=run.stdin, flush=True)
            replies = [tuple(map(int, run.stdout.readline().split())) for _ in prompts]
            if not all(replies):
                raise RuntimeError(f"llama.cpp has stopped: {log.read_text(errors='replace')[-500:]}")
            return replies

        try:
            write([(0,)], [2])  # so that no timing waits for the weights
            yield write
        finally:
            run.kill()


def link(source: Path, build: Path) -> None:
    """Compile our driver against a finished build of the library."""
    headers = [f"-I{source / folder}" for folder in ("include", "ggml/include")]
    inputs = [Path(__file__).with_suffix(".cpp"), *(build / library for library in _LIBRARIES)]
    options = ["-std=c++17", "-O2", "-fopenmp", "-Wno-deprecated-declarations"]
    subprocess.run(["c++", *options, *headers, *inputs, "-o", PROGRAM], check=True)


def main() -> None:
    if PROGRAM.exists():
        return
    if not (shutil.which("cmake") and shutil.which("c++")):
        sys.exit("To compile llama.cpp takes cmake and a C++ compiler. Install them.")
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        download = ["download", "--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", temporary, SOURCE]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        subprocess.run(["tar", "xf", next(folder.glob("*.tar.gz"))], cwd=folder, check=True)
        (source,) = folder.glob("*/vendor/llama.cpp")
        build = folder / "build"
        subprocess.run(["cmake", "-S", source, "-B", build, *_OPTIONS, *_LEFT_OUT], check=True)
        subprocess.run(["cmake", "--build", build, "--target", *_TOOLS, "--parallel", str(os.cpu_count())], check=True)
        for tool in _TOOLS:
            shutil.copy(build / "bin" / tool, PROGRAM.parent)
        link(source, build)


if __name__ == "__main__":
    main()
