"""The process that a sweep starts for its jobs. It lives in this layer because each job writes a report."""

from functools import partial
from importlib import import_module

from pipeline.recipe.catalog import load_catalog
from pipeline.report.html.run import run_page
from pipeline.sweep.child import serve
from pipeline.sweep.work import carry_out

if __name__ == "__main__":
    # What every job needs is loaded first, so that the first one's timeout does not pay for it.
    load_catalog()
    for module in ("onnxruntime", "pipeline.quant.quantize"):
        import_module(module)
    serve(partial(carry_out, render=run_page))
