import os
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

_START_SECONDS = 120


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """The base URL, ending in /v1, of llama.cpp serving a small model under the name "smol"."""
    program = shutil.which("llama-server")
    model = Path(os.environ.get("NOSLIP_GGUF", Path(__file__).parents[2] / ".tools" / "smol.gguf"))
    if not program or not model.is_file():
        pytest.fail("llama-server or its model is missing. `make test-real` installs both.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "-m", model, "--alias", "smol", "--host", "127.0.0.1", "--port", str(port)]
    command += [
        "--offline",
        "--no-ui",
        "-c",
        "8192",
        "-t",
        "1",
        "--embeddings",
        "--pooling",
        "mean",
    ]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _healthy(f"http://127.0.0.1:{port}/health"):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"llama-server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _healthy(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True
