"""The float functions that replace the maths library, against NumPy in float64."""

import numpy as np
import pytest
from scipy.special import expit

from pipeline.backends.c.float_math import UNARY

POSITIVE = np.geomspace(1e-30, 1e30, 20001)
SIGNED = np.concatenate([np.linspace(-80, 80, 20001), np.geomspace(1e-8, 1, 2001)])


@pytest.mark.parametrize(
    ("name", "exact", "points"),
    [
        ("exp", np.exp, SIGNED),
        ("sigmoid", expit, SIGNED),
        ("tanh", np.tanh, SIGNED),
        ("log", np.log, np.concatenate([POSITIVE, np.linspace(0.5, 2, 5001)])),
        ("sqrt", np.sqrt, POSITIVE),
    ],
)
def test_each_is_within_a_few_units_in_the_last_place(name, exact, points):
    x = points.astype(np.float32)

    result = UNARY[name](x)

    assert result.dtype == np.float32
    np.testing.assert_allclose(result, exact(x.astype(np.float64)), rtol=5e-7)
