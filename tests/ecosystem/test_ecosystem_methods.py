"""A jitted method keeps its object when it is handed to `jit` or `explain`."""

import numpy as np
from oracle import assert_same

import plait


class Scaler:
    factor = 3.0

    @plait.jit
    def apply(self, x=1.0, shift=0.5):
        return x * self.factor + shift


def test_a_bound_jitted_method_keeps_its_object():
    x = np.arange(9.0)
    assert_same(plait.jit(Scaler().apply, strict=True)(x), x * 3 + 0.5)
    explanation = plait.explain(Scaler().apply, x)
    assert (explanation.name, len(explanation.kernels), explanation.uncompiled) == ("Scaler.apply", 1, [])
