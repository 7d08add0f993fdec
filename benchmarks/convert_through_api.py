"""One timed conversion by either TFLiteConverter: `python -m benchmarks.convert_through_api LIBRARY FOLDER OUT`."""

import importlib
import os
import sys

from benchmarks.source import SAVED_MODEL, SIGNATURE, read_source


def main(library_name: str, folder: str, output: str) -> None:
    source = read_source(folder)
    path = os.path.join(folder, source["file"])
    library = importlib.import_module(library_name)
    is_peer = library_name == "tensorflow"
    if source["file"] == SAVED_MODEL:
        api = library.lite if is_peer else library
        converter = api.TFLiteConverter.from_saved_model(path, signature_keys=[SIGNATURE])
    else:
        api = library.compat.v1.lite if is_peer else library
        shapes = source["inputs"]
        converter = api.TFLiteConverter.from_frozen_graph(path, list(shapes), source["outputs"], shapes)
    converted = converter.convert()
    with open(output, "wb") as file:
        file.write(converted)


if __name__ == "__main__":
    main(*sys.argv[1:])
