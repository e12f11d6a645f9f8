"""Native size from IR: LLVM's IR2Native features, models over them, and fitting such models."""
