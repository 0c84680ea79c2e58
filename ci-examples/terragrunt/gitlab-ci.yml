# Terragrunt, several units at once. The two commands serve on any system: see docs/scripts.md.
#
# CI/CD variable: TOOLS_IMAGE, which holds terraform and tfbelay (../image/Dockerfile) and terragrunt.
apply:
  image: $TOOLS_IMAGE
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  resource_group: terragrunt
  interruptible: false
  timeout: 2h
  variables:
    TG_TF_PATH: terraform
    TG_NON_INTERACTIVE: "true"
    TFBELAY_RUN_DIR: ${CI_PROJECT_DIR}.tfbelay
    TFBELAY_DEADLINE: auto
  script:
    # Each unit's engine is supervised, under one deadline and one stop.
    - tfbelay -- terragrunt run --all apply
  after_script:
    - tfbelay recover --assume-dead
