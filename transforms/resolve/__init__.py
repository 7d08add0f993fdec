"""Turns source ops into builtins, whatever their dialect."""
