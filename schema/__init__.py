"""What the file formats say: TensorFlow's messages and op definitions, and TFLite's tables."""
