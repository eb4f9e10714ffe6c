import os
import re
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

import httpx2
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hf_mpc.cli.main import main
from hf_mpc.errors import MpcError
from hf_mpc.generation.options import BACKENDS
from hf_mpc.hub.push import push
from hf_mpc.hub.space import push_space
from hf_mpc.models.reply import reply
from tests.hub.loopback import TOKEN, parse_card_data
from tests.tiny import THREAD

pytestmark = pytest.mark.usefixtures("hub")

# Runs app.py as if only the Space's requirements were installed, on loopback only.
LAUNCHER = """
import runpy, sys
from importlib.machinery import PathFinder
guard = runpy.run_path(sys.argv[1])["Guard"]()
guard.active = True
find_spec, hidden = PathFinder.find_spec, set(sys.argv[2:])
PathFinder.find_spec = lambda name, *rest: None if name in hidden else find_spec(name, *rest)
import hf_mpc
print(hf_mpc.__file__, file=sys.stderr)
runpy.run_path("app.py", run_name="__main__")
"""


def list_unavailable_modules(names):
    """Return the installed modules that `pip install NAMES` would not install."""
    visited, pending = set(), [(name, "") for name in names]
    while pending:
        if (entry := pending.pop()) in visited:
            continue
        visited.add(entry)
        try:
            requirements = map(Requirement, requires(entry[0]) or [])
        except PackageNotFoundError:
            continue
        for requirement in requirements:
            if not requirement.marker or requirement.marker.evaluate({"extra": entry[1]}):
                pending += [(requirement.name, extra) for extra in ("", *requirement.extras)]
    installed = {canonicalize_name(name) for name, _ in visited} | {"hf-mpc"}
    distributions = packages_distributions().items()
    return [
        module
        for module, dists in distributions
        if installed.isdisjoint(map(canonicalize_name, dists))
    ]


@pytest.mark.parametrize("backend", BACKENDS)
def test_uploaded_space_starts_and_replies(backend, hub, runs, tmp_path, capsys):
    push(runs("bart"), "ana/bart")
    assert main(["demo", "ana/bart", "--space", "demo", "--backend", backend]) == 0
    output = capsys.readouterr()
    assert output.out == f"{hub.url}/spaces/ana/demo\n"
    assert "add the secret HF_TOKEN" in output.err
    space = hub.repos["space", "ana/demo"]
    assert space.private
    for name, content in space.files.items():
        assert TOKEN.encode() not in content
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    header = parse_card_data(space.files["README.md"].decode())
    assert (header["sdk"], header["app_file"], header["models"]) == (
        "gradio",
        "app.py",
        ["ana/bart"],
    )
    pins = space.files["requirements.txt"].decode()
    assert "mpc" not in pins and "+" not in pins
    absent = list_unavailable_modules([Requirement(pin).name for pin in pins.split()])
    assert "datasets" in absent

    guard = sys.modules["tests.hub.guard"].__file__
    address = {"GRADIO_SERVER_NAME": "127.0.0.1", "GRADIO_SERVER_PORT": "0"}
    with subprocess.Popen(
        [sys.executable, "-c", LAUNCHER, guard, *absent],
        cwd=tmp_path,
        env={**os.environ, **address, "SYSTEM": "spaces", "SPACE_ID": "ana/demo"},
        stderr=subprocess.PIPE,
        text=True,
    ) as app:
        try:
            log = ""
            while not (url := re.search(r"Open (\S+)", log)) and (line := app.stderr.readline()):
                log += line
            assert url and str(tmp_path / "hf_mpc") in log, log
            assert "hf-mpc demo" in httpx2.get(url[1], timeout=60).text
            response = httpx2.post(f"{url[1]}/api/reply", json={"messages": THREAD}, timeout=60)
            pasted = {"text": '[{"role": "user", "content": "Hi"}]'}
            assert httpx2.post(f"{url[1]}/page/paste", json=pasted, timeout=60).status_code == 200
        finally:
            app.kill()
    assert response.json() == reply(runs("bart"), THREAD, backend=backend)


def test_space_is_public_only_on_request(hub, runs, caplog):
    push(runs("bart"), "ana/bart", public=True)
    push_space(["ana/bart"], "ana/demo", public=True)
    assert not hub.repos["space", "ana/demo"].private
    assert "HF_TOKEN" not in caplog.text
    with pytest.raises(MpcError, match="exists and is public"):
        push_space(["ana/bart"], "ana/demo")


def test_models_that_a_space_cannot_load_are_rejected(hub, runs):
    with pytest.raises(MpcError, match=r"run `hf-mpc push \S+ OWNER/NAME`"):
        push_space([runs("bart")], "ana/demo")
    with pytest.raises(MpcError, match="ana/missing"):
        push_space(["ana/missing"], "ana/demo")
    assert not hub.repos
