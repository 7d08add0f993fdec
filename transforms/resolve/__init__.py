"""The resolve phase, and the rules that settle what is known at conversion time."""
