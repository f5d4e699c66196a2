"""`noslip compare`, and baselines for other tools' results."""
