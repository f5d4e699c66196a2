"""What runs inside a command's own Python or Node, to report its files and its calls."""
