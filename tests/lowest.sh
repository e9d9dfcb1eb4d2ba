#!/usr/bin/env bash
# Installs the lowest version that pyproject.toml allows of each dependency, and runs the tests on
# those. Arguments go to pytest. The tools of the tests and indirect dependencies are the newest.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${LOWEST_VENV:-.venv-lowest}

"${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/python" - >"$venv/lowest.txt" <<'END'
import re, tomllib
with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
for line in sum(project["optional-dependencies"].values(), project["dependencies"]):
    if ">=" in line:
        print(re.sub(r"\[.*\]", "", line).replace(">=", "==", 1))
END
"$venv/bin/python" -m pip install --quiet --constraint "$venv/lowest.txt" --editable '.[test]'
OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 "$venv/bin/pytest" -q "$@"
