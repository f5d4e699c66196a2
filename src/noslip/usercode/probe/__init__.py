"""What runs inside a command's own Python or Node, to report the files that it uses."""
