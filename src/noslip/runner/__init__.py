"""Builds suites from the config, schedules their samples, and asks the gates when to stop."""
