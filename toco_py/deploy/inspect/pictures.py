"""Observers that draw a conversion as it goes."""

from pathlib import Path

from toco_py.exporters.atomic import make_folder, replacing
from toco_py.exporters.dot import to_dot
from toco_py.model import Model
from toco_py.transforms.options import Observer


def drawing_phases(observer: Observer, folder: Path, each_rewrite: bool = False) -> Observer:
    """Writes 0000_import.dot, 0001_resolve.dot and so on. With `each_rewrite`, every change gets a drawing."""
    current: Model | None = None
    count = 0

    def draw(name: str, title: str) -> None:
        nonlocal count
        if current is not None:
            _write(folder / f"{count:04}_{name}.dot", to_dot(current, title))
            count += 1

    def after_phase(phase: str, model: Model) -> None:
        nonlocal current
        current = model
        draw(phase, f"after {phase}")
        observer.after_phase(phase, model)

    def log(line: str) -> None:
        draw("rewrite", line)
        if observer.log:
            observer.log(line)

    return observer._replace(after_phase=after_phase, log=log if each_rewrite else observer.log)


def summarizing(observer: Observer, folder: Path) -> Observer:
    """Draws each phase, and writes the page of `toco-py inspect --html` as summary.html."""
    from toco_py.deploy.inspect.inspection import report_on
    from toco_py.deploy.inspect.page import to_html

    drawing = drawing_phases(observer, folder)

    def after_phase(phase: str, model: Model) -> None:
        drawing.after_phase(phase, model)
        if phase == "legalize":
            _write(folder / "summary.html", to_html(model, "Conversion summary", report_on(model)))

    return drawing._replace(after_phase=after_phase)


def _write(path: Path, text: str) -> None:
    make_folder(path.parent)
    with replacing(path) as file:
        file.write(text.encode())
