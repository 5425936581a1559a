"""Large kriging systems return to Python often enough for Ctrl-C."""

import pytest

import xned
from tests.samples import make_scattered_field
from xned.engine.kriging import systems


def test_one_large_system_is_interrupted_between_columns(monkeypatch):
    checks = []

    def interrupt_third_check():
        checks.append(None)
        if len(checks) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(systems, "raise_if_cancelled", interrupt_third_check)
    model = xned.Dependence("exponential", sill=1, range=0.2, nugget=0.1)
    fit = make_scattered_field(6000).ned.krige(["x", "y"], neighbors=1000, dependence=model)
    with pytest.raises(KeyboardInterrupt):
        fit.predict(x=0.5, y=0.5)
