#!/usr/bin/env bash
# Installs torquefit outside the checkout and runs the demo, for each Python given: from a wheel and
# from the last commit's git URL, each with and without a C compiler.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

for python in "$@"; do
  "$python" -m venv --clear venv
  pip="$work/venv/bin/python -m pip --quiet --disable-pip-version-check"
  $pip wheel --no-deps --wheel-dir dist "$root"
  for source in dist/torquefit-*.whl "git+file://$root"; do
    $pip uninstall --yes torquefit 2>/dev/null
    $pip install "$source"
    # The second search path holds nothing but the environment, so no compiler is found.
    for compiler in with without; do
      search="$work/venv/bin"
      [ "$compiler" = without ] || search="$search:$PATH"
      rm -rf demo cache
      start=$SECONDS
      PATH="$search" TORQUEFIT_CACHE=cache torquefit demo --out demo >log 2>&1 || { cat log; exit 1; }
      if [ "$compiler" = without ]; then grep -q "C compiler" log; fi
      tail -n 1 log | grep -q demo/report.html
      grep -q "Good fit" demo/report.html
      cc -std=c99 demo/c/*.c -lm -o self-test
      ./self-test >/dev/null
      echo "ok: $("$python" --version), ${source%%[/+]*}, $compiler a C compiler, $((SECONDS - start)) s"
    done
  done
done
