"""`sdk/generate.py --check` notices each way in which the packages can fall behind."""

import json
import shutil
import subprocess
import sys

import pytest
from servers import ROOT


def add_field(document):
    document["components"]["schemas"]["Part"]["properties"]["colour"] = {"type": "string"}


def add_route(document):
    document["paths"]["/v1/colours"] = {"get": {}}


def add_parameter(document):
    document["paths"]["/v1/jobs/{id}/cancel"]["post"]["parameters"].append({"name": "colour", "in": "query"})


@pytest.mark.parametrize(
    ("change", "advice"),
    [(add_field, "run sdk/generate.py"), (add_route, '"GET /v1/colours"'), (add_parameter, "send `colour`")],
)
def test_a_change_of_the_api_is_noticed_in_both_packages(tmp_path, change, advice):
    shutil.copytree(ROOT / "sdk", tmp_path / "sdk", ignore=shutil.ignore_patterns("node_modules"))
    document = json.loads((ROOT / "openapi/openapi.json").read_text())
    change(document)
    (tmp_path / "openapi").mkdir()
    (tmp_path / "openapi/openapi.json").write_text(json.dumps(document))
    run = subprocess.run(
        [sys.executable, tmp_path / "sdk/generate.py", "--check"], capture_output=True, text=True, check=False
    )
    named = [line.split("/")[1] for line in run.stderr.splitlines() if advice in line]
    assert run.returncode == 1 and set(named) == {"python", "typescript"}, run.stderr
