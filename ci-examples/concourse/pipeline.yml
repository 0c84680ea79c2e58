# Concourse: plan, approve, apply, with the tasks in tasks/. See docs/ci/concourse.md.
#
# Replace OWNER with the account that holds tfbelay's repository.
# ((tools_image)) holds terraform and tfbelay: see ../image/Dockerfile.
# ((aws_role_arn)) trusts Concourse's OIDC provider. The configuration has an s3 backend.
# ((plan_bucket)) is private and has versioning turned on: a saved plan holds the state's secrets.
var_sources:
  - name: aws
    type: idtoken
    config:
      audience: [sts.amazonaws.com]
      expires_in: 2h

resources:
  - name: source
    type: git
    source:
      uri: ((source_uri))
      branch: main

  - name: tfbelay
    type: git
    source:
      uri: https://github.com/OWNER/tfbelay.git
      tag_filter: v0.1.0

  - name: tools
    type: registry-image
    source:
      repository: ((tools_image))

  - name: plan
    type: s3
    source:
      bucket: ((plan_bucket))
      region_name: ((aws_region))
      access_key_id: ((plan_bucket_key_id))
      secret_access_key: ((plan_bucket_secret))
      private: true
      versioned_file: tfplan

jobs:
  - name: plan
    serial_groups: [terraform]
    plan:
      - in_parallel:
          - get: source
            trigger: true
          - get: tfbelay
          - get: tools

      # If an earlier build lost its worker, the plan first repairs the state from the store.
      - task: plan
        file: tfbelay/ci-examples/concourse/tasks/plan.yml
        image: tools
        timeout: 1h
        params: &params
          TFBELAY_STORE: auto
          # To let applies go on after a loss that you have seen to, put the run's ID here.
          TFBELAY_DISMISS: ""
          AWS_REGION: ((aws_region))
          AWS_ROLE_ARN: ((aws_role_arn))
          # Each task trades the token for fresh credentials, so recover's have not expired.
          AWS_WEB_IDENTITY_TOKEN: ((aws:token))
        ensure:
          # With `try`, an earlier build's uncertain create is shown and does not hold up the plan.
          try: &recover
            task: recover
            file: tfbelay/ci-examples/concourse/tasks/recover.yml
            image: tools
            timeout: 10m
            params: *params

      - put: plan
        inputs: [plan]
        params:
          file: plan/tfplan

  # Nothing triggers this job. Read the plan, and then start it.
  - name: apply
    serial_groups: [terraform]
    plan:
      - in_parallel:
          - get: source
            passed: [plan]
          - get: plan
            passed: [plan]
          - get: tfbelay
          - get: tools

      - task: apply
        file: tfbelay/ci-examples/concourse/tasks/apply.yml
        image: tools
        timeout: 1h
        params: *params
        ensure: *recover
