#!/usr/bin/env bash
# overrun.sh EXAMPLE SANITIZER: guard mode must name the block, and compute-sanitizer the kernel.
set -u
export GPUALLOC_GUARD=1
guarded=$("$1" 2>&1)
echo "$guarded"
grep -q "no NVIDIA driver" <<<"$guarded" && exit 77
grep -q "overrun: the 1000-byte device block at .* (pixels) was written at offset 1000" <<<"$guarded" || exit 1
sanitized=$("$2" --nvtx yes "$1" 2>&1)
echo "$sanitized"
grep -A1 "Invalid __global__ write of size 1" <<<"$sanitized" | grep -q off_by_one && ! grep -qE "Warning|INVALID_CONTEXT" <<<"$sanitized"
