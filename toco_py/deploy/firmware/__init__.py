"""C sources and arena sizes for TFLite Micro."""
