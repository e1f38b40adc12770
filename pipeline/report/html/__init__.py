"""Self-contained pages: Jinja2 templates, inline SVG, and no request to any other file or host."""

from pipeline.engine.outputs.result import RunResult


def render(result: RunResult) -> str:
    """A run's `report.html`."""
    from pipeline.report.html.run import run_page

    return run_page(result)
