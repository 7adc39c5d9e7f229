"""The heads that track numbers, and whether the model needs them.

Heads are chosen and tested on short chains with worked steps, and then scored on the model's own traces.
"""

from pydantic import PositiveInt

from probes.analysis.common import Enough
from probes.analysis.registry import Analysis
from probes.records import settings


@settings
class HeadsOptions:
    """The named heads are ablated on `causal_n` held-out chains, or on as many as a pilot finds enough. The `top` heads
    by one backward pass are ablated one by one. With `controls`, the best trackers are also ablated in rising numbers
    and patched from twins, a random-weight model is scored, and so are all the traces of every mode."""

    top: PositiveInt = 8
    causal_n: Enough | None = None
    controls: bool = True


ANALYSIS = Analysis(__name__, HeadsOptions)
analyze_heads = ANALYSIS.function()
