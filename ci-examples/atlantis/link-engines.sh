#!/bin/sh
# Usage: link-engines.sh ENGINES LINKS
#
# For each engine in the directory ENGINES, makes a link of that name to tfbelay in the directory LINKS.
# With LINKS first on its PATH, Atlantis starts tfbelay, and tfbelay starts the engine of that name.
set -eu
engines=$1
links=$2
tfbelay=$(command -v tfbelay)

mkdir -p "$links"
for engine in "$engines"/terraform "$engines"/terraform[0-9]* "$engines"/tofu "$engines"/tofu[0-9]*; do
  if [ -x "$engine" ]; then
    ln -sf "$tfbelay" "$links/${engine##*/}"
  fi
done
