# GitHub Actions, on the runner's host. See docs/ci/github-actions.md.
#
# Repository variables: TFBELAY_URL (where you keep the static binary) and TFBELAY_SHA256.
name: Terraform

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: terraform
  cancel-in-progress: false

jobs:
  apply:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5

      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_version: 1.15.5

      - name: Install tfbelay
        env:
          URL: ${{ vars.TFBELAY_URL }}
          SHA256: ${{ vars.TFBELAY_SHA256 }}
        run: |
          curl -fsSL --create-dirs -o "$RUNNER_TEMP/bin/tfbelay" "$URL"
          echo "$SHA256  $RUNNER_TEMP/bin/tfbelay" | sha256sum --check
          chmod +x "$RUNNER_TEMP/bin/tfbelay"
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"

      # As the step's shell, tfbelay is the process that GitHub signals.
      # Its own timeout comes ahead of the job's and leaves the engine minutes, not seconds.
      - name: Apply
        shell: tfbelay --timeout 50m -- bash -e {0}
        run: |
          terraform init -input=false
          terraform apply -input=false -auto-approve

      - name: Recover
        if: always()
        run: tfbelay recover
