#!/bin/sh
# Build both images and test them; arguments go to pytest. It installs nothing and leaves no image.
# docs/container.md lists the settings.
set -eu
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
if ! "$python" -c 'import draftdock, psutil, pytest' 2>/dev/null; then
    echo "$python lacks the test dependencies: pip install -e '.[test]', or set PYTHON" >&2
    exit 2
fi
"$python" -c 'from tests.support.images import choose_builder; choose_builder()' || exit 2
exec "$python" -m pytest -m system tests/end_to_end/test_image.py "$@"
