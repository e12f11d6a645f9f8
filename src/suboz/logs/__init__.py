"""LLVM's training logs. This file imports nothing, so that `stream` loads without NumPy."""
