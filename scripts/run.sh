#!/usr/bin/env bash
# run.sh [STRESS OPTIONS]: installs what is missing, builds, and runs the stress harness.
# shellcheck source=scripts/lib/setup.sh
source "$(dirname "$0")/lib/setup.sh"
need "${to_run[@]}"
build build
exec lua5.4 "$root/scripts/stress.lua" "$@"
