"""Find the numbers and expressions of a text, each of them whole."""

import re
from fractions import Fraction

from ...records import Span
from ..numbers import VULGAR, Number, find_quantities, find_spelled, show
from ..spelling import DRESSING, FUNCTIONS, PERCENT, SUPERSCRIPTS, has_words, is_expression, plain_number
from .reading import CALLED_WRONG, OPTION_LETTER, Found

_LONGEST = 400
_LONGEST_IN_WORDS = 60
_NEGATED = re.compile(
    r"(?:\bnot|n't|\brather than|\binstead of|不是|而非)[^\w\n.]{0,4}\Z"
    r"|(?<![<\w/])[a-z] ?(?:[<>≤≥≠]=?|!=|\\[lgn]eq?) ?\Z"
)
"""What stands before a number that is denied, or is only a bound, as in "x > 5"."""
DELIMITED = re.compile(
    r"\$\$(.{1,400}?)\$\$|\\\((.{1,400}?)\\\)|\\\[(.{1,400}?)\\\]|(?<!\\)\$([^$\n]{1,400})(?<![\\=])\$(?!\d)", re.DOTALL
)
_RUN = re.compile(
    rf"(?:\\(?:text|mbox)\{{[^{{}}]{{0,40}}\}}|\\[A-Za-z]+|\\[{{}},;!]|(?<![A-Za-z])(?:{FUNCTIONS}|inf|oo|[A-Za-z])(?![A-Za-z'])"
    rf"|\.(?=\d)|(?<=\d):(?=\d)(?!00)|\*(?!\*)(?<!\*\*)|(?<=[\d)])(?<!\*\d)(?<!\*\d\d)\*\*(?=-?\d)"
    rf"|[\d ,+\-−/^=()\[\]{{}}√∛πθ∞∪±×·⋅÷°{SUPERSCRIPTS}{VULGAR}]){{1,{_LONGEST}}}"
)
"""A stretch of mathematics in plain text."""
_SYMBOLIC = re.compile(
    r"\\(?:sqrt|pi|log|ln|sin|cos|tan|binom|infty|pm)|[√∛π∞±]|sqrt|\bpi\b|\dpi\b"
    rf"|[\d)}}a-z](?:\^|\*\*|[{SUPERSCRIPTS}])|\b(?:{FUNCTIONS})\b"
    r"|\d[a-z] ?[-+] ?\w|\\[dt]?frac\{[^{}]*[a-z]|\\[dt]?frac\{[^{}]*\}\{[^{}]*[a-z]|^[(\[]-?[\d.]+, -?[\d., -]+[)\]]\Z"
)
"""What makes the numbers in a stretch only parts of it."""
_ONE_VALUE = re.compile(
    r"-?[\d.]+(?: ?[-+*/×÷:] ?[\d.]+|,[\d.]+)+|-?\\[dt]?frac\{[^{}]*\}\{[^{}]*\}|-?(?:[\d.]+ ?[-+] ?)?[\d.]+[ijkxyz]"
)
"""The same for a stretch that is nothing else: `3 / 4`, `10-12`, `3:30`, `1,2`, `3 + 4i`."""
_POWER_OF_UNIT = re.compile(r"[A-Za-z]{2}\}?\^\{?\Z")
_DIMENSIONS = re.compile(r"(?<!\d)\d+x\d+(?= [a-z])")
_WORDS_BEFORE = {
    "square root of": r"\sqrt{#}",
    "cube root of": r"\sqrt[3]{#}",
    "fourth root of": r"\sqrt[4]{#}",
    "(?:fifth|sixth|nth) root of|(?:arc|inverse )[a-z]+ of|(?:secant|cosecant|cotangent|floor|ceiling) of": "f(#)",
    "root": r"\sqrt{#}",
    "square of": "(#)^2",
    "cube of": "(#)^3",
    "factorial of": "(#)!",
    "absolute value of": "|#|",
    "(?:reciprocal|inverse) of": r"\frac{1}{#}",
    "natural log(?:arithm)? of": r"\ln(#)",
    r"log(?:(?:arithm)?(?: base \w+)? of|[₀-₉]+)": r"\log(#)",
    "cosine of": r"\cos(#)",
    "sine of": r"\sin(#)",
    "tangent of": r"\tan(#)",
    "half of": r"# \times 0.5",
    "(?:a|one)[ -]third of": r"\frac{#}{3}",
    "(?:a|one)[ -]quarter of": r"\frac{#}{4}",
    "(?:twice|double)": r"2 \times #",
    "e to the(?: power of)?|exponential of": "e^{#}",
    "pi (?:over|divided by)": r"\frac{\pi}{#}",
    "(?:negative|minus)": "-#",
}
_WORDS_AFTER = {"factorial": "(#)!", "squared": "(#)^2", "cubed": "(#)^3", "(?:times )?pi": r"# \pi"}
_WORDS_AFTER |= {"hal(?:f|ves)(?! [a-z])": "#/2", "thirds?(?! [a-z])": "#/3", "fourths": "#/4", "fifths": "#/5"}
_WORDS_AFTER |= {
    f"to the {ordinal}(?: power|(?! [a-z]))": f"(#)^{power}"
    for power, ordinal in enumerate(("second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"), 2)
}
_WORDS_BETWEEN = {
    "(?:raised )?to the(?: power(?: of)?)?": "(#)^{@}",
    "over|divided by": r"\frac{#}{@}",
    "times|multiplied by": r"# \times @",
    "(?:%|per ?cent) of": r"\frac{#}{100} \times @",
    "plus": "# + @",
    "minus": "# - @",
    "choose": r"\binom{#}{@}",
    "": "# @",
}
"""Mathematics in words, as LaTeX. `#` is the value beside the words, and `@` the one after them. `f` is a function
that we don't work out: its value equals no number."""
_MODULUS = re.compile(r"(?:\\[ ,;]| ){0,2}\(?\\?[bp]?mod(?:ulo)? ?\{?(\d{1,18})\}?\)?")
_ANY_WORDS = re.compile("|".join(filter(None, [*_WORDS_BEFORE, *_WORDS_AFTER, *_WORDS_BETWEEN])))


