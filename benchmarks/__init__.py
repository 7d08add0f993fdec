"""Races toco_py against TensorFlow's converter ("the peer"). Run `python -m benchmarks --help` in the checkout."""
