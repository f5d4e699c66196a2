"""Which samples to take, and taking each: the agent's answer, then its grading."""
