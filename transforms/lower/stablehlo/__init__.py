"""StableHLO's ops, as JAX exports them. A custom call is named `@target`."""

from toco_py.transforms.lower.stablehlo.dialect import DIALECT

__all__ = ["DIALECT"]
