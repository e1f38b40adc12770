"""GRU, LSTM and RNN."""

import math

from pipeline.ops.base import Operator

ENTRIES = dict.fromkeys(("GRU", "LSTM", "RNN"), Operator(weights=((1, 1), (2, 1)), state=5))

MOST_UNROLLED_STEPS = 128
_MOST_HEADROOM = 12


def state_bound(initial: float) -> float:
    """A power of two that a hidden state cannot pass: it never leaves -1..1 or the range that it starts in."""
    return 2.0 ** min(math.ceil(math.log2(max(initial, 1))), _MOST_HEADROOM)
