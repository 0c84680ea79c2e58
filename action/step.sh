#!/bin/sh
# bash reads this file, as BASH_ENV, before the commands of each `run:` step. That is after every
# set-up action has changed the PATH, so the order of the job's `uses:` lines does not matter.
# It runs inside the step's own shell: it must not fail under `set -eu`, print, or leave names behind.

# Puts tfbelay in the place of the engine $1, whose set-up action uses the variable $2. An engine
# that is not installed gets no link, since Terragrunt and scripts choose one by which exists.
tfbelay_shim() {
  set -- "$1" "$2" "$(command -v "$1" || true)"
  if [ -z "$3" ]; then
    return
  fi
  if [ -x "$3-bin" ]; then
    # This is the wrapper of setup-terraform or setup-opentofu, which runs NAME-bin from the directory
    # in its variable. tfbelay goes behind it, so that the step keeps the wrapper's outputs and exit codes.
    export "$2=$TFBELAY_ACTION/tfbelay-shims-$1-bin"
    PATH=$TFBELAY_ACTION/tfbelay-shims-$1-bin:$PATH
  else
    PATH=$TFBELAY_ACTION/tfbelay-shims-$1:$PATH
  fi
}

if [ -n "${TFBELAY_BASH_ENV-}" ] && [ -r "$TFBELAY_BASH_ENV" ]; then
  # shellcheck source=/dev/null
  . "$TFBELAY_BASH_ENV"
fi

# An earlier step may have saved its whole environment for the job, as direnv's action does. Each step has
# a GITHUB_ENV of its own, which tells such a TFBELAY_STEP from that of a step that has been cancelled.
if [ -n "${TFBELAY_STEP-}" ] && [ -n "${GITHUB_ENV-}" ] && [ "$GITHUB_ENV" != "${TFBELAY_STEP_ENV-}" ]; then
  kill -0 "${TFBELAY_STEP%% *}" 2>/dev/null || TFBELAY_STEP=
fi

# A bash that the step starts finds TFBELAY_STEP set, and keeps the PATH that it was given.
if [ -n "${TFBELAY_ACTION-}" ] && [ -z "${TFBELAY_STEP-}" ]; then
  # A cancel signals this shell and nothing below it. So each tfbelay watches this shell, and stops
  # its engine when the shell is gone. The namespace tells it whether it can see this process ID.
  TFBELAY_STEP="$$ $(readlink /proc/self/ns/pid 2>/dev/null || true)"
  export TFBELAY_STEP TFBELAY_STEP_ENV="${GITHUB_ENV-}"
  tfbelay_shim terraform TERRAFORM_CLI_PATH
  tfbelay_shim tofu TOFU_CLI_PATH
fi
unset -f tfbelay_shim
