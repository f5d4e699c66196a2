"""Code that several kinds of grader use to read and compare answers."""
