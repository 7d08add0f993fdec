"""Names from a model stay text in drawings and pages. Graphviz judges, where it is installed."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cli.support import dense_graph
from tests.support import DIGITS
from toco_py.schema.protos import message

ODD_NAME = 'a"]; x -> y [\\N</script><b id="odd">&amp;{{data}}\u00e9\\'


@pytest.fixture
def odd_graph(toco):
    graph = message("GraphDef").FromString(Path(dense_graph()).read_bytes())
    for node in graph.node:
        node.name = ODD_NAME if node.name == "squashed" else node.name
        node.input[:] = [ODD_NAME if name == "squashed" else name for name in node.input]
    Path("m.pb").write_bytes(graph.SerializeToString())
    return "m.pb"


def test_a_drawing_after_each_phase(toco):
    toco.succeeds("convert", DIGITS, "-o", "m.tflite", "--dump-graphviz", "new/folder")
    drawings = {path.stem[5:]: path.read_text() for path in sorted(Path("new/folder").iterdir())}
    assert list(drawings) == ["import", "resolve", "simplify", "legalize"]
    assert "StatefulPartitionedCall" in drawings["import"] and '"Conv2D' in drawings["legalize"]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_a_name_as_it_is(toco, odd_graph):
    text = toco.succeeds("dump", odd_graph, "--dot", "--bind", "scale=2")
    drawn = subprocess.run(["dot", "-Tsvg"], input=text.encode(), capture_output=True, check=True).stdout.decode()
    assert ODD_NAME in map(html.unescape, re.findall(r"<text[^>]*>(.*?)</text>", drawn))
    assert drawn.count('class="node"') == 5


def test_the_page_is_self_contained_and_holds_names_as_data(toco, odd_graph):
    toco.succeeds("inspect", odd_graph, "--bind", "scale=2", "--html", "m.html")
    page = Path("m.html").read_text("utf-8")
    assert not re.search(r"https?:|src=|href=|innerHTML|<b ", page)
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert ODD_NAME in [node["name"] for node in data["graphs"][0]["nodes"]]
