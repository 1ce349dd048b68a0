#!/bin/sh
# Packs MiniTVM, the GPU tests and the GPU race into dist/minitvm-gpu-kit.tar.xz.
# Usage, from the root: pack-gpu-kit.sh WHEEL PYTHON_VERSION
set -eu

wheel=$1
version=$2
name=minitvm-gpu-kit
archive=dist/$name.tar.xz
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
kit=$scratch/$name

add_packages() {
    folder=$1
    shift
    .venv/bin/python -m pip install -q --disable-pip-version-check --root-user-action=ignore \
        --no-compile --no-warn-conflicts --only-binary=:all: --python-version "$version" \
        --upgrade --target "$kit/$folder" "$@"
}
add_packages packages --no-deps "$wheel"
add_packages packages 'nanobind-backend<2' 'pytest>=9' pytest-xdist
# The machine's own copies of these come first, since they suit its NumPy, onnx and PyTorch.
add_packages spare --no-deps ml_dtypes onnx-ir 'onnxscript!=0.5.6'

# The tests read their settings in pyproject.toml, and the supported operators in docs/onnx.md.
git ls-files LICENSE pyproject.toml docs/onnx.md bench/gpu.py tests/conftest.py tests/gpu \
    tests/support | xargs cp --parents -t "$kit"
cp scripts/gpu_kit.py "$kit/run.py"
git describe --always --dirty >"$kit/COMMIT"

mkdir -p dist
tar -C "$scratch" --owner=0 --group=0 -cJf "$archive" "$name"
bytes=$(wc -c <"$archive")
echo "$archive: $((bytes / 1000000)) MB"
if [ "$bytes" -ge 60000000 ]; then
    echo "$0: the kit must stay under 60 MB" >&2
    exit 1
fi
