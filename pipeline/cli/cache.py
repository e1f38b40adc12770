"""`quantini cache`."""

from collections import Counter

import click

from pipeline.cli.options import debug_option
from pipeline.report.terminal_text import format_bytes, printable
from pipeline.support.cache import Cache, size_limit


@click.command("cache")
@click.argument("action", type=click.Choice(["show", "trim", "clear"], case_sensitive=False), default="show")
@click.option("--to", "size", metavar="SIZE", help="With trim: the size to keep, such as 500MB. Default: the limit.")
@debug_option
def command(action: str, size: str | None) -> None:
    """Show, trim or clear the cache.

    QUANTINI_CACHE moves it, and QUANTINI_CACHE_LIMIT sets its size. Only the cache's own files are ever deleted.
    """
    if size and action != "trim":
        raise click.UsageError("--to goes with trim")
    cache = Cache.from_environment()
    if action != "show":
        limit = 0 if action == "clear" else size_limit(size, "--to") if size else None
        click.echo(f"Freed {format_bytes(cache.trim(limit))}.")
    _show(cache)


def _show(cache: Cache) -> None:
    entries, sizes = Counter[str](), Counter[str]()
    for file in cache.files():
        entries[file.kind] += 1
        sizes[file.kind] += file.bytes
    click.echo(f"{printable(str(cache.folder))}: {format_bytes(sizes.total())} of {format_bytes(cache.limit)}")
    for kind, size in sizes.most_common():
        click.echo(f"  {kind:<14}{entries[kind]:>8,}{format_bytes(size):>12}")
