"""`noslip plan`: simulated runs that show what each tier can catch and what it costs."""
