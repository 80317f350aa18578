#!/bin/sh
# Usage: conda-env.sh DIR SPEC...
# Creates a conda-forge environment in DIR unless it is there, and prints the path of its Python.
set -eu
mkdir -p "$(dirname "$1")"
prefix=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
shift

if [ "$(cat "$prefix/.specs" 2>/dev/null)" != "$*" ]; then
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "Getting $* needs micromamba or conda, and neither is on PATH." >&2
    exit 1
  }
  echo "Installing $* from conda-forge into $prefix" >&2
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$@" >&2
  echo "$*" >"$prefix/.specs"
fi
echo "$prefix/bin/python"
