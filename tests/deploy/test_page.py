"""The page of `inspect --html`, in Chromium."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import toco_py
from tests.deploy.test_pictures import ODD_NAME
from tests.support import floats, tf, trace, v1
from toco_py.cli import main
from toco_py.deploy.inspect.page import title_of

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SCOPE = "a_model_with_a_long_name/and_an_encoder_with_a_long_name/and_a_stack_of_blocks/and_then_some_more"
BLOCKS = 30
CELL = floats(32, 32, low=-0.3, high=0.3)


def network(x):
    """Many layers whose names differ only at the end, and then a loop."""
    x = tf.abs(x, name="exact")
    for number in range(BLOCKS):
        with v1.name_scope(f"{SCOPE}/block_{number}"):
            x = tf.tanh(tf.matmul(x, floats(32, 32, seed=number) / 6))

    def step(count, state):
        return count + 1, tf.sigmoid(tf.matmul(state, CELL), name="gate")

    return tf.nn.softmax(tf.while_loop(lambda count, _: count < 50, step, [0, x], name="recurrence")[1])


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    source, converted, page = (str(folder / name) for name in ("m.pb", "m.tflite", "m.html"))
    graph_def = trace(network, [floats(1, 32)])[0].as_graph_def()
    graph_def.node[-1].name = ODD_NAME
    Path(source).write_bytes(graph_def.SerializeToString())
    toco_py.convert(
        source, converted, outputs=ODD_NAME, task="classify", labels=[f"<b>{number}" for number in range(32)]
    )
    assert main(["inspect", converted, "--source", source, "--html", page]) == 0
    return Path(page).as_uri()


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        is_root = getattr(os, "geteuid", lambda: 1)() == 0  # Chromium has no sandbox for root
        flags = [*QUIET.split(), "--disable-sync"]
        yield playwright.chromium.launch(executable_path=program, args=flags, chromium_sandbox=not is_root)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def page(tab, address):
    errors = []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.set_viewport_size({"width": 1400, "height": 900})
    tab.goto("about:blank")
    tab.goto(address)
    yield tab
    assert not errors


def shows(page, inner, outer="#view"):
    """Whether the first element that matches lies wholly in another, and in the window."""
    script = """([inner, outer]) => {
        const [a, b] = [inner, outer].map(each => document.querySelector(each).getBoundingClientRect());
        return a.top >= Math.max(b.top, 0) - 1 && a.bottom <= Math.min(b.bottom, innerHeight) + 1
            && a.left >= b.left - 1 && a.right <= Math.min(b.right, innerWidth) + 1;
    }"""
    return page.evaluate(script, [inner, outer])


def selected(page):
    """As the drawing, the details and the table all show it."""
    name = page.text_content(".node.marked title")
    assert page.text_content("#detail dd") == name
    assert page.locator("tr[aria-selected=true] td:first-child").all_text_contents() == [name]
    return name


def graph_on_show(page):
    return page.text_content("#graphs option:checked")


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})").all_text_contents()


def test_search_looks_in_all_graphs_and_keeps_its_count(page):
    page.fill("#search", "  Sigmoid ")
    assert "gate" in selected(page) and graph_on_show(page).startswith("body of recurrence")
    assert page.text_content("#found") == "1 of 1"
    page.select_option("#graphs", index=0)
    assert page.text_content("#found") == "1 match"
    page.fill("#search", "block_2 tanh")
    page.press("#search", "Shift+Enter")
    assert page.text_content("#found") == "11 of 11" and selected(page).endswith("block_29/Tanh")
    page.press("#search", "Enter")
    assert page.text_content("#found") == "1 of 11"
    page.fill("#search", "nothing like it")
    assert page.text_content("#found") == "no match" and page.is_hidden("#detail")


def test_the_selection_stays_in_view_and_can_be_closed(page):
    page.fill("#search", "block_20/Tanh")
    for button in ["#larger"] * 2 + ["#smaller"] * 4 + ["#larger"] * 2:
        page.click(button)
        assert shows(page, ".node.marked")
    page.fill("#search", "softmax")
    assert "Softmax" in page.text_content("#detail").title() and selected(page)
    assert shows(page, ".node:last-child") and shows(page, "tr[aria-selected=true]", "#lists")
    page.click("#close")
    assert page.is_hidden("#detail") and not page.locator(".marked, [aria-selected=true]").count()


def test_every_heading_sorts(page):
    page.click("#more")
    page.click("th:has-text('operator')")
    assert column(page, 2) == sorted(column(page, 2)) and len(column(page, 2)) > 2 * BLOCKS
    page.click("th:has-text('layer')")
    blocks = [int(found[1]) for name in column(page, 1) if (found := re.search(r"block_(\d+)", name))]
    assert blocks == sorted(blocks)
    page.click("th:has-text('layer')")
    assert column(page, 1)[0].startswith("recurrence")
    page.click("th:has-text('error')")
    errors = [float(text) for text in column(page, 6) if text != "not measured"]
    assert errors == sorted(errors, reverse=True) and column(page, 6)[len(errors) - 1] == "0"


def test_loops(page):
    page.fill("#search", "while")
    loop = selected(page)
    assert "weights 4.0 KiB, multiply-adds 1.0 k" in page.text_content("#detail")
    page.click("#detail button:has-text('body')")
    assert graph_on_show(page) == f"body of {loop}" and "LOGISTIC" in column(page, 2)
    assert set(column(page, 6)) == {"not measured"}
    page.click("#caller")
    assert selected(page) == loop and page.is_hidden("#caller")
    page.go_back()
    assert graph_on_show(page) == f"body of {loop}" and "LOGISTIC" in page.text_content("#graph")
    page.goto("about:blank")
    page.go_back()
    assert graph_on_show(page) == f"body of {loop}" and "LOGISTIC" in page.text_content("#graph")
    page.go_back()
    assert graph_on_show(page) == "serving_default" and selected(page) == loop


def test_the_keyboard(page):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.focus("th:last-child button")
    press("Shift+Tab", "Shift+Tab", "Shift+Tab", "Shift+Tab", "Enter", "Enter")
    assert column(page, 2)[0] == "WHILE"
    press(*["Tab"] * 5, "Enter")
    loop = selected(page)
    press("ArrowDown")
    assert selected(page) == column(page, 1)[1]
    press("ArrowUp", "Enter")
    assert graph_on_show(page) == f"body of {loop}"
    press("u", "ArrowUp", "+")
    assert selected(page).endswith("block_29/Tanh") and shows(page, ".node.marked")
    page.focus("#weights")
    press("ArrowLeft")
    assert selected(page).endswith("block_29/MatMul")
    press("Escape", "/", "u", "-")
    assert page.is_hidden("#detail") and page.input_value("#search") == "u-"


@pytest.mark.parametrize("width", [420, 700, 960, 1400, 1900])
def test_layout(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    row = "tbody tr:nth-child(20)"
    page.click(row)
    assert shows(page, ".node.marked") and shows(page, "#detail", "body") and shows(page, row, "aside")
    cell, name = (page.locator(f"{row} {each}").bounding_box() for each in (".name", "bdi"))
    assert cell["width"] > 350 and name["x"] + name["width"] <= cell["x"] + cell["width"] + 1  # its end shows
    assert page.evaluate(
        "[document.documentElement, $('aside'), $('#lists')].every(e => e.scrollWidth <= e.clientWidth)"
    )


def test_names_and_labels_stay_text(page):
    assert ODD_NAME in page.locator(".node title").all_text_contents()
    assert page.locator("#labels li").all_text_contents()[:2] == ["<b>0", "<b>1"]
    assert not page.locator("b").count()


@pytest.mark.parametrize("path", ["pets/saved_model", "pets/3/saved_model.pb", "pets", "pets.tflite"])
def test_the_title_tells_models_apart(tmp_path, path):
    assert title_of(tmp_path / path) == path


@pytest.mark.parametrize("quantize", [None, "dynamic", "int8"])
def test_layers_keep_a_name_from_the_source(toco, quantize):
    def attention(ids):
        with v1.name_scope("block"):
            x = tf.gather(floats(500, 64), ids)
            query, key = (tf.tensordot(x * floats(64, low=0.1, high=9), floats(64, 64, seed=n), 1) for n in (1, 2))
            return tf.matmul(query, key, transpose_b=True) / 8

    ids = np.arange(96, dtype=np.int32).reshape(12, 8)
    Path("m.pb").write_bytes(trace(attention, [ids[:1]])[0].as_graph_def().SerializeToString())
    toco_py.convert("m.pb", "m.tflite", quantize=quantize, calibration=quantize and ids)
    toco.succeeds("inspect", "m.tflite", "--html", "m.html")
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', Path("m.html").read_text("utf-8"))[1])
    names = [node["name"] for node in data["graphs"][0]["nodes"]]
    assert [name for name in names if not name.startswith(("block/", "in0", "out0"))] == []


def test_firmware_spends_no_flash_on_such_names(toco):
    Path("m.pb").write_bytes(trace(tf.math.softplus, [floats(1, 4)])[0].as_graph_def().SerializeToString())
    assert b"Softplus#" in toco_py.convert("m.pb").contents
    assert b"Softplus#" not in toco_py.convert("m.pb", target="micro").contents
