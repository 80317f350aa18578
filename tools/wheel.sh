#!/usr/bin/env bash
# Usage: tools/wheel.sh PYTHON FOLDER
# Writes the sdist into FOLDER, and a manylinux wheel that is built from it. The wheel gets the
# oldest tag that auditwheel finds it to fit.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

# With the compiler, flags and relative paths of `make`, ccache has most objects already.
export TMPDIR=$work CCACHE_BASEDIR=$work CCACHE_NOHASHDIR=1 CXX=${CXX:-c++}
export SKBUILD_BUILD_DIR=build/wheel
export SKBUILD_CMAKE_DEFINE="PYINTERP_WERROR=${WERROR:-OFF};PYINTERP_MANYLINUX=ON"

"$1" -m venv "$work/tools"
export PATH=$work/tools/bin:$PATH
pip install --quiet --disable-pip-version-check auditwheel build cmake ninja patchelf
python -P -m build --quiet --outdir "$work/dist" "$checkout"
auditwheel repair --wheel-dir "$2" "$work"/dist/*.whl
mv "$work"/dist/*.tar.gz "$2"
