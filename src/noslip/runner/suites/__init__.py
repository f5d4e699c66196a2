"""From a suite's section of the config to a suite that is ready to be gated."""
