"""`noslip plan`: what each tier can catch and what it costs, without calling the agent."""
