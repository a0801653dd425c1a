import pytest

from gpuboost.serving import row_predictor


@pytest.fixture
def in_batches(monkeypatch):
    """Calls a function with both shortcuts closed, so that `read_table` and the batch kernels answer."""

    def call(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("gpuboost.serving.row_reader.RowReader.read", lambda *_: None)
            patch.setattr("gpuboost.model.predictor.takes", lambda *_: False)
            return function(*arguments, **options)

    return call


@pytest.fixture(params=["numpy", "compiled"])
def walk(request, monkeypatch):
    """Answers small requests as a new process does, and then as a warm one does."""
    row_predictor.row_kernels.run()
    if request.param == "numpy":
        monkeypatch.setattr(row_predictor, "_kernels", {})
    else:
        monkeypatch.delattr("gpuboost.serving.numpy_walk.add_trees")
