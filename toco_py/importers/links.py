"""Which files belong to a model, once symbolic links are followed."""

from pathlib import Path


def is_own_file(folder: Path, path: Path) -> bool:
    """Whether it lies in the model's folder, or among the blobs of the Hugging Face repository that holds that."""
    folder = folder.resolve()
    blobs = [parent.with_name("blobs") for parent in folder.parents if parent.name == "snapshots"]
    return path.is_file() and (path.resolve().is_relative_to(folder) or path.resolve().parent in blobs[:1])
