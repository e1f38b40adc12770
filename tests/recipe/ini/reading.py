from pathlib import Path

import pytest

from pipeline.recipe.ini.expansion import expand
from pipeline.recipe.ini.parser import parse_text
from pipeline.support.errors import RecipeError


def values(text, path=Path("r.ini"), **options):
    """Every key's expanded value, by `section.Key`."""
    document = parse_text(text, path)
    return {
        f"{section.name}.{entry.key}": expand(document, section, entry, **options)
        for section in document.sections.values()
        for entry in section.settings()
    }


def refusal(text, path=Path("r.ini"), **options):
    with pytest.raises(RecipeError) as caught:
        values(text, path, **options)
    return caught.value
