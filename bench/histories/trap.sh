#!/usr/bin/env bash
# The careful script among the contenders. It keeps the engine out of reach of signals to its own
# group, passes on exactly one stop request, and waits until the engine has really ended.
engine=
asked=

# shellcheck disable=SC2329 # The trap calls it.
stop() {
  if [ -z "$asked" ] && [ -n "$engine" ]; then kill -TERM "$engine"; fi
  asked=1
}
trap stop INT TERM HUP

if [ -n "$asked" ]; then exit 143; fi
setsid "$@" </dev/null &
engine=$!

# A trapped signal makes `wait` return early.
while wait "$engine"; status=$?; kill -0 "$engine" 2>/dev/null; do :; done
exit "$status"
