"""The decisions that LLVM hands over: their features, legal replies and defaults."""
