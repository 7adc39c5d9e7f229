import pytest
from hypothesis import given
from hypothesis import strategies as st

from probes.text.equations.expressions import derived_expressions, first_statement, last_sides


@pytest.mark.parametrize(
    ("text", "derived"),
    [
        (r"\[ x^2 + 2x + 1 = (x+1)^2 \]", ["(x+1)^2"]),
        (r"\( p = \frac{6}{8} = \frac{3}{4} \), so p = \frac{3}{4}.", [r"\frac{3}{4}"]),
        ("$y = 2x + 3$ and $z = 5x - 1$", ["5x - 1"]),
        (r"a &= 3\sqrt{2} \\ b &= (1, 2k) \quad \text{then}", [r"3\sqrt{2}", "(1, 2k)"]),
        ("f = 4n is even, where n = 7", ["4n"]),
        (r"6 \times 6 = 36 and t = 6 \times 7", []),
        ("b = a + 3 = 4 + 3 = 7\nc = b", []),
        ("if x <= 2y or x == 3y", []),
    ],
)
def test_derived_expressions(text, derived):
    assert [text[start:end] for start, end in derived_expressions("Let y = 2x+3.", text)] == derived


@pytest.mark.parametrize(
    ("answer", "before", "after"),
    [
        ("12", "12 eggs, so 12 + 3 = 15.\n2. That gives 12 - 1 or 120. 15 - 3 = 12", ". It is 12."),
        ("1000", "The total is $1,000", "."),
        (r"\frac{3}{4}", r"p = \frac{6}{7} = q, so r = \dfrac{3}{4}", r"\) and \boxed{\frac{3}{4}}"),
        (r"2\sqrt{5}", r"Hence \boxed{2 \sqrt{5}", "}"),
    ],
)
def test_an_answer_is_first_stated_where_it_is_a_result(answer, before, after):
    assert first_statement(before + after, answer) == len(before)
    assert first_statement("We add 12 and 1000 to it.", answer) is None


@given(st.lists(st.sampled_from([*"=xy12+(){}$,. \n", r"\frac", r"\]", r"\boxed{", "and"]), max_size=40).map("".join))
def test_sides_follow_an_equals_sign_and_never_overlap(text):
    end_of_last = 0
    for start, end in last_sides(text):
        assert end_of_last <= start < end
        assert text[:start].rstrip().endswith("=")
        assert "=" not in text[start:end]
        end_of_last = end
    assert (first_statement(text, "12") or 0) <= len(text)
