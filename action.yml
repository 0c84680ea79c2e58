name: tfbelay
description: Supervises every later Terraform and OpenTofu command, so that a cancelled job loses no state

inputs:
  version:
    description: The release to download, such as 0.1.0. The default is the version of this action.
    default: ""
  binary:
    description: The path of a tfbelay binary to use in place of the download.
    default: ""
  timeout:
    description: Have each engine command start no new change after this long, such as 50m. The default is no limit.
    default: ""
  timeout-grace:
    description: The time that changes in flight get after the timeout. Give them what is left of timeout-minutes. The default is 2m.
    default: ""
  store:
    description: Where to keep a run off the runner (auto, or an s3, gs, az or file URL), so that the next job can repair it.
    default: ""
  journal:
    description: Set to false to record nothing of what providers answer. A killed engine can then lose finished objects.
    default: ""
  block-on-loss:
    description: Set to false to let an apply go on although it may create an earlier run's objects again.
    default: ""
  dismiss:
    description: The ID of a run that blocks applies, once you have seen to what its report names.
    default: ""

runs:
  using: node24
  main: action/main.mjs
  post: action/post.mjs
  post-if: always()

branding:
  icon: anchor
  color: purple
