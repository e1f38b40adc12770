"""Which keys are budgets or limits. A run that loses one passes when it should fail, so none may be dropped."""

from pipeline.recipe.sections.registry import Role, section_types

_HOMES = {
    Role.QUANTIZATION: "[quantization]",
    Role.TARGET: "[TENSOR.Target]",
    Role.EXPORT: "[export.NAME]",
    Role.VERIFY: "[verify.NAME]",
    Role.SWEEP: "[sweep]",
}


def is_budget(key: str, role: Role | None) -> bool:
    """Whether `key` is one in a section of this role. A transformation's `MaxFrequency` is a mere setting."""
    return role in _HOMES and key.lower().startswith(("min", "max", "timeout"))


def budget_home(key: str) -> str:
    """The section in which `key` is a budget; empty if there is none."""
    for role, home in _HOMES.items():
        kinds = section_types(role).values() if is_budget(key, role) else ()
        names = (name for kind in kinds for name in getattr(kind, "__pydantic_fields__", ()))
        if any(key.lower() == name.replace("_", "") for name in names):
            return home
    return ""
