"""Reads StableHLO, the language of the programs that JAX exports."""
