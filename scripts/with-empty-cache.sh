#!/bin/sh
# Runs a command with a cache of compiled models that is thrown away afterwards.
set -eu

MINITVM_CACHE=$(mktemp -d)
export MINITVM_CACHE
trap 'rm -rf "$MINITVM_CACHE"' EXIT
trap 'exit 130' INT TERM
"$@"
