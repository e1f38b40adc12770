"""What would stop or weaken a C export, found from the plan's outline before any calibration."""

import logging
from collections.abc import Sequence

from pipeline.backends.base import Context
from pipeline.backends.c.device.assess import why_not_measured
from pipeline.backends.c.folder import Design, design
from pipeline.backends.c.program import Conv, Quantize, Recurrent
from pipeline.backends.c.settings import CSettings, Rescaling
from pipeline.model.network import Network
from pipeline.quant.names import UserNames
from pipeline.quant.preflight import outline
from pipeline.quant.settings import Override, Profile, Quantization
from pipeline.support.errors import ModelError, SectionError

logger = logging.getLogger(__name__)


def find_obstacles(
    section: CSettings, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
) -> list[SectionError]:
    try:
        sketch = design(section, outline(network, quantization, overrides, section.backend()), context)
    except ModelError as error:
        return [SectionError("Type", each.message, fix=each.fix, notes=each.notes) for each in error.problems]
    for notice in (*sketch.front_end.notices, *_notices(section, quantization, network, sketch)):
        logger.warning(notice)
    return []


def _notices(section: CSettings, quantization: Quantization, network: Network, sketch: Design) -> list[str]:
    notices = []
    shifts = section.rescaling in (Rescaling.SINGLE_SHIFT, Rescaling.DOUBLE_SHIFT)
    if shifts and Profile.POWER_OF_TWO not in quantization.profile:
        notices.append(
            f"Rescaling={section.rescaling} rounds the weights a second time, so the C export will be less accurate "
            "than the plan; with [quantization] Profile=PowerOfTwo it is exact"
        )
    for key, limit, size in (
        ("MaxRam", section.ram_limit, sketch.sizes["ram_bytes"]),
        ("MaxFlash", section.flash_limit, sketch.sizes["flash_bytes"]),
    ):
        if limit is not None and size > limit:
            notices.append(f"the C export will need about {size:,} bytes, and {key} is {limit:,}")
    if section.max_instructions and (reason := why_not_measured(section, sketch.sizes)):
        notices.append(f"the run will fail, as MaxInstructions cannot be checked: {reason}")
    known = UserNames(network.model)
    if names := dict.fromkeys(known.original(name) or name for name in _floats_between_layers(sketch)):
        notices.append(f"in the C export, float steps lie between integer layers, before {', '.join(names)}")
    return notices


def _floats_between_layers(sketch: Design) -> list[str]:
    after_a_layer, names = set(), []
    for op in sketch.program.ops:
        if isinstance(op, Conv | Recurrent) or any(tensor in after_a_layer for tensor in op.inputs):
            after_a_layer.add(op.output)
            names += [op.output.name] if isinstance(op, Quantize) else []
    return names
