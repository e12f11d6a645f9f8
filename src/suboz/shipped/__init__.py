"""The policy that the launcher applies where a plan has nothing: options for each target, and an inliner."""
