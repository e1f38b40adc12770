import pytest


@pytest.fixture(autouse=True, scope="session")
def _runtimes():
    pytest.importorskip("ai_edge_litert")
    pytest.importorskip("tflite_micro")
