#!/bin/sh
# Fails unless the awaitscope on the PATH records a shell's loop, with whole and named stacks.
set -eu

# shellcheck disable=SC2016
awaitscope record -F 499 -o loop.folded -- sh -c 'i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done'
whole=$(awk '/__libc_start_main/ { sum += $NF } END { print sum + 0 }' loop.folded)
echo "$(command -v awaitscope): $whole whole stacks"
[ "$whole" -ge 20 ]
