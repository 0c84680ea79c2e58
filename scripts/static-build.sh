#!/usr/bin/env bash
# Sourced by scripts/package and scripts/check-packages, in the repository's root. With the same
# target, flags and target directory, the dependencies compile once for both.

host=$(rustc -vV | sed -n 's/^host: //p')
case $host in
  *-linux-*) ;;
  *) echo "the packages are built on Linux, and this is $host" >&2 && exit 1 ;;
esac

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# An explicit target keeps crt-static away from procedural macros, which cannot be static.
export CARGO_BUILD_TARGET=$host
export RUSTFLAGS="-C target-feature=+crt-static"

# An x86-64 machine builds for arm64 too. Any other builds only for itself.
case $host in
  x86_64-*) export CROSS_TARGET=aarch64-unknown-linux-gnu ;;
  *) export CROSS_TARGET= ;;
esac

# The release's file for the target $1. The action asks for it by what `uname -m` prints.
static_binary() {
  echo "dist/tfbelay-linux-${1%%-*}"
}

# cargo, for CROSS_TARGET, with the tools that `scripts/setup arm64` installs.
cross_cargo() {
  local tools=$PWD/.cache/tools
  local prefix=$tools/arm64-tools/bin/aarch64-conda-linux-gnu
  CARGO_BUILD_TARGET=$CROSS_TARGET RUSTC=$tools/cross-rust/bin/rustc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$prefix-gcc \
    CC_aarch64_unknown_linux_gnu=$prefix-gcc AR_aarch64_unknown_linux_gnu=$prefix-ar \
    cargo "$@"
}
