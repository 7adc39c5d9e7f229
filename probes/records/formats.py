"""llama.cpp's formats for quantised weights, as far as a recipe needs to know them. It needs no torch."""

from typing import NamedTuple


class WeightFormat(NamedTuple):
    bits: float
    """A weight, with its share of the scales."""
    block: int
    """A matrix's rows must divide into blocks of so many weights."""
    error: float
    """The mean squared error that llama.cpp's own rounding leaves in standard normal values."""


WEIGHT_FORMATS = {
    "Q4_0": WeightFormat(4.5, 32, 7.43e-3),
    "Q5_0": WeightFormat(5.5, 32, 1.84e-3),
    "Q8_0": WeightFormat(8.5, 32, 2.88e-5),
    "Q3_K": WeightFormat(3.4375, 256, 2.28e-2),
    "IQ4_XS": WeightFormat(4.25, 256, 5.91e-3),
    "Q4_K": WeightFormat(4.5, 256, 5.12e-3),
    "Q5_K": WeightFormat(5.5, 256, 1.31e-3),
    "Q6_K": WeightFormat(6.5625, 256, 3.16e-4),
}


def formats_for(inputs: int) -> list[str]:
    """Those worth using for a matrix with rows so long, by rising size. Of two of one size, that is the more exact."""
    fitting = [name for name, kind in WEIGHT_FORMATS.items() if inputs % kind.block == 0]
    by_size: dict[float, str] = {}
    for name in sorted(fitting, key=lambda name: (WEIGHT_FORMATS[name].bits, WEIGHT_FORMATS[name].error)):
        by_size.setdefault(WEIGHT_FORMATS[name].bits, name)
    return list(by_size.values())
