"""A worker whose jobs do what their values say, to try the processes and the gate without quantizing anything."""

import os
import signal
import subprocess
import time

from pipeline.engine import gate
from pipeline.sweep.child import serve
from pipeline.sweep.order import Answer
from pipeline.sweep.rows import Row, Status


def carry_out(order):
    folder, action = order.sweep_folder, order.values["DO"]

    def spend(kind, seconds):
        start = time.monotonic()
        time.sleep(seconds)
        with (folder / "log").open("a") as log:
            log.write(f"{kind} {action} {start} {time.monotonic()}\n")

    try:
        with gate.working(order.gate_file(), order.timeout, min(order.patience, 0.1)):
            print("noise on stdout", flush=True)
            if action == "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            if action == "exit":
                os._exit(3)
            if action == "hang":
                subprocess.run(["sh", "-c", 'echo $$ > "$0"; exec sleep 600', folder / "grandchild"])
            if action == "long":
                (folder / "started").touch()
                while not (folder / "crowded").exists():
                    time.sleep(0.01)
            while action == "short" and not (folder / "started").exists():
                time.sleep(0.01)
            spend("work", 0.02)
            with gate.alone():
                spend("timing", 0.01)
    except gate.Crowded:
        (folder / "crowded").touch()
        return Answer(None)
    return Answer(Row(order.values, Status.PASSED))


if __name__ == "__main__":
    serve(carry_out)
