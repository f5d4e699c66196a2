"""`noslip view`: stored runs in a browser, served to this machine alone."""
