#!/bin/sh
# Installs those of Debian's packages that are missing. On another system it only names them.
# Usage: install-packages.sh build|test|bench|sanitize|lint...
set -eu

packages=
for group in "$@"; do
    case $group in
    build)
        packages="$packages ca-certificates make cmake ninja-build ccache g++ clang-19 lld-19
            llvm-19-dev liblld-19-dev zlib1g-dev libzstd-dev libprotozero-dev libcli11-dev
            libfmt-dev nlohmann-json3-dev libzip-dev libxxhash-dev libsqlite3-dev libeigen3-dev
            libstb-dev libexif-dev libgtest-dev libgmock-dev python3-venv python3-dev
            wasi-libc libclang-rt-19-dev-wasm32" ;;
    test)
        packages="$packages openmpi-bin qemu-user libc6-dev-arm64-cross gcc-aarch64-linux-gnu
            pocl-opencl-icd ocl-icd-libopencl1 musl-tools nodejs chromium wine wine64
            gcc-mingw-w64-x86-64-win32" ;;
    bench) packages="$packages dataset-fashion-mnist espeak-ng jargon-text openmpi-bin" ;;
    sanitize) packages="$packages libclang-rt-19-dev" ;;
    lint) packages="$packages clang-format-19 clang-tidy-22 clang-tools-22" ;;
    *) echo "$0: unknown group '$group'" >&2; exit 2 ;;
    esac
done

if ! command -v apt-get >/dev/null; then
    echo "This needs your system's equivalents of these Debian packages:" $packages >&2
    exit 0
fi

missing=
for package in $packages; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
        missing="$missing $package"
done
[ -n "$missing" ] || exit 0

sudo=
if [ "$(id -u)" != 0 ]; then
    if ! command -v sudo >/dev/null; then
        echo "As root, please run: apt-get install$missing" >&2
        exit 1
    fi
    sudo=sudo
fi

echo "Installing${sudo:+ with sudo}:$missing" >&2
# One unreachable source need not stop us: the install says if it matters.
$sudo apt-get update -qq || true
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >&2
