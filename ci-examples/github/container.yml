# GitHub Actions, in a `container:` job. See docs/ci/github-actions.md.
#
# Repository variable: TOOLS_IMAGE, which holds terraform and tfbelay (../image/Dockerfile).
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
    container: ${{ vars.TOOLS_IMAGE }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5

      - name: Apply
        shell: tfbelay --timeout 50m -- bash -e {0}
        run: |
          terraform init -input=false
          terraform apply -input=false -auto-approve

      # Not optional here. A cancel sends no signal into the container: this step stops the run.
      - name: Recover
        if: always()
        run: tfbelay recover
