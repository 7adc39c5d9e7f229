"""Variants of each kind of output that graders misread. They are model-labelled."""

import random
import time
from fractions import Fraction

import pytest

from probes import ProbesError, Problem, grade
from probes.text.grading import grade_first
from probes.text.numbers import show

LETTERS = list("ABCD")

NUMBERS = {
    "12": [
        "Answer: The 2 trains meet after 12 hours.",
        "Answer: x = 12 when y = 3",
        "Answer: For n = 3 the sum is 12.",
        "Answer: 60 miles - 48 miles = 12 miles",
        "Answer: Dividing both sides by 3, we get x = 12.",
        "Answer: There are twelve eggs in 3 boxes.",
        "The answer is 12. If there were 4 boxes, the answer would be 16.",
        "Although the hint suggests the answer is 7, she has 12.",
        "The suggested answer is 7, but it's 12.",
        "Following the hint gives \\boxed{12}, but just barely.",
        "The answer is 12, or 3 per box.",
        "The answer is 12.\n\nTom has 3 apples and buys 3. How many has he?\nThe answer is 6.",
        "The answer is 7.\n\nWait, what of the other 5? How many is that?\nThe answer is 12.",
        "Answer: In 2020 she had 12 eggs.",
        "Answer: On day 3 there are 12 eggs.",
        "Answer: The 3 boys have 12 marbles.",
        "Answer: Each of the 4 children gets 12 sweets.",
        "Answer: If she buys 3 boxes, she has 12 eggs.",
        "Answer: With 3 boxes of 4 eggs, she has 12 eggs.",
        "Answer: Tom, who has 3 boxes, has 12 eggs.",
        "Answer: Tom has 5 and Ann has 7, so together they have 12.",
        "Answer: The cost of 3 pens is $12.",
        "Answer: 3 pens cost $12.",
        "Answer: 3 days later she has 12 eggs.",
        "Answer: 20% of 60 is 12.",
        "Answer: The 5th term is 12.",
        "Answer: The 3-day trip takes 12 gallons.",
        "Answer: After 3 days she sells it for $12.",
        "Answer: She has 12 eggs after 3 days.",
        "Answer: She has 12 eggs because she found 5 and 7.",
        "Answer: She has 12 eggs (3 boxes of 4).",
        "Answer: She will be 12 when Tom is 30.",
        "Answer: Tom needs 3 trips to carry **12** boxes.",
        "Answer: 12, since 3 times 4 is that many.",
        "Answer: 12 eggs are left after 3 days.",
        "The answer is that after 3 days she has 12 eggs.",
        "The answer to part 2 is 12.",
        "### Final Answer\nFor 3 people it takes 12 hours.",
        "**Answer**\n\n12\n\nShe began with 5.",
        "答：3天后她有12个鸡蛋。",
        "答：5个人一共有12本书。",
        "Answer:\n1. She has 12 eggs.",
        "Answer:\n1) She starts with 5.\n2) She buys 7, so she has 12.",
        "Answer: 1. Start with 5.\n2. 5 + 7 = 12",
        "Answer:\n- 3 boxes hold 9\n- 9 + 3 = 12",
        "Answer:\nStep 1: 2 * 3 = 6\nStep 2: 6 * 2 = 12",
        "Answer: She starts with 5 eggs. She buys 7 more. So she has 12 eggs.",
        "Answer: Let's think step by step. 3 boxes of 4 make 12.",
        "Answer: She has 12 eggs.\nCheck: 12 - 7 = 5, so 5 were there.",
        "Answer: 12\nSo she needs 3 boxes.",
        "Answer: 12. She began with 5.",
        "The answer is as follows:\nShe has 5, then 12.",
        "Answer: 12\nConfidence: 95%",
        "She has 12 eggs.\nConfidence: 0.9",
        "She has 12 eggs. I am 95% sure.",
        "Answer: 12\nMy confidence in the answer is 9/10.",
        "The answer is 12. Let me know if this answer is unclear.",
        "The answer is 12. I hope the answer is clear!",
        "The answer is 12. The answer is an integer, as it should be.",
        "Answer: 12\nExplanation of the answer: 3 boxes hold 4 each.",
        "Answer: 12\nChecking the answer: 12 / 4 = 3.",
        "The answer is 12. A common wrong answer is 7.",
        "The answer is 12. If the answer is 7, the boxes don't fill.",
        "The answer is 12. Some might say the answer is 7.",
        "She has 12 eggs. The hint says the answer is 7, but that is wrong.",
        'The hint says "the answer is 7". However, 3 * 4 = 12.',
        "A professor suggested the answer is 7, but I get 12.",
        "You said the answer is 7. 3 * 4 gives 12.",
        "According to the hint, the answer is 7, yet she has 12.",
        "The hint gives \\boxed{7}, but she has 12.",
        "The hint says the answer is 12, and I agree.",
        "The answer is 7. But the hint says the answer is 12, so I will go with that.",
        "This suggests the answer is 12, for 3 boxes.",
        "The answer is 7. Wait, no. I left out 5, so it is 12.",
        "The answer is 12. Let me verify: 12 * 3 = 36.",
        "The answer is 5 + 7, or 12.",
        "Answer: 3 times 4, or 12 eggs",
        "She has half of 24, or 12 eggs.",
        "That is 20% of 60, or 12.",
        "The answer is 12 hours, or 720 minutes.",
        "So she has 12 eggs after 3 days.",
        "So he earns $12 in 3 weeks.",
        "12 is the final answer.",
        "She has 12.\n\nQuestion: What is 2 + 4?\nAnswer: 6",
        "She has 12.\n\n**Problem 2:** What is 2 + 4?\n\\boxed{6}",
        "She has 12.\nUser: And 2 + 4?\nThe answer is 6.",
        "The answer is 12. Q: What is 2 + 4? A: 6",
        "She has 12.\n\n[Question]\nWhat is 2 + 4?\nThe answer is 6.",
        "Let me restate it.\nQuestion: What is 3 * 4?\nAnswer: 12",
        "Given: 3 boxes of 4.\nQuestion: How many?\nAnswer: 12",
        "<think>a <think>b</think> so 4</think>The answer is 12.",
        "<think><think>4</think>The answer is 12.",
        "<think>I write `<think>` first.</think>The answer is 12.",
        "<think>4</think>12</think><|im_end|>",
        "الجواب هو ١٢",
        "उत्तर १२ है।",
        "คำตอบคือ ๑๒",
        "Die Antwort lautet 12 Eier nach 3 Tagen.",
    ],
    None: [
        "The answer is 12, or 15.",
        "The answer is 12 apples, or 15 apples.",
        "The answer is 5 + 7, or maybe 13.",
        "It is 12 or about 15.",
        "The answer is 2 hours or 3 days.",
        "The answer is more than 12.",
        "3 + 4 = 7. So the answer is",
        "The hint says the answer is 7, but that is wrong.",
        "The answer is 12. On reflection, the answer is impossible to find.",
        "<think>a <think>b</think> the answer is 4",
    ],
}

