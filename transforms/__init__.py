"""Graph transformations. `pipeline` says in which order they run."""
