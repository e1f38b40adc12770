"""How much a recipe may ask of the parser. Beyond any of these it is refused at once."""

FILE_BYTES = 1 << 20
"""The size of a recipe or template, and of all that its templates render."""
LINES = 50_000
SECTIONS = 1_000
ENTRIES = 20_000
"""Keys in all sections, inherited ones included."""
NESTING = 32
"""Variables within variables, templates within templates, and blocks within blocks."""
VALUE_CHARACTERS = 1 << 16
SUBSTITUTIONS = 2_000
"""Variables, borrowed keys and expressions that one value may resolve."""
TOTAL_SUBSTITUTIONS = 50_000
"""The same for all values together. A long text counts as several."""
TEMPLATE_STEPS = 100_000
EXPRESSION_CHARACTERS = 1_000
INTEGER_BITS = 256
PROBLEMS = 30
"""Syntax errors after which the rest of the file is not worth reading."""
