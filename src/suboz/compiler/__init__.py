"""Driving clang: command lines, toolchains, the interactive channel and object files."""
