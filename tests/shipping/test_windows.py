"""DLLs, called from programs that MinGW builds and Wine runs."""

import re
import shutil
from pathlib import Path

import decoders
import numpy as np
import onnx_models
import pytest
import shipped
from onnx_models import assert_close, assert_identical
from processors import can_run, split_like
from shipped import FEED
from systems import MINGW, RUNNER, STRICT_C, Wine, c_program, run

import minitvm as mt

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.skipif(not can_run("x86-64"), reason="Wine runs only this processor's code"),
]

WINDOWS = {"target": "x86-64-windows"}


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    return Wine(tmp_path_factory.mktemp("wine"))


def test_a_dll_gives_the_bits_of_a_library_for_linux(wine):
    expected = mt.compile(shipped.layers(), target="portable").run(FEED)
    mt.compile(shipped.layers(), **WINDOWS).save("model.dll")
    for library in "model.lib", "model.dll":
        run(MINGW, *STRICT_C, RUNNER, library)
        assert_identical(split_like(wine.run("a.exe", feed=FEED), expected), expected)
    imported = re.findall(r"DLL Name: (\S+)", run("objdump", "-p", "model.dll").decode())
    own = {"kernel32.dll", "msvcrt.dll", "ntdll.dll", "api-ms-win-core-synch-l1-2-0.dll"}
    assert set(imported) <= own


def test_huge_angles_give_the_same_bits_with_another_c_library(wine):
    model = onnx_models.parsed("(float[500] x, double[500] y) => (a, b) { a = Sin(x) b = Cos(y) }")
    feed = {"x": np.arange(500, dtype=np.float32) * 3.7e12, "y": np.arange(500) * 3.7e120}
    expected = mt.compile(model, target="portable").run(feed)
    mt.compile(model, **WINDOWS).save("model.dll")
    run(MINGW, *STRICT_C, RUNNER, "model.lib")
    assert_identical(split_like(wine.run("a.exe", feed=feed), expected), expected)


def test_weights_are_found_in_a_folder_of_any_name(wine):
    mt.compile(shipped.layers(), **WINDOWS).save("model.dll", external_weights=True)
    run(MINGW, *STRICT_C, RUNNER, "model.lib")
    Path("模型 é").mkdir()
    for name in "a.exe", "model.dll", "model.weights":
        shutil.move(name, "模型 é")
    expected = shipped.expected(shipped.layers())
    assert_close(split_like(wine.run("模型 é/a.exe", feed=FEED), expected), expected)


def test_threads_errors_and_memory(wine):
    mt.compile(onnx_models.product(), **WINDOWS).save("product.dll")
    mt.compile(shipped.lookup(), **WINDOWS).save("lookup.dll")
    source = """#include <stdio.h>
        #include <windows.h>
        #include <tlhelp32.h>
        #include "lookup.h"
        #include "product.h"
        static int threads(void) {
          THREADENTRY32 entry = {.dwSize = sizeof entry};
          HANDLE all = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
          int count = 0;
          for (BOOL more = Thread32First(all, &entry); more; more = Thread32Next(all, &entry))
            count += entry.th32OwnerProcessID == GetCurrentProcessId();
          return count;
        }
        int main(void) {
          static float x[200 * 200];
          for (int i = 0; i < 200 * 200; ++i) x[i] = 1;
          minitvm_tensor both[2] = {{x, MINITVM_FLOAT32, 2, {200, 200}}};
          both[1] = both[0];
          const int before = threads();
          minitvm_context* context = product_create(3, NULL, 0);
          for (int i = 0; i < 2; ++i) {
            minitvm_tensor y = {0};
            if (product_run(context, both, &y)) return 1;
            printf("%g with %d more, ", ((float*)y.data)[39999], threads() - before);
            product_free(y.data);
            Sleep(20);
          }
          product_destroy(context);

          context = lookup_create(0, NULL, 0);
          for (int64_t i = 5000000000; i; i = i > 2 ? 2 : 0) {
            float y = 0;
            minitvm_tensor input = {&i, MINITVM_INT64, 1, {1}},
              output = {&y, MINITVM_FLOAT32, 1, {1}};
            lookup_run(context, &input, &output);
            printf("%g %s, ", y, lookup_error(context));
          }
          return 0;
        }"""
    c_program(source, "-O2", "product.lib", "lookup.lib", compiler=MINGW)
    printed = wine.run("a.exe").decode()
    assert re.fullmatch(r"(200 with 2 more, ){2}0 .*5000000000.*, 30 , ", printed), printed


def test_a_language_model_generates(wine):
    mt.compile(decoders.with_fixed_logits([0, 2, 1]), language_model=True, **WINDOWS).save(
        "chat.dll"
    )
    source = """#include "chat.h"
        int main(void) {
          int64_t tokens[3] = {0};
          minitvm_sampler sampler = {0.01, 0, 0, 1};
          minitvm_context* context = chat_create(0, NULL, 0);
          if (chat_feed(context, tokens, 1, NULL, 0)) return 1;
          if (chat_generate(context, &sampler, NULL, 0, tokens, 3) != 3) return 2;
          chat_destroy(context);
          return tokens[2] != 1;
        }"""
    c_program(source, "chat.lib", compiler=MINGW)
    assert wine.run("a.exe") == b""


def test_a_dll_cannot_run_in_this_process():
    with pytest.raises(mt.Error, match="save it and run it there"):
        mt.compile(shipped.lookup(), **WINDOWS)(np.int64([0]))
