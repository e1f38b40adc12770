from pathlib import Path

import pytest

from pipeline.runtime.child import Child
from pipeline.runtime.runtimes import Runtime
from pipeline.support.errors import QuantiniError
from pipeline.verify.sections import RUNTIMES


@pytest.fixture
def inject(monkeypatch):
    """Adds the runtime `faulty`."""

    def add(fault, **traits):
        adapter = Path(__file__).with_name("faulty_runtime.py")
        monkeypatch.setitem(RUNTIMES, "faulty", Runtime("faulty", adapter, {"fault": fault}, **traits))

    return add


@pytest.fixture(scope="session")
def vulkan():
    try:
        with Child(RUNTIMES["ncnn-vulkan"], 60) as child:
            child.start()
    except QuantiniError as error:
        pytest.skip(str(error))
