"""From a suite's scores to its result, and from those to the run's."""
