#!/usr/bin/env bash
# Installs outside the checkout in each way that the manual gives, and runs the main job from each copy.
# It takes the last commit, and the packages of a finished build.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export GPUALLOC_BACKEND=sim CMAKE_BUILD_PARALLEL_LEVEL=$(($(nproc)))

quietly() {
    "$@" >log 2>&1 || { cat log; exit 1; }
}

# main_job FOLDER-OF-COMMANDS
main_job() {
    GPUALLOC_TRACE=trace.csv quietly "$1/gpualloc-stress" --ops 300 --memory 16MiB
    quietly "$1/gpualloc-replay" trace.csv --html page.html
    grep -q peak_live_bytes page.html
}

# consume NAME CMAKE-OPTION...
consume() {
    quietly cmake -S "$root/tests/consumer" -B "$@"
    quietly cmake --build "$1"
    quietly ctest --test-dir "$1" --output-on-failure --no-tests=error
}

echo "== an archive, unpacked anywhere: the commands, CMake's package and pkg-config"
quietly cpack --config "$root/build/CPackConfig.cmake" -B packages
mkdir "a prefix"
tar -xf packages/*.tar.gz -C "a prefix" --strip-components 1
main_job "a prefix/bin"
mv "a prefix" prefix
consume found -DCMAKE_PREFIX_PATH="$work/prefix"
# shellcheck disable=SC2046
cc "$root/tests/consumer/main.c" $(PKG_CONFIG_PATH=$work/prefix/lib/pkgconfig pkg-config --cflags --libs gpualloc) -o plain
LD_LIBRARY_PATH=prefix/lib ./plain
readelf -d prefix/lib/libgpualloc.so | grep -q 'SONAME.*libgpualloc\.so\.[0-9]'
test -z "$(nm -D --defined-only prefix/lib/libgpualloc.so | grep -v ' gpualloc_')"

echo "== a Debian package"
dpkg-deb -x packages/*.deb deb
main_job deb/usr/bin

echo "== FetchContent, from a git URL"
consume fetched -DURL="file://$root" -DTAG="$(git -C "$root" rev-parse HEAD)" -DGPUALLOC_CUDA=OFF

echo "== LuaRocks"
git clone -q "file://$root" clone
(cd clone && quietly luarocks --lua-version 5.4 --tree "$work/rocks" make --deps-mode none)
(eval "$(luarocks --lua-version 5.4 --tree "$work/rocks" path)" && main_job rocks/bin)

echo "== pip, from a git URL"
python3 -m venv venv
quietly venv/bin/pip install "git+file://$root#subdirectory=python"
venv/bin/python -m unittest discover -v "$root/python/tests"
