name: noslip
description: Gate an LLM agent's quality, with a summary, annotations, a comment and a report.
branding:
  icon: shield
  color: green

inputs:
  config:
    description: The config file.
    default: noslip.yaml
  tier:
    description: By default pr on a pull request, merge in the merge queue, and nightly elsewhere.
    default: ""
  base:
    description: >-
      The ref that the change would merge into; by default the pull request's or the merge queue's.
      Check out with fetch-depth 0.
    default: ""
  alert:
    description: Whether to send the verdict to the config's alerts.
    default: "false"
  args:
    description: More arguments for `noslip run`, separated by spaces.
    default: ""
  name:
    description: Names the caches and artifacts. Give each use in one workflow its own.
    default: noslip
  github-token:
    description: For the comment, which needs the pull-requests write permission.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, fail, inconclusive or error.
    value: ${{ steps.gate.outputs.verdict }}
  exit-code:
    description: The exit code of `noslip run`.
    value: ${{ steps.gate.outputs.exit-code }}
  run:
    description: The path of the portable run, for `noslip ci promote`.
    value: ${{ runner.temp }}/${{ inputs.name }}/run.jsonl
  report-url:
    description: The address of the HTML report.
    value: ${{ steps.report.outputs.artifact-url }}

runs:
  using: composite
  steps:
    - name: Install noslip, unless the project has
      id: setup
      shell: bash
      env:
        CONFIG: ${{ inputs.config }}
      run: |
        command -v noslip > /dev/null || python -m pip install "$GITHUB_ACTION_PATH"
        folder="$(dirname "$CONFIG")/.noslip"
        echo "state=${folder#./}" >> "$GITHUB_OUTPUT"
    - name: Restore the default branch's runs
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.setup.outputs.state }}/runs.db*
        key: ${{ inputs.name }}.runs.${{ github.run_id }}.${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}.runs.
    - name: Restore cached calls
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.setup.outputs.state }}/cache.db*
        key: ${{ inputs.name }}.cache.${{ github.run_id }}.${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}.cache.
    - name: Gate
      id: gate
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        CONFIG: ${{ inputs.config }}
        TIER: >-
          ${{ inputs.tier || (github.event.pull_request && 'pr')
          || (github.event.merge_group && 'merge') || 'nightly' }}
        BASE: >-
          ${{ inputs.base || github.event.merge_group.base_sha
          || (github.base_ref && format('origin/{0}', github.base_ref)) || '' }}
        ALERT: ${{ inputs.alert == 'true' && '--alert' || '' }}
        ARGS: ${{ inputs.args }}
        OUT: ${{ runner.temp }}/${{ inputs.name }}
      run: |
        read -r -a more <<< "$ARGS"
        exec noslip run -c "$CONFIG" --tier "$TIER" ${BASE:+--base "$BASE" --allow-new-suites} ${ALERT:+"$ALERT"} \
          -o "$OUT-report.html" -o "$OUT/run.jsonl" -o "$OUT/summary.json" -o "$OUT/junit.xml" \
          "${more[@]}"
    - name: Drop old runs
      if: always() && !github.event.pull_request && !github.event.merge_group
      continue-on-error: true
      shell: bash
      env:
        CONFIG: ${{ inputs.config }}
      run: noslip prune -c "$CONFIG" --keep-days 14
    - name: Save the runs
      if: always() && !github.event.pull_request && !github.event.merge_group
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.setup.outputs.state }}/runs.db*
        key: ${{ inputs.name }}.runs.${{ github.run_id }}.${{ github.run_attempt }}
    - name: Save cached calls
      if: always()
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ steps.setup.outputs.state }}/cache.db*
        key: ${{ inputs.name }}.cache.${{ github.run_id }}.${{ github.run_attempt }}
    - name: Upload the report
      id: report
      if: always()
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        path: ${{ runner.temp }}/${{ inputs.name }}-report.html
        archive: false
        overwrite: true
    - name: Upload the run
      if: always()
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.name }}-run
        path: ${{ runner.temp }}/${{ inputs.name }}
        overwrite: true