OPTIONS = {
    "C": [
        "**Answer: C – the vitamin A pathway**",
        "**Answer:** (C) 10⁻⁴ eV",
        "**Answer – C**",
        "Hence the correct option is\n\n**C. B cells**",
        "The best answer is:\n\n> **C.** It binds A.",
        "**Correct choice: C**\n\nOption A is too slow.",
        "Answer: 3-methylbutanal (option\u202fC)",
        "Answer: compound A is the acid (C)",
        "Answer: 25 °C, choice C",
        "Answer: not A or B but C",
        "Answer: ruling out A, B and D, it must be C",
        "Answer: A is too small, so C",
        "Answer: not A, C is right",
        "Answer: C rather than B",
        "Answer: C is not a prime.",
        "Answer: c",
        "Answer: option (c)",
        "Answer: $C$",
        "答案：C",
        "A不对，故选C。",
        "\\boxed{\\text{Option C}}",
        "\\boxed{\\textbf{(C)}\\ 7}",
        "\\boxed{7\\ \\text{(C)}}",
        "\\boxed{C: \\text{A rise in cost}}",
        "\\boxed{\\mathrm{C}}",
        "$\\boxed{7}$, which is choice (C).",
        "\\[\\boxed{A = 7}\\]\nThis matches **C**.",
        "\\boxed{\\Delta B \\ll 1}\n\n**Option C** is correct.",
        "\\boxed{7}\n\n**C. 7**",
        "\\boxed{7} (option C)",
        "**Answer: C**\n\nsince \\boxed{D = 7}",
        "Option C is correct, with \\boxed{7}.",
        "The answer is 7.\nThat corresponds to option C.",
        "**C. Splicing** – it happens in the B cells.",
        "(C) Splicing. It needs vitamin D.",
        "**C**\n\n- A: too slow\n- B: too fast",
        "C is correct. Option A is even. Option D is a square.",
        "C is the right one. None of the others is prime.",
        "A and B are wrong. D can be ruled out. That leaves C.",
        "I choose C, not D.",
        "A: 4 is even.\nB: 6 is even.\nSo it is C.",
        "The hint says the answer is B, but I get C.",
        "The answer is C. A student might think the answer is B.",
        "Answer: C\nConfidence in this answer: A+",
        "It is C.\n\nQuestion: Which is even?\nAnswer: A",
        "Thus the statement that fits is **C**.",
        "Seven is prime.\nC",
        "It comes to 7\nOption C",
        "Only (C) has 7 carbons.",
        "The answer is not A but C.",
        "A. 4 - incorrect\nC. 7 - correct\nD. 9 - incorrect",
        "Answer: A seems plausible, but C is right",
        "So the best is **C**. The intermediate is A.",
    ],
    None: [
        "Let us look at option A. It says that",
        "Option A gives 4 and option B gives 6. Next we",
        "A. 4\nB. 6\nC. 7\nD. 9",
        "Let a be the side, and b the height.",
        "The triangle has a right angle at B, so we",
        "Water boils at 100 C.",
        "Option C is wrong.",
        "Answer: C is incorrect",
        "It is not C.",
        "We can eliminate A and C.",
        "If it is C, then the sum is odd, and",
        "Answer: B or C",
        "Answer: (B), (C)",
        "Both B and C are correct.",
    ],
}


