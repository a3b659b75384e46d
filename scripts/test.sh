#!/usr/bin/env bash
# Installs draftdock and its test dependencies into .venv, and runs the tests that need only pip.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/environment.sh
use_environment .venv test

exec python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
