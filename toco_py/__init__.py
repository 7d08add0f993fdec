"""Converts TensorFlow, Keras, ONNX and JAX models to TFLite (LiteRT), without their frameworks."""

from typing import TYPE_CHECKING

from toco_py.errors import ConversionError

__version__ = "0.2.2"
__all__ = [
    "Conversion", "ConversionError", "Observer", "OpsSet", "Optimize", "Report", "RepresentativeDataset",
    "TFLiteConverter", "TargetSpec", "TocoConverter", "Verification", "constants", "convert", "export_c", "inspect",
    "lowers", "rewrites", "transformation", "verify",
]  # fmt: skip

if TYPE_CHECKING:
    from toco_py.api import convert, export_c, inspect, verify
    from toco_py.compat.converter import TFLiteConverter, TocoConverter
    from toco_py.compat.interpreter import Interpreter as Interpreter
    from toco_py.compat.interpreter import experimental as experimental
    from toco_py.compat.settings import OpsSet, Optimize, RepresentativeDataset, TargetSpec, constants
    from toco_py.conversion import Conversion
    from toco_py.deploy.inspect.report import Report
    from toco_py.deploy.verify.results import Verification
    from toco_py.transforms.driver import transformation
    from toco_py.transforms.extensions import lowers, rewrites
    from toco_py.transforms.options import Observer
else:
    # Imported on first use, so that a command pays only for what it needs. A type checker must not see this.
    _HOMES = {
        "api": ("convert", "export_c", "inspect", "verify"),
        "compat.converter": ("TFLiteConverter", "TocoConverter"),
        "compat.interpreter": ("Interpreter", "experimental"),
        "compat.settings": ("OpsSet", "Optimize", "RepresentativeDataset", "TargetSpec", "constants"),
        "conversion": ("Conversion",),
        "deploy.inspect.report": ("Report",),
        "deploy.verify.results": ("Verification",),
        "transforms.driver": ("transformation",),
        "transforms.extensions": ("lowers", "rewrites"),
        "transforms.options": ("Observer",),
    }

    def __getattr__(name):
        from toco_py.process import import_quickly

        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_quickly(f"toco_py.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'toco_py' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