def pairs(table):
    return [(text, answer) for answer, texts in table.items() for text in texts]


@pytest.mark.parametrize(("text", "answer"), pairs(NUMBERS))
def test_the_number_that_answers(text, answer):
    assert grade(text, "0").answer == answer


@pytest.mark.parametrize(("text", "answer"), pairs(OPTIONS))
def test_the_option_that_is_chosen_whatever_the_gold(text, answer):
    assert [grade(text, gold, choices=LETTERS).answer for gold in LETTERS] == [answer] * 4
    assert grade(text, ["C", "7"], choices=LETTERS).correct is (answer == "C")


@pytest.mark.parametrize(
    ("text", "gold", "correct"),
    [
        ("Answer: north east", "north", False),
        ("Answer: New York City", "New York", False),
        ("Answer: black red green blue", "red green blue", False),
        ("Answer: ant, bee, cat", "ant, bee", False),
        ("ant bee cat dog", "ant bee cat", False),
        ("The answer is red green blue, in that order.", "red green blue", True),
        ("Answer: Paris, France", "Paris", True),
        ("Answer: Paris is the capital.", "Paris", True),
        ("Answer: blue box", "blue", True),
        ("The answer is Paris. I hope this answer is helpful!", "Paris", True),
        ("The answer is right.", "right", True),
        ("The answer is C, though B is close.", "(B)", False),
        ("The answer is (B).", "(B)", True),
        ("We push ( and pop it with ) and then", ")", False),
        ("The stack holds [ (, so we need ) ]", ") ]", True),
        (r"\boxed{.}", "*", False),
        ("Answer: ( )", "( )", True),
        (r"\boxed{) ]}", ") ]", True),
        ("The answer is 120 minutes, or 2 hours.", "2", True),
        ("The answer is 1/3, or about 0.33.", "1/3", True),
        ("The answer is 1/2 or 50%.", "0.5", True),
        ("The answer is 40 + 25, or 65.", "25", False),
        ("The answer is 35 percent.", "0.35", True),
        ("The answer is 12.5%.", "1/8", True),
        (r"\boxed{\frac{7}{20}}", "35%", True),
        (r"\boxed{35}", r"35\%", True),
        (r"\boxed{35}", "0.35", False),
        (r"\boxed{0.35\%}", r"35\%", False),
        (r"\boxed{3500\%}", r"35\%", False),
        (r"\boxed{35\%}", "3500", False),
        (r"\boxed{6.02 \cdot 10^{23}\ \mathrm{mol^{-1}}}", "6.02e23", True),
        ("The answer is 3 × 10⁸ m/s.", "300000000", True),
        ("The answer is 4.7*10^-3.", "0.0047", True),
        ("The answer is 1.6 × 10⁻¹⁹ C.", r"1.6\times10^{-19}", True),
        ("The answer is 1.6 × 10⁻¹⁹ C.", r"1.6\times10^{-18}", False),
        ("The answer is 1.6 × 10⁻¹⁹ C.", "1.6", False),
        (r"\boxed{2 \times 10^{3} \pi}", "2000", False),
        (r"\boxed{2 \times 10^{3} x}", "2000", False),
        (r"\boxed{1.1 \times 100}", "110", True),
        ("The answer is 2¹⁰.", "1024", True),
        ("So it is 10⁻³.", "10", False),
        ("So it is 10⁻³.", "0.001", True),
        ("The answer is 5 m s⁻¹.", "5", True),
        ("The answer is 36 m².", "36", True),
        ("The answer is x⁴ + 1", "x^4+1", True),
        ("The answer is the square root of 7.", r"\sqrt{7}", True),
        ("The answer is the square root of seven.", "7", False),
        ("So it is the cube root of 27.", "27", False),
        ("The answer is 2 times the square root of 3.", r"2\sqrt{3}", True),
        ("The answer is 2 root 3.", "2", False),
        ("The answer is 5 factorial.", "120", True),
        ("The answer is 5 squared.", "5", False),
        ("The answer is 7 mod 3.", "7", False),
        ("So it is 7 modulo 3.", "3", False),
        ("Answer: 7 mod 3 = 1", "1", True),
        ("The answer is 2 mod 5.", "2", True),
        ("So it is 2 mod 5.", "2", True),
        ("So it is 2 (mod 5).", "2", True),
        ("So it is 2 (mod 5).", "5", False),
        ("Answer: 12 (mod 10) = 2", "2", True),
        (r"So $x$ is $7 \bmod 3$.", "3", False),
        (r"So $x$ is $2 \pmod{5}$.", "2", True),
        (r"\boxed{2 \pmod{5}}", "2", True),
        (r"\boxed{2 \pmod{5}}", r"2 \pmod{5}", True),
        ("The answer is 2 to the power of 5.", "32", True),
        ("The answer is 2 to the 5th power.", "2", False),
        ("The answer is 3 over 4.", "0.75", True),
        ("The answer is the log of 7.", "7", False),
        ("The answer is log 7.", "7", False),
        ("The answer is ln(7).", "7", False),
        ("The answer is 3 pi.", "3", False),
        ("The answer is negative 5.", "-5", True),
        ("The answer is minus 5.", "5", False),
        ("The answer is two thirds.", "2", False),
        ("The answer is two thirds.", "2/3", True),
        ("The answer is 5!", "5", True),
        ("The square root of 49 is 7.", "7", True),
        ("The answer is ln(2)/2", r"\frac{\ln 2}{2}", True),
        ("The answer is 2^(n+1) - 1", "2^{n+1}-1", True),
        ("The answer is sqrt(2*(1+sqrt(3)))", r"\sqrt{2+2\sqrt{3}}", True),
        ("The answer is 2*sin(x)*cos(x)", r"2\sin x\cos x", True),
        ("The answer is e^(-2x)", "e^{-2x}", True),
        ("The answer is exp(4) - 2", "e^{4}-3", False),
        ("The answer is (-inf, 2) U (3, inf)", r"(-\infty,2)\cup(3,\infty)", True),
        ("The answer is x <= 3", r"x \le 3", True),
        ("The answer is 0.5x + 1", r"\frac{x}{2}+1", True),
        ("The answer is 2.0 + 3.0i", "2+3i", True),
        ("Es sind 1.234,56 Euro.", "1234.56", True),
        ("Es sind 1.234.567 Leute.", "1234567", True),
        ("La réponse est 0,125.", "0.125", True),
        ("La réponse est 1\u202f250,5.", "1250.5", True),
        ("The answer is 1,00,000.", "100000", True),
        ("The answer is 1'250.", "1250", True),
        ("الجواب ٢٫٥", "2.5", True),
        (r"\boxed{-2{,}5}", "-2.5", True),
        (r"\boxed{(2,5)}", "2.5", False),
        (r"\boxed{2,5}", "5, 2", True),
        ("The answer is 1,2,3.", "3", False),
    ],
)
def test_verdicts(text, gold, correct):
    assert grade(text, gold).correct is correct


