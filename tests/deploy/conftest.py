from tests.cli.conftest import toco  # noqa: F401
