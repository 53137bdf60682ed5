# Compares a pull request with its base. This runs the pull request's code, so it can only read.
# tunewatch-comment.yml writes the comment.
name: tunewatch

on: pull_request

permissions:
  contents: read

concurrency:
  group: tunewatch-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  # Where pip finds tunewatch. The repository's variable of this name takes its place.
  DEFAULT_SOURCE: __SOURCE__
  # The metrics that fail the check, as "time,peak_memory,numerics". Without any, those of the
  # "fail_on" setting do, or else all.
  FAIL_ON: __FAIL_ON__

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      # This is the pull request merged into its base, which is its first parent.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          submodules: recursive
          persist-credentials: false

      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: __PYTHON__

      - name: Install
        id: install
        env:
          TUNEWATCH_SOURCE: ${{ vars.TUNEWATCH_SOURCE || env.DEFAULT_SOURCE }}
          VIRTUAL_ENV: ${{ runner.temp }}/venv
        run: |
          : "${TUNEWATCH_SOURCE:?set this repository variable to the git or wheel address of tunewatch}"
          python -m pip install --quiet uv
          uv venv --python python "$VIRTUAL_ENV"
          __INSTALL__
          echo "$VIRTUAL_ENV/bin" >>"$GITHUB_PATH"
          echo "packages=$(uv pip freeze | sha256sum | cut -c1-16)" >>"$GITHUB_OUTPUT"

      # An overlay fits only the packages that it was made over.
      - uses: actions/cache/restore@v4
        id: overlays
        with:
          path: __OVERLAYS__
          key: tunewatch-${{ steps.python.outputs.python-version }}-${{ steps.install.outputs.packages }}-${{ github.sha }}
          restore-keys: tunewatch-${{ steps.python.outputs.python-version }}-${{ steps.install.outputs.packages }}-

      - name: Compare
        working-directory: __FOLDER__
        run: |
          mkdir -p "$RUNNER_TEMP/result"
          tunewatch compare 'commit=HEAD^1' commit=HEAD >"$RUNNER_TEMP/result/result.json" \
            --json --output "$GITHUB_STEP_SUMMARY" --html "$RUNNER_TEMP/result/result.html" \
            --budget 40min ${FAIL_ON:+--fail-on "$FAIL_ON"}__SCRIPT__

      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.overlays.outputs.cache-hit != 'true' && steps.install.outcome == 'success' }}
        with:
          path: __OVERLAYS__
          key: ${{ steps.overlays.outputs.cache-primary-key }}

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: tunewatch
          path: ${{ runner.temp }}/result
          overwrite: true
          if-no-files-found: ignore
