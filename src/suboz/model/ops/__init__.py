"""What suboz knows about each builtin op: the table, and the rules that its rows name."""
