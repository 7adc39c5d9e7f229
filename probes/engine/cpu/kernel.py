"""Compile a kernel for this processor, and run it on torch's own threads."""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import Any

import torch
from llvmlite import binding as llvm
from torch import Tensor

from .code import INDEX, Code, Value


@dataclass(frozen=True)
class Processor:
    """What a kernel may use."""

    lanes: int
    """Floats in a vector register: 16 with AVX-512, and 8 with AVX2."""
    multiplies_bfloat16: bool = False
    """Whether it does so in pairs, at twice the rate of float32. Intel's have the instruction, and not the rate."""
    has_tiles: bool = False
    """Intel's AMX, with which torch's own bfloat16 products are the faster."""


@cache
def processor() -> Processor | None:
    """None where these kernels can't run. They need Linux on x86 with AVX2, and torch built with OpenMP."""
    features = llvm.get_host_cpu_features() if sys.platform == "linux" else {}
    if not (features.get("avx2") and features.get("fma") and _in_parallel()):
        return None
    if not (features.get("avx512f") and features.get("avx512bw")):
        return Processor(lanes=8)
    is_amd = features.get("sse4a", False)
    return Processor(16, is_amd and features.get("avx512bf16", False), features.get("amx-bf16", False))


@cache
def _in_parallel() -> Any:
    """OpenMP's call of a function on each of its threads. It is torch's OpenMP, since threads of our own would compete
    with those, which spin for a while after each of torch's operations."""
    call = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if call:
        call.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        call.restype = None
    return call


class Kernel:
    """`write(code, share, *arguments)` emits the work of one share. Each thread takes shares until none is left.

    Every argument is a whole number, and a tensor is passed as its address."""

    def __init__(self, write: Callable[..., None], target: Processor) -> None:
        code = Code("kernel")
        parameters = signature(write).parameters.values()
        count = sum(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters) - 2
        shares = code.arguments[1]
        arguments = [code.arguments[2 + index] for index in range(count)]
        with code.repeat() as go_on_if:
            share = Value(code, code.builder.atomic_rmw("add", code.arguments.pointer, INDEX(1), "monotonic"))
            go_on_if(share < shares)
            write(code, share, *arguments)
        code.builder.ret_void()
        self._engine = _compiled(code, target)  # it owns the machine code
        self._address = self._engine.get_function_address("kernel")
        self._arguments = ctypes.c_int64 * (2 + count)

    def __call__(self, shares: int, *arguments: Tensor | int) -> None:
        """Returns once every share is done."""
        numbers = [argument if isinstance(argument, int) else argument.data_ptr() for argument in arguments]
        taken = 0
        _in_parallel()(self._address, self._arguments(taken, shares, *numbers), torch.get_num_threads(), 0)


def _compiled(code: Code, target: Processor) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ["+avx2", "+fma"]
    if target.lanes == 16:
        features += ["+avx512f", "+avx512bw"]
    if target.multiplies_bfloat16:
        features += ["+avx512bf16"]
    machine = llvm.Target.from_default_triple().create_target_machine(features=",".join(features), jit=True)
    module = llvm.parse_assembly(str(code.module))
    module.verify()
    # The loops are already as they should be, so all that is wanted is to put variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine
