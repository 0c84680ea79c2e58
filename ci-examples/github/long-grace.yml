# GitHub Actions, for creates that need more than ten seconds to wind down.
# See docs/ci/github-actions.md.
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
    # Longer than GitHub waits for a step, shorter than it waits for a cancelled job.
    env:
      TFBELAY_GRACE: 3m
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

      # GitHub kills this step ten seconds after a cancel. The engine goes on winding down...
      - name: Apply
        shell: tfbelay --timeout 50m -- bash -e {0}
        run: |
          terraform init -input=false
          terraform apply -input=false -auto-approve

      # ...and this step keeps the job open until it has.
      - name: Recover
        if: always()
        run: tfbelay recover
