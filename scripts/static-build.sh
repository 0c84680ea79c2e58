#!/usr/bin/env bash
# Sourced by scripts/package and scripts/check-packages. With the same target, flags and
# target directory, the dependencies compile once for both.

target=$(rustc -vV | sed -n 's/^host: //p')
case $target in
  *-linux-*) ;;
  *) echo "the packages are built on Linux, and this is $target" >&2 && exit 1 ;;
esac

# An explicit target keeps crt-static away from procedural macros, which cannot be static.
export CARGO_BUILD_TARGET=$target
export RUSTFLAGS="-C target-feature=+crt-static"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
export STATIC_BINARY=dist/tfbelay-linux-${target%%-*}
