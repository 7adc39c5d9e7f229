"""The engine's types and small helpers that `probes.methods` gives. `lazy_loader` reaches only inside its package."""

# ruff: noqa: F401
from probes.engine.generation.sampling import Sampling
from probes.engine.hooks.metrics import (
    Logits,
    entropy_of,
    next_ids,
    nothing,
    predicting,
    token_log_odds,
    token_logprob,
    token_outcome,
)
from probes.engine.hooks.readers import Activation, Reading, Where
from probes.engine.load import untrained
from probes.engine.model.checkpoint import check_is_empty, check_room, filled_at_once, write_checkpoint
from probes.engine.model.layout import Layout
from probes.engine.model.model import Model
from probes.engine.model.numbers import (
    FINAL,
    FROM_QUESTION,
    FROM_TRACE,
    MARKER,
    OTHER,
    QUESTION,
    RESULT,
    TraceNumbers,
    Use,
    find_values,
    locate_numbers,
)
from probes.engine.model.rounding import count_weights
from probes.engine.model.vocabulary import Vocabulary, shared_length
from probes.engine.runtime.timing import token_times
