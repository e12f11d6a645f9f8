"""Levers: each proposes experiments of one kind."""
