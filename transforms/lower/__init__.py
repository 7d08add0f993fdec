"""One package for each dialect: what its ops mean in builtins, at any rank and dtype."""
