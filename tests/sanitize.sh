#!/usr/bin/env bash
# sanitize.sh SANITIZER TEST-PROGRAM GROUP: the C tests must pass under compute-sanitizer, with no error or warning.
# They make driver calls fail on purpose, so those are not reported.
set -u
"$2" 'blocks.size_zero*' >/dev/null || exit
output=$("$1" --report-api-errors no --target-processes application-only --error-exitcode 1 "$2" "$3.*" 2>&1)
status=$?
head -n 200 <<<"$output"
((status == 0)) && ! grep -q '== Warning' <<<"$output"
