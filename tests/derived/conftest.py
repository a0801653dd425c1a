import pytest

from tests.support.derived import FRAME, Y, fit_derived


@pytest.fixture(scope="package")
def model():
    """A model of `FRAME` that splits on every input and every derived feature."""
    model = fit_derived(FRAME, Y)
    assert set(model.model.forest.nodes["feature"]) == set(range(-1, 11))
    return model