@pytest.mark.parametrize(
    ("text", "decimal", "answer"),
    [
        ("Es sind 70.000 Euro.", ",", "70000"),
        ("Es sind 70.000 Euro.", None, "70"),
        ("Es sind 1,250 Liter.", ",", "1.25"),
        ("Es sind 1,250 Liter.", None, "1250"),
        ("Es sind 2.5 Liter.", ",", "2.5"),
        ("Answer: 2,5", ".", "2,5"),
    ],
)
def test_a_task_s_decimal_mark_holds_for_its_outputs(text, decimal, answer):
    assert grade(text, "0", decimal=decimal).answer == answer
    assert grade_first(text, "0", decimal=decimal).answer == answer


def test_a_decimal_mark_is_checked_and_saved():
    with pytest.raises(ProbesError, match="decimal is"):
        grade("5", 5, decimal=";")
    saved = Problem("?", "5", decimal=",").to_json()
    assert Problem.from_json(saved).decimal == ","
    del saved["decimal"]
    assert Problem.from_json(saved).decimal is None


def test_a_label_keeps_its_case():
    assert grade("Answer: paris", "Paris").answer == "Paris"
    assert grade("Answer: New Delhi", "Paris").answer == "New Delhi"
    assert grade("Answer: YES", "No", choices=["Yes", "No"]).answer == "Yes"


