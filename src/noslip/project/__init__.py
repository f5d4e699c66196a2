"""Commands on a project as a whole: `init`, `check`, `schema` and `prune`."""
