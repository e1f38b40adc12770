"""Serves one adapter: a JSON request a line on standard input, and a JSON reply a line on standard output.

Arrays travel in `.npz` files, by position, since a tensor's name need not be a valid file name.
"""

from __future__ import annotations

import gc
import json
import os
import queue
import runpy
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

# This folder holds no libraries, and its files must not shadow any.
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]


class Server:
    def __init__(self, adapter: str, options: dict[str, Any]) -> None:
        self._adapter = runpy.run_path(adapter)
        self._options = options
        self._models: dict[int, Any] = {}

    def version(self) -> dict[str, Any]:
        return {"version": str(self._adapter["version"](self._options))}

    def load(self, handle: int, model: str, feeds: dict[str, Any], outputs: list[str]) -> dict[str, Any]:
        self._models[handle] = self._adapter["load"](model, _read(**feeds), outputs, self._options)
        return {}

    def run(self, handle: int, feeds: dict[str, Any], path: str) -> dict[str, Any]:
        import numpy as np

        results = self._models[handle](_read(**feeds))
        np.savez(path, *results.values())
        return {"names": list(results)}

    def repeat(self, handle: int, feeds: dict[str, Any], runs: int, seconds: float) -> dict[str, Any]:
        """Each run's time, and the resident memory after it. Stops early once `seconds` have passed."""
        import numpy as np

        infer, inputs = self._models[handle], _read(**feeds)
        record = np.full((runs, 2), -1.0)  # Filled now, so that keeping it cannot look like a leak.
        deadline = time.monotonic() + seconds
        for index in range(runs):
            start = time.perf_counter()
            infer(inputs)
            record[index, 0] = time.perf_counter() - start
            gc.collect(0)
            record[index, 1] = _resident_bytes()
            if time.monotonic() > deadline:
                break
        times, memory = record[record[:, 0] >= 0].T.tolist()
        return {"seconds": times, "memory": memory}

    def unload(self, handle: int) -> dict[str, Any]:
        del self._models[handle]
        return {}


def _read(path: str, names: list[str]) -> dict[str, Any]:
    import numpy as np

    with np.load(path, allow_pickle=False) as arrays:
        return {name: arrays[f"arr_{index}"] for index, name in enumerate(names)}


def _resident_bytes() -> int:
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # The peak, which a leak raises too.
    return 0


def _listen(source: Any, requests: queue.SimpleQueue[str]) -> None:
    """Ends this process and those that it started when the parent goes, even in the middle of a run."""
    for line in source:
        requests.put(line)
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def main() -> None:
    # Runtimes and outside programs get neither end of the channel: what they print goes to the log.
    source, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(source, requests), daemon=True).start()
    server = None
    while True:
        request = json.loads(requests.get())
        action = request.pop("action")
        try:
            if action == "start":
                server = Server(**request)
                reply = server.version()
            else:
                reply = getattr(server, action)(**request)
        except ImportError as error:
            reply = {"failure": "unavailable", "message": str(error)}
        except ChildProcessError as error:
            reply = {"failure": "crash", "message": str(error)}
        except Exception as error:
            reply = {"failure": "refusal", "message": str(error) or type(error).__name__}
        replies.write(json.dumps(reply) + "\n")
        replies.flush()


if __name__ == "__main__":
    main()
