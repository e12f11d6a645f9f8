"""Per-project search, and the plans that it writes."""
