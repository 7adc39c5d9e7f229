"""What each step of a trace is doing, by rules on the words of its sentences.

A sentence's role depends on itself and on the few before it, never on what follows, so it is known once it is written.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

SET_UP, PLAN, COMPUTE, CHECK, CORRECT, CONCLUDE = ROLES = ("set-up", "plan", "compute", "check", "correct", "conclude")

_OPENING = 8
"""The most sentences that are taken to retell the question."""
_GREETING = 3
"""In so many first sentences, "let's see" does not end the opening."""
_CHECK_REACH = 3
"""The most sentences after "let me verify" that are taken to carry that check out."""


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


_TAKES_BACK = _any_of(
    r"\b(?:wait|oh|hmm|actually),? no[,.!:]|\bno,? wait\b|\bmy mistake\b|\bscratch that\b",
    r"(?<!if )(?<!case )(?<!maybe )(?<!perhaps )"
    r"\bi (?:made an? (?:mistake|error)|messed up|misread|miscalculated|was wrong)",
    r"\b(?:that|this)(?:'s| is| was) (?:wrong|a mistake)|\blet me (?:correct|fix|redo)\b|(?<!对)不对|算错",
)
_STARTS_CHECK = _any_of(
    r"(?<!\ba )\b(?:re)?check(?:ing)?\b(?! out)|\bverif(?:y|ying|ication)\b|\bconfirm\b|\b(?:make|be) sure\b",
    r"\bto be (?:thorough|safe|certain)\b|\brecap\b",
    r"\b(?:plug|substitut)\w{0,4} (?:\S{1,20} ){0,5}(?:back in\b|the original)",
    r"\blet(?: me|'s| us) test\b|检查|验证|验算|检验",
)
_JUDGES = _any_of(
    r"\b(?:that|this|which|it|all|everything)(?:'s| is| was) (?:\w{1,12} )?(?:right[.,?!]|true\b|valid\b|good\b)",
    r"\b(?:seems?|looks?|should be) (?:\w{1,12} ){0,2}(?:right|good|fine|solid|okay|reasonable|off|wrong)\b",
    r"\b(?:in)?correct(?:ly)?\b(?! (?:answer|option|choice|to)\b)|\bchecks? out\b|\b(?:that|this|it) works\b",
    r"\b(?:that|this|which|it|n't|not) (?:also )?match|\bmatches\b(?<!\d matches)|\b(?:in)?consistent\b",
    r"\bconfirm(?:s|ed)\b|\bconfident\b|\bmakes? sense\b|\bas expected\b|\bcan(?:'t|not) be right\b",
    r"\bsame (?:answer|result|thing|as (?:before|earlier|above))\b|\bmistakes?\b|\b(?:an|any|no) errors?\b",
    r"\bcontradict|\bdiscrepanc|^\W{0,4}(?:(?:so|oh),? )?(?:yes|yep|yeah|right|good|perfect)[,.!]|正确|没错|一致",
)
_ANSWERS = _any_of(
    r"\\boxed|^####(?= ?\S+$)|\bfinal answer\b|\banswer\W{0,3}(?::|(?:is|(?:should|must|would) be)\b)|答案"
)
_DOUBTS = _any_of(
    r"^\W{0,4}(?:(?:but|hmm|oh|so),? ){0,2}(?:wait|hold on)\b|^\W{0,4}hmm",
    r"\bnot sure\b|\bconfus|\bconflict|\b(?:did|am) i\b|\bi (?:might|may|must) have\b|\bi thought\b|^等等|等一下",
)
_QUOTES = _any_of(
    r"\b(?:problem|question|it|they) (?:also |just |only )?(?:says?|said|states?|mentions|asks?|wants?|is asking)\b",
    r"\b(?:problem|question) (?:is|gives)\b|\b(?:options|choices) (?:are|given)\b|^\W{0,4}[A-E]\) ",
    r"\b(?:we|i)(?:'re| are|'m| am) (?:given|told|asked)\b|\b(?:is|are) given\b(?! by)|^\W{0,4}given\b|已知|题目",
)
_RECALLS = _any_of(
    r"\b(?:we|i) (?:also )?know\b|\bremember\b|\brecall\b|\bformula (?:for|is)\b|\bby definition\b|\bin general\b",
    r"\bdenote\b|\blet(?:'s| me| us) (?:define|call|say)\b|\blet \S{1,20} (?:be|represent)\b|\bwhere \S{1,20} is\b|设",
)
_PROPOSES = _any_of(
    r"\blet(?: me|'s| us)\b|\b(?:i|we)(?:'ll| will| should| can| could)\b|\b(?:should|can|could) (?:i|we)\b",
    r"\bmaybe\b|\bperhaps\b|\balternatively\b|\banother (?:way|approach|method)\b|\b(?:next|first) step\b|首先|接下来",
)
_NEEDS = _any_of(
    r"\b(?:i|we)(?: also| just| first| still)? (?:need|have to|want to)\b",
    r"\bto (?:find|get|calculate|determine|solve)\b|需要",
)
_ORDERS = _any_of(
    r"^\W{0,6}(?:step \d{1,3}\W{1,4}|\d{1,2}\.\W{1,4})?(?:(?:so|now|next|then|first|finally),? ){0,2}"
    r"(?:add|subtract|multiply|divide|solve|simplify|compute|calculate|find|substitute|plug|expand|factor|convert"
    r"|distribute|combine|set|use|apply)\b"
)
_OPERATES = _any_of(
    r"\b(?:add|subtract|multipl|divid|solv|simplif|comput|calculat|substitut|plug|expand|factor|cancel|combin|round)",
    r"\b(?:gives?|becomes?|get|got|equals|approximately|half of|twice)\b|得",
)
_OPERATOR = r"(?:[-+*/×÷^·]|x(?= )|\\times|\\cdot|\\div|plus|minus|times|(?:divided|multiplied) by|% of|[加减乘除]以?)"
_ARITHMETIC = _any_of(rf"(?<![\^_])[\d)](?: [a-z]{{3,12}}){{0,2}} ?{_OPERATOR} ?\\?\$?\(?\d(?!\d{{0,9}}[a-z])")
"""An operation on two numbers, which may have units: "3 boxes times 4", but not "x^2 + 3" or "1 + 2x"."""
_RESULT = _any_of(
    r"(?:[=≈]|\\approx|\b(?:is|are|be|equals?|gives?|gets?|makes?|leaves?)|'s|等于|得|是)"
    r" ?(?:[a-z]{1,13} )?[-\\$(]{0,3}\d"
)
_CHAIN = re.compile(r"=(?:(?! and )[^=,;\n]){1,80}[=≈] ?-?\d")
"""As in "b = a + 2 = 6"."""
_FORMULA = re.compile(r"[=≈≤≥]|[ \d][<>][ \d]|\\(?:approx|leq?|geq?)\b|[\w)] [+*×] [\w(]")
_SUMS_UP = _any_of(r"^\W{0,4}(?:therefore|thus|hence|in conclusion)\b|^(?:所以|因此)")
_PART_OF_WORKING = re.compile(r"\d|:$")
"""A number, or the colon that leads to the next line's formula."""


