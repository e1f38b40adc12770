from docs.reference_page import describe, render_reference
from pipeline.recipe.catalog import load_catalog
from pipeline.recipe.sections.fields import keys_of
from pipeline.recipe.sections.registry import Role, section_types
from tests.conftest import ROOT


def test_the_reference_is_not_stale():
    stored = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert stored == render_reference(), "run `python docs/make_reference.py`"


def test_every_type_and_key_is_described():
    load_catalog()
    kinds = [kind for role in Role for kind in section_types(role).values() if kind.__module__.startswith("pipeline.")]
    reference = render_reference()
    assert [kind.TYPE for kind in kinds if not kind.__doc__ or kind.TYPE not in reference] == []
    assert [(kind.TYPE, key.name) for kind in kinds for key in keys_of(kind) if not describe(kind, key)] == []
