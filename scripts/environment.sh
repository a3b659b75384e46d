# shellcheck shell=bash
# Sourced by the other scripts: `use_environment FOLDER [EXTRAS]` installs this clone there.
# PYTHON picks the interpreter.

use_environment() {
  local folder=$1 extras=${2:+[$2]}
  local stamp
  stamp="$PWD $extras $(cksum < pyproject.toml)"
  [ -x "$folder/bin/python" ] || "${PYTHON:-python3}" -m venv "$folder"
  export PATH="$PWD/$folder/bin:$PATH"
  if ! grep -qxF "$stamp" "$folder/installed" 2> /dev/null; then
    echo "Installing draftdock$extras into $folder" >&2
    python -m pip install --quiet --editable ".$extras" 2> "$folder/pip.log" ||
      { cat "$folder/pip.log" >&2; return 1; }
    echo "$stamp" >> "$folder/installed"
  fi
}
