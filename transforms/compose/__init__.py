"""What several sources need, as functions of a Builder alone. None of them looks at a source's node."""
