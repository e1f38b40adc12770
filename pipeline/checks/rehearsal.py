"""What `check` does beyond a run's own check: a run would meet these faults at its first step anyway."""

from functools import partial

import numpy as np

from pipeline.checks.checked import Checked
from pipeline.checks.faults import Faults, silenced
from pipeline.model.network import Network
from pipeline.model.passes.opsets import require_same_function
from pipeline.qgraph.backend import Backend, Compute
from pipeline.qgraph.qdq import stand_in
from pipeline.quant.preflight import outline, prepared_for
from pipeline.recipe.sections.registry import Role
from pipeline.runtime.base import Tensors
from pipeline.runtime.session import Session

_OPEN_SIZE = 64


def rehearse(checked: Checked) -> None:
    """Convert the model, hold it against the original on noise, and load it with made-up ranges. Raises RecipeError."""
    faults, backends = Faults(checked.graph), list(checked.backends.values())
    with silenced("pipeline"):
        for backend in (each for index, each in enumerate(backends) if backends.index(each) == index):
            faults.attempt(partial(_rehearse, checked, backend), checked.graph.of(Role.CELL)[0])
    if faults:
        raise faults.error()


def _rehearse(checked: Checked, backend: Backend) -> None:
    network = checked.network
    plan = (
        outline(network, checked.quantization, checked.overrides, backend)
        if backend.precision is Compute.INT8
        else None
    )
    require_same_function(network.model, plan.source if plan else prepared_for(network, backend), _noise(network))
    if plan:
        Session(stand_in(plan))


def _noise(network: Network) -> Tensors:
    """Integers may be indices, so they are zeros."""
    random, feeds = np.random.default_rng(0), {}
    for name, spec in network.inputs.items():
        values = random.random([size or _OPEN_SIZE for size in spec.shape])
        feeds[name] = np.asarray(values).astype(spec.dtype)
    return feeds | dict(network.constants)
