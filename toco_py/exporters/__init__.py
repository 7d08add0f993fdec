"""Writers of a model: the .tflite file, and text for people."""
