#!/bin/sh
# Compiles a crate of the workspace with clippy. The host's test binaries are not worth optimizing,
# and cargo has no setting that tells them from the libraries that they test.
case " $* " in
*" --target "*) exec clippy-driver "$@" ;;
*" --test "*) exec clippy-driver "$@" -Copt-level=0 ;;
*) exec clippy-driver "$@" ;;
esac
