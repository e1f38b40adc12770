"""Recipe text to sections with source positions: variables, expressions and templates."""
