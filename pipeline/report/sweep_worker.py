"""The process that a sweep starts for its jobs. It lives in this layer because each job writes a report."""

from functools import partial

from pipeline.engine.sweep.child import serve
from pipeline.engine.sweep.work import carry_out
from pipeline.report.html import render

if __name__ == "__main__":
    serve(partial(carry_out, render=render))