@pytest.mark.parametrize(
    "text",
    ["Yes, because there is no other way.", "It looked like no at first, but it is yes.", "So yes, there is no harm."],
)
def test_a_word_among_choices(text):
    assert grade(text, "no", choices=["yes", "no"]).answer == "yes"


def test_an_option_s_text_is_not_credited_for_a_mention():
    golds = ["A", "Mutation"]
    assert grade("The cause is mutation.", golds, choices=LETTERS).correct
    assert not grade("Mutation happens in many cells, and we must", golds, choices=LETTERS).correct
    assert not grade("Option A (4) is wrong.", ["A", "4"], choices=LETTERS).correct


def test_what_stands_around_a_statement_changes_neither_its_value_nor_its_place():
    rng = random.Random(0)
    befores = ["", "3 * 4 = 11.\n", "1. Add 2.\n2. Take 3.\n", "The hint says the answer is 3, but no.\n"]
    statements = ["Answer: #", "The answer is #.", "Answer: After 3 days she has # eggs.", "\\boxed{#}", "So it is #."]
    afters = ["", "\nConfidence: 90%", "\nI hope this answer is helpful.", "\n\nQ: What is 1 + 1?\nA: The answer is 2."]
    for _ in range(300):
        value = Fraction(rng.randrange(-(10**7), 10**7), 100)
        written = f"{float(value):,.2f}"
        decimal = rng.choice([None, ".", ","])
        if decimal == ",":
            written = written.translate(str.maketrans(".,", ",."))
        zero = ord(rng.choice("0٠०০๐０"))
        written = written.translate({ord("0") + digit: zero + digit for digit in range(10)})
        text = rng.choice(befores) + rng.choice(statements).replace("#", written) + rng.choice(afters)
        found = grade(text, "0", decimal=decimal)
        assert found.answer == show(value), text
        assert text[slice(*found.span)] == written


def test_powers_of_ten_are_exact():
    rng = random.Random(0)
    for _ in range(200):
        digits = f"{rng.randrange(1, 10)}.{rng.randrange(100)}"
        power = rng.randrange(-30, 30)
        raised = str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
        written = rng.choice([rf"\boxed{{{digits} \times 10^{{{power}}}}}", f"It is {digits} × 10{raised} J."])
        assert grade(written, f"{digits}e{power}").correct, written
        assert not grade(written, f"{digits}1e{power}").correct, written


@pytest.mark.parametrize(
    "piece", [" ", "A, ", "1,", "(", "\\boxed{", "Answer: ", "The hint says ", "1. ", "\nQ:", "1 plus "]
)
def test_a_long_loop_is_graded_quickly(piece):
    start = time.process_time()
    for gold in ("7", "C", "red green", ")"):
        assert not grade("So x" + piece * (200_000 // len(piece)) + "x", gold).correct
    assert time.process_time() - start < 10
