name: draftdock validate-sd
description: Check that a draft and a target fit together, before anything is uploaded.

inputs:
  target_checkpoint_path:
    description: The target, as a folder, hf://ORG/NAME or gs://BUCKET/PATH.
    required: true
  draft_checkpoint_path:
    description: The draft, in the same forms.
    required: true
  target_model:
    description: The target's family.
    default: auto
  draft_model:
    description: The draft's family.
    default: auto
  server:
    description: Serving metadata, as embedded, a path or an instance's URL.
    default: embedded
  api_key:
    description: The key for the instance at `server`.
    default: ""
  arguments:
    description: More flags, separated by spaces, such as `--strict --max_seq_len 8192`.
    default: ""
  report_folder:
    description: Where junit.xml, report.md and report.json are written.
    default: draftdock-reports
  artifact_name:
    description: >-
      The artifact that the reports are published as. Empty publishes none. In a matrix, the default
      gets the job's index.
    default: draftdock-reports

outputs:
  verdict:
    description: pass, fail or error. The step fails unless it is pass.
    value: ${{ steps.validate.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        update-environment: false

    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # Outside GitHub's own runners, this Python does not find its shared library by itself.
        library=$(dirname "$(dirname "$PYTHON")")/lib
        export LD_LIBRARY_PATH=$library${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        "$PYTHON" -m venv "$RUNNER_TEMP/draftdock"
        "$RUNNER_TEMP/draftdock/bin/pip" install --quiet \
          --requirement "$GITHUB_ACTION_PATH/requirements/slim.txt"
        "$RUNNER_TEMP/draftdock/bin/pip" install --quiet --no-deps "$GITHUB_ACTION_PATH"
        # Only draftdock goes on the path of later steps, and not this environment's Python.
        mkdir -p "$RUNNER_TEMP/draftdock/path"
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$LD_LIBRARY_PATH" \
          "$RUNNER_TEMP/draftdock/bin/draftdock" > "$RUNNER_TEMP/draftdock/path/draftdock"
        chmod +x "$RUNNER_TEMP/draftdock/path/draftdock"
        echo "$RUNNER_TEMP/draftdock/path" >> "$GITHUB_PATH"

    # Inputs reach the script as variables, so that no value is ever run as shell code.
    - id: validate
      shell: bash
      env:
        TARGET: ${{ inputs.target_checkpoint_path }}
        DRAFT: ${{ inputs.draft_checkpoint_path }}
        TARGET_MODEL: ${{ inputs.target_model }}
        DRAFT_MODEL: ${{ inputs.draft_model }}
        SERVER: ${{ inputs.server }}
        API_KEY: ${{ inputs.api_key }}
        ARGUMENTS: ${{ inputs.arguments }}
        REPORTS: ${{ inputs.report_folder }}
      run: |
        export SAMBANOVA_API_KEY="${API_KEY:-${SAMBANOVA_API_KEY:-}}"
        read -r -a arguments <<< "${ARGUMENTS//$'\n'/ }"
        status=0
        draftdock validate-sd --target_checkpoint_path "$TARGET" --draft_checkpoint_path "$DRAFT" \
          --format github --report "junit=$REPORTS/junit.xml" --report "json=$REPORTS/report.json" \
          --report "markdown=$REPORTS/report.md" "${arguments[@]}" || status=$?
        if [ -f "$REPORTS/report.md" ]; then cat "$REPORTS/report.md" >> "$GITHUB_STEP_SUMMARY"; fi
        case $status in 0) verdict=pass ;; 1) verdict=fail ;; *) verdict=error ;; esac
        echo "verdict=$verdict" >> "$GITHUB_OUTPUT"
        exit "$status"

    - if: ${{ !cancelled() && inputs.artifact_name != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: >-
          ${{ inputs.artifact_name == 'draftdock-reports' && strategy.job-total > 1
          && format('draftdock-reports-{0}', strategy.job-index) || inputs.artifact_name }}
        path: ${{ inputs.report_folder }}
