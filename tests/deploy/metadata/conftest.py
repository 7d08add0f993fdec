import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

WITHOUT_NETWORK = ["unshare", "--map-root-user", "--net"]


@pytest.fixture(scope="session")
def mediapipe():
    """Runs a task on a file and images. MediaPipe needs an environment of its own, as it pins flatbuffers."""
    python = os.environ.get("MEDIAPIPE_PYTHON")
    if not python:
        pytest.skip("needs MEDIAPIPE_PYTHON, an interpreter that has mediapipe")
    if not shutil.which("unshare") or subprocess.run([*WITHOUT_NETWORK, "true"]).returncode:
        pytest.skip("needs a network namespace, as MediaPipe sends usage figures")
    command = [*WITHOUT_NETWORK, python, "-I", Path(__file__).with_name("mediapipe_tasks.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run(task, path="", images=()):
            request = {"task": task, "path": os.path.abspath(path), "images": np.asarray(images).tolist()}
            print(json.dumps(request), file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            assert "error" not in reply, reply["error"]
            return reply["result"]

        yield run
