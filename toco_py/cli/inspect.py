"""`toco-py inspect`."""

import argparse
import json
from contextlib import nullcontext
from pathlib import Path

from toco_py.cli import app, parsing
from toco_py.cli.progress import progress_line
from toco_py.deploy.inspect import report_text
from toco_py.deploy.inspect.inspection import Examined, examine
from toco_py.errors import ConversionError
from toco_py.exporters.atomic import replacing
from toco_py.importers.files import check_output
from toco_py.importers.request import make_request
from toco_py.input_files import finish_reading, reads_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=parsing.MODEL_HELP)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with the graph and its costs")
    add = parser.add_argument_group("for a .tflite file").add_argument
    add("--partitions", action="store_true", help="say which operators XNNPACK and the GPU accelerator take")
    add("--latency", action="store_true", help="time it in LiteRT, on one thread")
    add("--source", metavar="MODEL", help="the model that it was made from, to measure each layer's error")
    add("--samples", metavar="PATH", help="the inputs for that (default: random ones)")
    app.add_scaling(parser)
    parsing.add_selection(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.samples and not arguments.source:
        raise ConversionError("--samples has no effect without --source. Add that, or remove it")
    if arguments.mean and not arguments.samples:
        raise ConversionError("--mean and --std have no effect without --samples. Add that, or remove them")
    if not arguments.html:
        parsing.require_standard_output()
    for path in (arguments.model, arguments.source, arguments.samples):
        if path and arguments.html:
            check_output(arguments.html, path)
    with replacing(arguments.html) if arguments.html else nullcontext() as page, progress_line() as progress:
        progress("inspecting")
        model, report = _examine(arguments)
        if page:
            from toco_py.deploy.inspect.page import title_of, to_html

            page.write(to_html(model, title_of(Path(arguments.model)), report).encode())
        finish_reading()
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        for label, value in report_text.rows(report):
            print(f"{label and label + ':':18}{value}")
    return 0


@reads_files
def _examine(arguments: argparse.Namespace) -> Examined:
    selection = parsing.selection(arguments)
    tags = selection.pop("tags")
    request = make_request(**selection)
    if not arguments.source:
        return examine(arguments.model, request, tags, arguments.partitions, arguments.latency)
    from toco_py.deploy.verify.verification import scaled_samples, tensor_errors

    # The bindings are the source's: the file no longer has those inputs.
    examined = examine(arguments.model, request._replace(bindings={}), None, arguments.partitions, arguments.latency)
    samples = scaled_samples(arguments.samples, arguments.mean, arguments.std)
    examined.report["tensor_errors"] = tensor_errors(arguments.source, arguments.model, request, tags, samples)
    return examined
