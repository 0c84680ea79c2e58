# Each line of input is "SECONDS GROUP...", and replaces the one before. When the input ends, the
# engine's process groups get an interrupt after SECONDS, and are killed after twice that again.
trap '' HUP INT QUIT TERM
PATH=$PATH:/usr/bin:/bin
umask 077

step=0 groups=
while read -r new_step new_groups; do
  step=$new_step groups=$new_groups
done
[ -n "$groups" ] || exit 0

# Succeeds if any of the groups still has a process.
signal() {
  found=1
  for group in $groups; do
    if kill "-$1" "-$group"; then found=0; fi
  done
  return "$found"
}

if [ "$step" != 0 ]; then
  # Leave as soon as the engine has, since its group's number may then be used again.
  (
    while signal 0; do sleep 0.2; done
    kill -KILL "-$$"
  ) &
  sleep "$step"
  # A second interrupt would make the engine exit without saving. Whoever sends the first makes this file.
  if (set -C && : >"$INTERRUPTED"); then signal INT; fi
  sleep "$step"
  sleep "$step"
fi
signal KILL
kill -KILL "-$$"
