"""Just enough of a language to write vector loops in Python. Its statements don't compute: they emit LLVM's code.

So a `with code.loop(...)` is a loop of the kernel, while a Python `for` is unrolled, and a Python list of variables
is so many registers.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

INDEX = ir.IntType(64)
WORD = ir.IntType(32)
HALF_WORD = ir.IntType(16)
FLOAT = ir.FloatType()
LINE_BYTES = 64
"""In a line of the cache."""


class _BrainFloat(ir.Type):
    """LLVM has this type, and llvmlite no name for it."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT16 = _BrainFloat()


@dataclass(eq=False)
class Value:
    """A number, or a vector of them. A Python number beside it takes its type."""

    code: "Code"
    raw: Any

    @property
    def is_float(self) -> bool:
        """Whether it is a float, or a vector of floats."""
        return getattr(self.raw.type, "element", self.raw.type) == FLOAT

    def like(self, other: "Number") -> Any:
        """LLVM's form of another operand."""
        if isinstance(other, Value):
            return other.raw
        kind = self.raw.type
        return ir.Constant(kind, [other] * kind.count if isinstance(kind, ir.VectorType) else other)

    def _apply(self, operation: str, other: "Number") -> "Value":
        emit = getattr(self.code.builder, f"f{operation}" if self.is_float else operation)
        return Value(self.code, emit(self.raw, self.like(other)))

    def __add__(self, other: "Number") -> "Value":
        return self._apply("add", other)

    def __sub__(self, other: "Number") -> "Value":
        return self._apply("sub", other)

    def __mul__(self, other: "Number") -> "Value":
        return self._apply("mul", other)

    def __truediv__(self, other: "Number") -> "Value":
        return self._apply("div", other)

    def __floordiv__(self, other: "Number") -> "Value":
        return self._apply("sdiv", other)

    def __mod__(self, other: "Number") -> "Value":
        return self._apply("srem", other)

    def __and__(self, other: "Number") -> "Value":
        return self._apply("and_", other)

    def __lshift__(self, other: "Number") -> "Value":
        return self._apply("shl", other)

    def __rshift__(self, other: "Number") -> "Value":
        return self._apply("lshr", other)

    def _compare(self, relation: str, other: "Number") -> "Value":
        emit = self.code.builder.fcmp_ordered if self.is_float else self.code.builder.icmp_signed
        return Value(self.code, emit(relation, self.raw, self.like(other)))

    def __lt__(self, other: "Number") -> "Value":
        return self._compare("<", other)

    def __gt__(self, other: "Number") -> "Value":
        return self._compare(">", other)

    def equals(self, other: "Number") -> "Value":
        """The condition that the two are equal."""
        return self._compare("==", other)

    def where(self, condition: "Value", otherwise: "Number") -> "Value":
        """This where the condition holds, lane by lane."""
        return Value(self.code, self.code.builder.select(condition.raw, self.raw, self.like(otherwise)))

    def at_most(self, other: "Number") -> "Value":
        """The lesser of the two."""
        return self.where(self < other, other)

    def at_least(self, other: "Number") -> "Value":
        """The greater of the two."""
        return self.where(self > other, other)

    def narrowed(self, kind: ir.Type) -> "Value":
        """A whole number's last bits."""
        return Value(self.code, self.code.builder.trunc(self.raw, kind))

    def widened(self, element: ir.Type) -> "Value":
        """A vector of whole numbers, with zeros put before each."""
        return Value(self.code, self.code.builder.zext(self.raw, ir.VectorType(element, self.raw.type.count)))

    def bits_as(self, element: ir.Type, lanes: int = 0) -> "Value":
        """The same bits, as a vector of another type. It has as many lanes, unless told."""
        kind = ir.VectorType(element, lanes or self.raw.type.count)
        return Value(self.code, self.code.builder.bitcast(self.raw, kind))

    def shuffled(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """These lanes of the vector. Those of `other` are numbered on from its own."""
        order = self.code.words(lanes).raw
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, (other or self).raw, order))

    def repeated(self, lanes: int) -> "Value":
        """A vector with this number in every lane."""
        alone = self.code.builder.insert_element(ir.VectorType(self.raw.type, 1)(None), self.raw, WORD(0))
        return Value(self.code, alone).shuffled([0] * lanes)


Number = Value | int | float


