"""Operators that move, select or measure values."""

from pipeline.ops.base import Channels, Kind, Operator

ENTRIES = {
    "Identity": Operator(Kind.KEEPING, Channels.ANY_AXIS),
    "Transpose": Operator(Kind.KEEPING, Channels.PERMUTED),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), Operator(Kind.KEEPING, Channels.RESHAPED)),
    **dict.fromkeys(("DepthToSpace", "Expand", "Slice", "SpaceToDepth", "Split", "Tile"), Operator(Kind.KEEPING)),
    "Gather": Operator(Kind.KEEPING, weights=((0, 0),)),
    "Concat": Operator(Kind.RESCALING, operands=None),
    **dict.fromkeys(("Pad", "Resize"), Operator(Kind.RESCALING)),
    **dict.fromkeys(("Shape", "Size"), Operator(Kind.MEASURING)),
}
