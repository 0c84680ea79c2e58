# Concourse, with the state in the backend that your configuration names. See docs/ci/concourse.md.
#
# ((tools_image)) holds terraform and tfbelay: see ../image/Dockerfile.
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

jobs:
  - name: apply
    serial: true
    plan:
      - in_parallel:
          - get: source
            trigger: true
          - get: tools

      - task: apply
        image: tools
        timeout: 1h
        config:
          platform: linux
          inputs: [{ name: source }]
          # recover reaches the backend through the initialised directory, so source is an output too.
          outputs: [{ name: source }, { name: runs }]
          params: &credentials
            AWS_REGION: ((aws_region))
            AWS_ACCESS_KEY_ID: ((aws_access_key_id))
            AWS_SECRET_ACCESS_KEY: ((aws_secret_access_key))
          run:
            path: tfbelay
            args:
              - --run-dir=runs
              # Ahead of the task's limit: its own timeout leaves the engine minutes, not seconds.
              - --timeout=50m
              - --
              - sh
              - -ec
              - |
                cd source
                terraform init -input=false
                terraform apply -input=false -auto-approve

        ensure:
          task: recover
          image: tools
          timeout: 5m
          config:
            platform: linux
            inputs: [{ name: source }, { name: runs }]
            params: *credentials
            run:
              path: tfbelay
              # No --assume-dead: on Concourse an engine can outlive its task.
              args: [recover, --run-dir=runs]