@dataclass(frozen=True)
class RoleContext:
    """All that a sentence's role takes from those before it."""

    count: int = 0
    opening: bool = True
    checks_left: int = 0
    lent: str | None = None
    """The last sentence's role, if its own words gave it."""


def roles_of(steps: Sequence[Sequence[str]]) -> list[str]:
    """The role of each step of a thought or a reply. A step is given as its sentences, and has one at least."""
    context = RoleContext()
    roles = []
    for sentences in steps:
        role, context = role_after(sentences, context)
        roles.append(role)
    return roles


def role_after(sentences: Sequence[str], context: RoleContext) -> tuple[str, RoleContext]:
    """One step's role, and the next one's context. It is `correct` if any sentence is, and otherwise has the role of
    most of its characters."""
    characters = Counter[str]()
    for sentence in sentences:
        text = sentence.strip().replace("’", "'")
        role, context = _read(text, context)
        characters[role] += len(text)
    return CORRECT if CORRECT in characters else characters.most_common(1)[0][0], context


def _read(text: str, before: RoleContext) -> tuple[str, RoleContext]:
    """A sentence's role, and the next sentence's context."""
    own = _role_by_words(text, before)
    role = own or _role_by_place(text, before)
    checks_left = 0
    if role == CHECK and not _JUDGES.search(text):  # a verdict ends a check
        checks_left = max(0, before.checks_left - 1)
    if role == CHECK and _STARTS_CHECK.search(text):
        checks_left = _CHECK_REACH
    count = before.count + 1
    retells = role == SET_UP or (role == PLAN and count <= _GREETING)
    return role, RoleContext(count, before.opening and retells and count < _OPENING, checks_left, own)


def _role_by_words(text: str, before: RoleContext) -> str | None:
    """The first rule that fits."""
    calculates = _CHAIN.search(text) or (_ARITHMETIC.search(text) and _RESULT.search(text))
    can_check = not before.opening
    if _TAKES_BACK.search(text):
        return CORRECT
    if can_check and (_STARTS_CHECK.search(text) or _JUDGES.search(text)):
        return CHECK
    if _ANSWERS.search(text):
        return CONCLUDE
    if _QUOTES.search(text):
        return SET_UP
    if calculates:
        return CHECK if before.checks_left else COMPUTE
    if can_check and _DOUBTS.search(text):
        return CHECK
    if _RECALLS.search(text):
        return SET_UP
    if _PROPOSES.search(text):
        return PLAN
    if before.opening:  # "I need to find x" and "2x + 1 = 7" retell the question here
        return SET_UP
    if _NEEDS.search(text):
        return PLAN
    if before.checks_left:
        return CHECK
    if _FORMULA.search(text) or _ARITHMETIC.search(text):
        return COMPUTE
    if _OPERATES.search(text) and _PART_OF_WORKING.search(text):
        return COMPUTE
    return PLAN if _ORDERS.search(text) else None


def _role_by_place(text: str, before: RoleContext) -> str:
    """For a sentence with no strong cue. A role that it borrows goes no further."""
    has_working = bool(_PART_OF_WORKING.search(text))
    if before.lent == COMPUTE and has_working:
        return COMPUTE
    if before.lent == PLAN and not has_working:
        return PLAN
    return CONCLUDE if _SUMS_UP.search(text) else SET_UP
