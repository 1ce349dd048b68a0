"""What `cmake --install` gives is enough for another project."""

import subprocess
from pathlib import Path

from onnx_models import DIGITS, ROOT

import minitvm as mt

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user CXX)
find_package(minitvm REQUIRED)
add_executable(user main.cpp)
target_link_libraries(user PRIVATE minitvm::minitvm)
"""
SOURCE = """
#include <minitvm/minitvm.h>

#include <cstdio>

int main(int, char** argv) {
  const minitvm::Executable model = minitvm::compile(minitvm::load(argv[1]));
  const auto outputs = model({minitvm::Tensor(minitvm::DataType::Float32, {3, 1, 8, 8})});
  float total = 0;
  for (const float probability : outputs[0].values<float>()) total += probability;
  std::printf("%.3f", total);
}
"""


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_another_project_finds_the_installed_package(tmp_path: Path) -> None:
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    output_of("cmake", "--install", ROOT / "build", "--prefix", prefix)
    assert output_of(prefix / "bin/minitvm", "--version") == f"minitvm {mt.__version__}\n"

    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "main.cpp").write_text(SOURCE)
    output_of("cmake", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    assert output_of(build / "user", DIGITS / "model.onnx") == "3.000"
