"""The words and thresholds that this analysis's stages share."""

from probes.stats.limit import halfway

# The places of a map, beside "statement 1", "statement 2" and so on.
CHANGED_OPERAND = "changed operand"
WRITTEN_OPERAND = "written operand"
ANSWERING = "answering"

# The lines that the answering position is stopped from seeing, beside the statements.
START = "start"
OFF_THE_PATH = "off the path"
AN_EXAMPLE = "an example"

# Where a probe looks for the middle value, beside the tokens that follow each.
MIDDLE_STEP = "middle step"
LAST_STATEMENT = "last statement"

# The kinds of wrong answer. One answer may be of several.
EARLIER_VALUE = "an earlier value of the chain"
STEP_ON_START = "the last step, taken on the start"
OTHER_VALUE = "a value off the path"
NONE_OF_THESE = "none of these"
NO_ANSWER = "no answer"

# What a failing problem is given.
TEXT = "middle value as text"
PATCH = "middle value by a patch"
START_HIDDEN = "start value hidden"
OTHERS_HIDDEN = "other lines hidden"
BACK_PATCH = "own later state"

# The causes.
OUT_OF_LAYERS = "runs out of layers"
WRONG_VALUE = "binds the wrong value"
NO_MIDDLE = "never computes the middle"
LAST_STEP = "fails the last step"
HOLDS = "holds"
CANT_TELL = "can't tell"

# The fewest that a linear probe is fitted on.
FEWEST_PROBLEMS = 20


def passes_control(accuracy: float, chance: float) -> bool:
    """A probe that can't read a value that the model is about to write, halfway from chance to 100%, says nothing
    by missing another."""
    return accuracy >= halfway(chance)
