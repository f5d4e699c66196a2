"""HTML: the report as one page, and a summary for notebooks."""
