"""Size differences as data, and their renderers."""
