#!/usr/bin/env bash
# Everything that needs a GPU, in at most 10 minutes and with no network: ci/gpu.sh [stage ...]
# PYTHON names an interpreter that has CuPy, pandas, pytest and the package's dependencies.
exec "${PYTHON:-python3}" "$(dirname "$0")/gpu.py" "$@"
