#!/bin/sh
# Installs the peers and exporters in an environment of their own, and prints its Python.
# Usage: bench/setup.sh [PYTHON_VERSION]
# The version must be the one that MiniTVM's extension module was built for.
set -eu

version=${1:-3.11}
requirements=$(dirname "$0")/requirements.txt
env=${XDG_CACHE_HOME:-$HOME/.cache}/minitvm-dev/bench-env
stamp="$version $(cat "$0" "$requirements" | cksum)"

create() {
    rm -rf "$env"
    if command -v micromamba >/dev/null; then
        # PyPI's PyTorch brings gigabytes of CUDA with it; conda-forge has a CPU build.
        micromamba create -q -y -p "$env" -c conda-forge --override-channels \
            "python=$version" pip pytorch-cpu 'torchvision=*=cpu*'
        # The BLAS to beat is the OpenBLAS in NumPy's own wheel, which most users have.
        "$env/bin/python" -m pip install -q --force-reinstall --no-deps numpy
    else
        "python$version" -m venv "$env"
        "$env/bin/python" -m pip install -q torch torchvision
    fi
}

mkdir -p "$(dirname "$env")"
exec 9>"$env.lock"  # checkouts share the environment
flock 9
if [ "$(cat "$env/stamp" 2>/dev/null)" != "$stamp" ]; then
    echo "Installing PyTorch, ONNX Runtime and the exporters in $env" >&2
    export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
    if [ "$(cat "$env/created" 2>/dev/null)" != "$version" ]; then
        create >&2
        echo "$version" >"$env/created"
    fi
    "$env/bin/python" -m pip install -q -r "$requirements" >&2
    echo "$stamp" >"$env/stamp"
fi
echo "$env/bin/python"
