#!/usr/bin/env bash
# coverage.sh: prints what the C tests and a short run of the fuzzers cover of the core, the CUDA back end aside.
# shellcheck source=scripts/lib/setup.sh
source "$(dirname "$0")/lib/setup.sh"
need "${to_fuzz[@]}"
build build-coverage --preset coverage
cd "$root/build-coverage"
rm -rf profiles corpus
export LLVM_PROFILE_FILE=$PWD/profiles/%p%c.profraw # %c keeps the counts of children that never exit normally
tests/test_sim >tests.log 2>&1 || stop "$(cat tests.log)"
objects=()
for plan in api:3000 heap:3000 settings:100000; do
    target=${plan%:*}
    mkdir -p "corpus/$target"
    "fuzz/fuzz_$target" -seed=1 -runs="${plan#*:}" -max_len=4096 -len_control=0 "corpus/$target" "$root/fuzz/corpus/$target" \
        >"$target.log" 2>&1 || stop "$(tail -n 60 "$target.log")"
    objects+=(-object "fuzz/fuzz_$target")
done
llvm-profdata merge profiles/* -o all.profdata
llvm-cov report tests/test_sim "${objects[@]}" -instr-profile=all.profdata -show-region-summary=false \
    -ignore-filename-regex=/backend/cuda/ "$root/core"
