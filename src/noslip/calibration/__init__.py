"""`noslip calibrate`: measure a judge against people's labels, and certify it or not."""