def read_whole(text: str, start: int, end: int) -> Found | None:
    """All that stands between two places, as in a box."""
    written = text[start:end]
    option = OPTION_LETTER.match(written)
    lead = option.end() if option else len(written) - len(written.lstrip(" \t\n$,*:："))
    written = written[lead:].rstrip(" \t\n$,.*")
    if not written:
        return None
    span = (start + lead, start + lead + len(written))
    value = plain_number(written)
    if value is None:
        value = _right_side(written)
    if value is None:
        value = _residue(written)
    if value is None and not is_expression(written):
        spelled = find_spelled(written)
        value = spelled[0].value if len(spelled) == 1 and not re.search(r"\d", written) else None
    return Found(span, written, value, is_percent=PERCENT.search(written) is not None)


def _right_side(equation: str) -> Fraction | None:
    """The number that `x = 5` or `3 + 4 = 7` ends in. Several equations, or an inequality, have none."""
    _, sign, rest = equation.partition("=")
    is_list = re.search(r"[,;]\s*[A-Za-z\\]|\b(?:or|and)\b", rest)
    is_inequality = re.search(r"[<>≤≥]|\\[lg]eq?\b| != ", equation)
    if not sign or is_list or is_inequality:
        return None
    return plain_number(rest.rpartition("=")[2])


def _residue(written: str) -> Fraction | None:
    """`2 (mod 5)` gives 2. `7 mod 3` is yet to be worked out, and gives none."""
    modulus = _MODULUS.search(written)
    value = plain_number(written[: modulus.start()]) if modulus and modulus.end() == len(written) else None
    return value if modulus and value is not None and 0 <= value < int(modulus[1]) else None


def find_values(text: str, stated: bool, symbolic: bool) -> list[Found]:
    """In order, without those that the text denies. `stated` says that the text follows a marker. Where the gold is
    `symbolic`, each stretch of mathematics is read whole. Otherwise only those are that would lose their meaning."""
    found = _expressions(text, symbolic)
    covered = _places([expression.span for expression in found])
    for start, end, value in _numbers(text, stated, is_alone=not found):
        if start not in covered:
            found.append(Found((start, end), text[start:end], value))
    found.sort(key=lambda one: one.span)
    if _ANY_WORDS.search(text):
        found = _with_words(text, found)
    kept = []
    for one in _with_moduli(text, found):
        start, end = one.span
        if not _NEGATED.search(text, max(0, start - 16), start) and not CALLED_WRONG.match(text, end):
            kept.append(one._replace(is_percent=True) if PERCENT.match(text, end) else one)
    return kept


def _places(spans: list[Span]) -> set[int]:
    places: set[int] = set()
    for start, end in spans:
        places.update(range(start, end))
    return places


