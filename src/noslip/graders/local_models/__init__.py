"""Running small embedding and entailment models on this machine."""
