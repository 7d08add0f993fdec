"""The runtime's names under `tf.lite`, so that a script which converts and then runs needs one import."""

from types import SimpleNamespace

try:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate
except ImportError:
    raise ImportError("toco_py.Interpreter is LiteRT's. Run: pip install ai-edge-litert") from None

__all__ = ["Interpreter", "experimental"]

experimental = SimpleNamespace(OpResolverType=OpResolverType, load_delegate=load_delegate)
