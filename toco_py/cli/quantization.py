"""The quantization flags of `toco-py convert`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Each flag's destination is a field of `Options`."""
