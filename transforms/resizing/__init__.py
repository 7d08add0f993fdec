"""Input sizes other than those that the source declares."""
