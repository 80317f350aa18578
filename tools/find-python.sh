#!/bin/sh
# Usage: find-python.sh [PYTHON]
# Prints the path of a Python 3.14 or later: PYTHON, else one on PATH, else one that it installs.
set -eu
root=$(dirname "$0")/..

suitable() {
  "$1" -c 'import sys; sys.exit(1) if sys.version_info < (3, 14) else print(sys.executable)' \
    2>/dev/null
}

if [ -n "${1:-}" ]; then
  suitable "$1" && exit
  echo "PYTHON=$1 is not Python 3.14 or later: $("$1" --version 2>&1)" >&2
  exit 1
fi

for python in python3.14 python3 python python3.15; do
  suitable "$python" && exit
done
sh "$root/tools/conda-env.sh" "$root/build/pythons/3.14" python=3.14 'python_abi=*=*_cp314' && exit
if command -v uv >/dev/null && uv python install --no-bin 3.14 >&2; then
  uv python find --system 3.14
  exit
fi

cat >&2 <<'END'
pyinterp needs Python 3.14 or later, and found none. Either install it, with its headers and venv
module, and run `make PYTHON=/path/to/python3.14`, or install micromamba, conda or uv and run make
again.
END
exit 1
