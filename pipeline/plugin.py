"""What a plug-in builds on, beside the `section` decorator. These names are public."""

from pipeline.data.database import Database
from pipeline.data.items import Entry
from pipeline.data.placement import Move
from pipeline.data.transformation import Transformation
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError, SizeError
from pipeline.targets.base import Site, Target
from pipeline.targets.metric import Metric

__all__ = [
    "Database",
    "Entry",
    "Metric",
    "Move",
    "SectionError",
    "Site",
    "SizeError",
    "Spec",
    "Target",
    "Transformation",
]
