"""Making training data and policies."""
