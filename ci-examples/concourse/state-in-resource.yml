# Concourse, with the state file kept in a resource. See docs/ci/concourse.md.
#
# ((tools_image)) holds terraform and tfbelay: see ../image/Dockerfile.
# ((state_bucket)) is private and has versioning turned on.
resources:
  - name: source
    type: git
    source:
      uri: ((source_uri))
      branch: main

  - name: tools
    type: registry-image
    source:
      repository: ((tools_image))

  - name: state
    type: s3
    source:
      bucket: ((state_bucket))
      region_name: ((aws_region))
      access_key_id: ((aws_access_key_id))
      secret_access_key: ((aws_secret_access_key))
      private: true
      versioned_file: terraform.tfstate
      # The first build gets an empty file, which means "no state yet".
      initial_version: none

jobs:
  - name: apply
    # Nothing else locks a state that lives in a resource.
    serial: true
    plan:
      - in_parallel:
          - get: source
            trigger: true
          - get: tools
          - get: state

      - task: apply
        image: tools
        timeout: 1h
        config:
          platform: linux
          inputs: [{ name: source }, { name: state }]
          # Outputs survive an abort, so the run directory is one of them.
          outputs: [{ name: new-state }, { name: runs }]
          params:
            AWS_REGION: ((aws_region))
            AWS_ACCESS_KEY_ID: ((aws_access_key_id))
            AWS_SECRET_ACCESS_KEY: ((aws_secret_access_key))
          run:
            path: tfbelay
            args:
              - --run-dir=runs
              # Ahead of the task's limit: its own timeout leaves the engine minutes, not seconds.
              - --timeout=50m
              - --timeout-grace=7m
              - --
              - sh
              - -ec
              - |
                cd source
                terraform init -input=false
                terraform apply -input=false -auto-approve \
                  -state=../state/terraform.tfstate -state-out=../new-state/terraform.tfstate

        ensure:
          task: recover
          image: tools
          timeout: 5m
          config:
            platform: linux
            inputs: [{ name: source }, { name: state }, { name: new-state }, { name: runs }]
            # What recover mends reaches the put only as an output.
            outputs: [{ name: new-state }]
            run:
              path: tfbelay
              args: [recover, --run-dir=runs]

          # recover fails when an object needs a person. The state must go up all the same.
          ensure:
            do:
              - task: check
                image: tools
                config:
                  platform: linux
                  inputs: [{ name: new-state }]
                  run:
                    path: tfbelay
                    args: [check, new-state/terraform.tfstate]
              - put: state
                inputs: [new-state]
                params:
                  file: new-state/terraform.tfstate
