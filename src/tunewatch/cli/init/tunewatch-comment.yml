# Puts the result of tunewatch.yml on its pull request. This one can write, so it checks nothing out,
# uses no cache, and reads the result as data. GitHub runs it from the default branch alone.
name: tunewatch comment

on:
  workflow_run:
    workflows: [tunewatch]
    types: [completed]

permissions:
  actions: read
  pull-requests: write

concurrency: tunewatch-comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}

env:
  # Where pip finds tunewatch. The repository's variable of this name takes its place.
  DEFAULT_SOURCE: __SOURCE__

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request' &&
      contains(fromJSON('["success", "failure", "timed_out"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: __PYTHON__

      - name: Install
        env:
          TUNEWATCH_SOURCE: ${{ vars.TUNEWATCH_SOURCE || env.DEFAULT_SOURCE }}
        run: |
          : "${TUNEWATCH_SOURCE:?set this repository variable to the git or wheel address of tunewatch}"
          python -m pip install --quiet uv
          echo torch >"$RUNNER_TEMP/excluded.txt"
          uv pip install --system --excludes "$RUNNER_TEMP/excluded.txt" "tunewatch @ $TUNEWATCH_SOURCE"

      # A run that has left no result gets a comment too, so that an older verdict does not stay.
      - uses: actions/download-artifact@v5
        continue-on-error: true
        with:
          name: tunewatch
          path: ${{ runner.temp }}/result
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}

      - name: Comment
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: tunewatch comment "$RUNNER_TEMP/result/result.json"
