"""What `cmake --install` gives is enough for another project."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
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
MODELS_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(reader C)
find_package(minitvm REQUIRED)
minitvm_add_model(inside digits.onnx)
minitvm_add_model(apart digits.onnx STATIC --external-weights)
minitvm_add_model(beside digits.onnx SHARED OPTIONS --dim batch=1 --external-weights)
add_executable(reader main.c)
target_link_libraries(reader PRIVATE inside beside)
set_target_properties(reader PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS reader)
install(IMPORTED_RUNTIME_ARTIFACTS beside DESTINATION lib)
install(FILES $<TARGET_PROPERTY:beside,MINITVM_WEIGHTS> DESTINATION lib)
"""
MODELS_SOURCE = """
#include <stdio.h>
#include "beside.h"
#include "inside.h"

int main(void) {
  static float image[64], first[10], second[10];
  const minitvm_tensor input = {image, MINITVM_FLOAT32, 4, {1, 1, 8, 8}};
  minitvm_tensor a = {first, MINITVM_FLOAT32, 2, {1, 10}},
    b = {second, MINITVM_FLOAT32, 2, {1, 10}};
  if (inside_run(inside_create(1, NULL, 0), &input, &a)) return 1;
  if (beside_run(beside_create(1, NULL, 0), &input, &b)) return 2;
  for (int i = 0; i < 10; ++i) printf("%g %g ", first[i], second[i]);
}
"""


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", ROOT / "build", "--prefix", folder)
    return folder


def test_a_project_with_models_is_installed_and_moved(prefix: Path, tmp_path: Path) -> None:
    source, build = tmp_path / "my source", tmp_path / "my build"
    source.mkdir()
    (source / "CMakeLists.txt").write_text(MODELS_PROJECT)
    (source / "main.c").write_text(MODELS_SOURCE)
    shutil.copy(DIGITS / "model.onnx", source / "digits.onnx")
    output_of("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert "Compiling the model inside" in output_of("cmake", "--build", build)
    assert "Compiling the model" not in output_of("cmake", "--build", build)
    assert (build / "apart.weights").exists()
    (source / "digits.onnx").touch()
    assert "Compiling the model beside" in output_of("cmake", "--build", build)

    output_of("cmake", "--install", build, "--prefix", tmp_path / "installed")
    shutil.rmtree(build)
    (tmp_path / "installed").rename(tmp_path / "moved")
    printed = np.float32(output_of(tmp_path / "moved/bin/reader").split()).reshape(10, 2)
    (expected,) = mt.compile(DIGITS / "model.onnx")(np.zeros((1, 1, 8, 8), np.float32))
    np.testing.assert_allclose(printed.T, expected.repeat(2, 0), rtol=1e-4)


def test_another_project_finds_the_installed_package(prefix: Path, tmp_path: Path) -> None:
    build = tmp_path / "build"
    assert output_of(prefix / "bin/minitvm", "--version") == f"minitvm {mt.__version__}\n"

    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "main.cpp").write_text(SOURCE)
    output_of("cmake", "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    assert output_of(build / "user", DIGITS / "model.onnx") == "3.000"