def _with_words(text: str, found: list[Found]) -> list[Found]:
    """Words such as "the square root of" or "factorial" are part of a value."""
    joined: list[Found] = []
    for one in found:
        start, end = one.span
        earliest = max(joined[-1].span[1] if joined else 0, start - 30)
        written = one.written if one.value is None or "=" in one.written else show(one.value)
        for words, latex in _WORDS_BEFORE.items():
            before = re.search(rf"\b(?:the )?(?:{words}) \$?\Z", text[earliest:start])
            if before and not (joined and text[joined[-1].span[1] : start] == " minus "):
                start = earliest + before.start()
                written = latex.replace("#", written)
                break
        for words, latex in _WORDS_AFTER.items():
            if after := re.match(rf" {words}\b", text[end : end + 20]):
                end += after.end()
                written = latex.replace("#", written)
        can_join = bool(joined) and len(joined[-1].written) < _LONGEST_IN_WORDS
        for words, latex in _WORDS_BETWEEN.items() if can_join else ():
            gap = text[joined[-1].span[1] : start]
            if re.fullmatch(rf" ?(?:{words}) ", gap) and (words or written.startswith("\\sqrt")):
                left = joined.pop()
                start = left.span[0]
                written = latex.replace("#", left.written).replace("@", written)
                written = re.sub(r"^\((.* )(\d+)\)\^", r"\1\2^", written)  # in "3 times 10 to the 4", 10 is raised
                break
        joined.append(one if (start, end) == one.span else Found((start, end), written, plain_number(written)))
    return joined


def _with_moduli(text: str, found: list[Found]) -> list[Found]:
    """A modulus is part of the value before it."""
    joined: list[Found] = []
    for one in found:
        start, end = one.span
        if joined and end <= joined[-1].span[1]:
            continue
        if modulus := _MODULUS.match(text, end):
            written = text[start : modulus.end()]
            joined.append(Found((start, modulus.end()), written, _residue(written)))
        else:
            joined.append(one)
    return joined


def _numbers(text: str, stated: bool, is_alone: bool) -> list[Number]:
    """Numbers in words count where there is nothing else, or where they open an answering sentence."""
    sizes = _places([match.span() for match in _DIMENSIONS.finditer(text)])
    numbers = []
    for number in find_quantities(text):
        is_power_of_unit = _POWER_OF_UNIT.search(text[max(0, number.start - 5) : number.start])
        if number.start not in sizes and not is_power_of_unit:
            numbers.append(number)
    if not numbers and is_alone:
        return find_spelled(text)
    if stated:
        opening = [number for number in find_spelled(text)[:1] if _is_put_first(text, number)]
        return [*opening, *numbers]
    return numbers


def _is_put_first(text: str, number: Number) -> bool:
    before = text[: number.start].strip(DRESSING)
    return not before or (number.value > 1 and re.fullmatch(r"(?i)there (?:are|were)|\w+ ha[sd]", before) is not None)


def _expressions(text: str, symbolic: bool) -> list[Found]:
    stretches = []
    outside = list(text)
    for match in DELIMITED.finditer(text):
        span = match.span(match.lastindex or 0)
        if not has_words(text[slice(*span)]):
            stretches.append(span)
            outside[slice(*match.span())] = "\n" * len(match[0])
    for match in _RUN.finditer("".join(outside)):
        if re.search(r"[\dπ∞]", match[0]) and not match[0].lstrip("}").startswith("^"):
            stretches.append(_trimmed(text, *match.span()))

    expressions = []
    for start, end in stretches:
        found = read_whole(text, start, end)
        if found and (symbolic or _SYMBOLIC.search(found.written) or _is_one_value(text, found)):
            expressions.append(found)
    return expressions


def _is_one_value(text: str, found: Found) -> bool:
    """Not where it is a plain number, starts a calculation ("3 + 4 eggs = 7") or is a factor ("3x as many")."""
    if found.value is not None or not _ONE_VALUE.fullmatch(found.written):
        return False
    is_factor = found.written.endswith("x") and re.compile(r" [a-z]").match(text, found.span[1])
    is_worked_out = re.compile(r"[^\n.,;=]{0,200}=").match(text, found.span[1])
    return not is_factor and not is_worked_out


def _trimmed(text: str, start: int, end: int) -> Span:
    """Without what a stretch has taken from the sentence around it: a comma, a bracket, or the words "a" and "I"."""
    before = re.match(r"(?:[\s,=)]|[aAI] (?=[\d\\]))*", text[start:end])
    assert before
    start += before.end()
    after = re.search(r"(?:[\s,(]|(?<= )[aAI]){0,8}\Z", text[start:end])
    assert after
    return start, start + after.start()
