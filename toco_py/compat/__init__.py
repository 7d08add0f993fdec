"""Stand-ins for TensorFlow's own converter interfaces: thin layers over `toco_py.convert`."""
