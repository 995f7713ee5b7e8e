#!/usr/bin/env bash
# test.sh [CTEST OPTIONS]: installs what is missing, builds, and runs every test. Without a GPU, those that
# need one are listed as skipped.
# shellcheck source=scripts/lib/setup.sh
source "$(dirname "$0")/lib/setup.sh"
need "${to_test[@]}"
build build --preset test
exec ctest --test-dir "$root/build" --output-on-failure --parallel "$(nproc)" "$@"