@dataclass
class Array:
    """Numbers in memory. No index is checked: that is for whoever calls a kernel."""

    code: "Code"
    pointer: Any
    element: ir.Type

    def __add__(self, index: Value | int) -> "Array":
        """The same array from this index on."""
        return Array(self.code, self.code.builder.gep(self.pointer, [self.code.index(index).raw]), self.element)

    def _pointer_to(self, kind: ir.Type, index: Value | int) -> Any:
        return self.code.builder.bitcast((self + index).pointer, kind.as_pointer())

    def __getitem__(self, index: Value | int) -> Value:
        return Value(self.code, self.code.builder.load((self + index).pointer))

    def __setitem__(self, index: Value | int, value: Value) -> None:
        """A vector fills as many places as it has lanes."""
        self.code.builder.store(value.raw, self._pointer_to(value.raw.type, index), align=1)

    def vector(self, index: Value | int, lanes: int, again: bool = False) -> Value:
        """So many numbers, from this index on. With `again`, an earlier read is not kept in a register for this one."""
        if again:
            self.code.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
        pointer = self._pointer_to(ir.VectorType(self.element, lanes), index)
        return Value(self.code, self.code.builder.load(pointer, align=1))

    def prefetch(self, index: Value | int, level: int) -> None:
        """Have this place read into that level of the cache meanwhile. It may lie past the array's end."""
        for_reading, locality, as_data = WORD(0), WORD(4 - level), WORD(1)
        place = self._pointer_to(WORD, index)
        self.code.call("llvm.prefetch.p0", ir.VoidType(), place, for_reading, locality, as_data)


class Variable:
    """A value that a loop may change. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        self.place = first.code.scratch(first.raw.type, 1)
        self.set(first)

    def get(self) -> Value:
        """What it holds at this point of the kernel."""
        return self.place[0]

    def set(self, value: Value) -> None:
        """Give it another value."""
        self.place.code.builder.store(value.raw, self.place.pointer)


class Code:
    """The body of one function, which takes the address of a list of 64-bit arguments."""

    def __init__(self, name: str) -> None:
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [INDEX.as_pointer()]), name)
        entry = function.append_basic_block()
        body = function.append_basic_block()
        self._declarations = ir.IRBuilder(entry)
        self._declarations.position_before(self._declarations.branch(body))
        self.builder = ir.IRBuilder(body)
        self.arguments = Array(self, function.args[0], INDEX)

    def index(self, number: Value | int) -> Value:
        """A whole number, whether it is known now or only when the kernel runs."""
        return number if isinstance(number, Value) else Value(self, INDEX(number))

    def floats(self, number: float, lanes: int) -> Value:
        """A constant vector."""
        return Value(self, ir.Constant(ir.VectorType(FLOAT, lanes), [number] * lanes))

    def words(self, numbers: Sequence[int]) -> Value:
        """A constant vector of whole numbers."""
        return Value(self, ir.Constant(ir.VectorType(WORD, len(numbers)), list(numbers)))

    def array(self, address: Value, element: ir.Type) -> Array:
        """What lies at an address."""
        return Array(self, self.builder.inttoptr(address.raw, element.as_pointer()), element)

    def scratch(self, element: ir.Type, size: int) -> Array:
        """Room on the thread's own stack."""
        pointer = self._declarations.alloca(element, size)
        pointer.align = LINE_BYTES
        return Array(self, pointer, element)

    def call(self, name: str, returns: ir.Type, *operands: Any) -> Value:
        """One of LLVM's intrinsic functions."""
        kind = ir.FunctionType(returns, [operand.type for operand in operands])
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return Value(self, self.builder.call(function, operands))

    def multiply_add(self, left: Value, right: Value, total: Number) -> Value:
        """left × right + total for vectors of floats, rounded once."""
        kind = left.raw.type
        return self.call(f"llvm.fma.v{kind.count}f32", kind, left.raw, right.raw, left.like(total))

    def multiply_add_pairs(self, left: Value, right: Value, total: Value) -> Value:
        """The same where each of 16 words holds two bfloat16 numbers, and both products are added to its lane."""
        pairs = ir.VectorType(_BFLOAT16, 32)
        operands = [self.builder.bitcast(words.raw, pairs) for words in (left, right)]
        return self.call("llvm.x86.avx512bf16.dpbf16ps.512", total.raw.type, total.raw, *operands)

    def when(self, condition: Value) -> Any:
        """Use it in a `with`, as an `if`."""
        return self.builder.if_then(condition.raw)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """Use it in a `with`, as a `for` over a `range`."""
        counter = Variable(self.index(start))
        with self.repeat() as go_on_if:
            current = counter.get()
            go_on_if(current < stop)
            yield current
            counter.set(current + step)

    @contextmanager
    def repeat(self) -> Iterator[Any]:
        """A loop that ends where the function that it yields is given a condition that fails."""
        top = self.builder.append_basic_block()
        after = self.builder.append_basic_block()

        def go_on_if(condition: Value) -> None:
            rest = self.builder.append_basic_block()
            self.builder.cbranch(condition.raw, rest, after)
            self.builder.position_at_end(rest)

        self.builder.branch(top)
        self.builder.position_at_end(top)
        yield go_on_if
        self.builder.branch(top)
        self.builder.position_at_end(after)
