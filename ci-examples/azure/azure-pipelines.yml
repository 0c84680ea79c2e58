# Azure Pipelines. See docs/ci/others.md.
#
# Pipeline variables: TFBELAY_URL (where you keep the static binary) and TFBELAY_SHA256.
# The agent has terraform on its PATH.
trigger:
  batch: "true"
  branches:
    include: [main]

jobs:
  - job: apply
    pool:
      vmImage: ubuntu-latest
    timeoutInMinutes: "60"
    cancelTimeoutInMinutes: "5"
    steps:
      - bash: |
          set -e
          curl -fsSL --create-dirs -o "$AGENT_TEMPDIRECTORY/bin/tfbelay" "$TFBELAY_URL"
          echo "$TFBELAY_SHA256  $AGENT_TEMPDIRECTORY/bin/tfbelay" | sha256sum --check
          chmod +x "$AGENT_TEMPDIRECTORY/bin/tfbelay"
          echo "##vso[task.prependpath]$AGENT_TEMPDIRECTORY/bin"
        displayName: Install tfbelay

      # The task passes a signal to its own shell and no further, hence exec.
      - bash: |
          exec tfbelay --timeout 50m --timeout-grace 7m -- sh -ec '
            terraform init -input=false
            terraform apply -input=false -auto-approve
          '
        displayName: Apply

      - bash: tfbelay recover
        displayName: Recover
        condition: always()
