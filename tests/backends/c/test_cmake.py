"""The folder in a firmware project: CMake, Zephyr's and ESP-IDF's ways in, and linker sections."""

import json
import re

import pytest

from tests.backends.c.building import STRICT, call, export
from tests.backends.c.plans import Graph

APPLICATION = """#include "kws.h"
static KWS_ARENA(arena);
static float input[KWS_INPUT_SIZE], output[KWS_OUTPUT_SIZE];
int main(void) { kws_infer(arena, input, output); return 0; }
"""
PROJECTS = {
    "plain": "add_subdirectory(${FOLDER} kws)\ntarget_link_libraries(app kws_network)",
    # The other two stand in for the SDKs, with the commands that those document for a component and a module.
    "esp-idf": """set(ESP_PLATFORM 1)
macro(idf_component_register)
    cmake_parse_arguments(given "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
    set(COMPONENT_LIB __idf_kws)
    add_library(__idf_kws STATIC ${given_SRCS})
    target_include_directories(__idf_kws PUBLIC ${given_INCLUDE_DIRS})
endmacro()
add_subdirectory(${FOLDER} kws)
target_link_libraries(app __idf_kws)""",
    "zephyr": """add_library(zephyr_interface INTERFACE)
macro(zephyr_library_named name)
    set(ZEPHYR_CURRENT_LIBRARY ${name})
    add_library(${name} STATIC)
    target_link_libraries(${name} PUBLIC zephyr_interface)
    target_link_libraries(app ${name})
endmacro()
function(zephyr_library_sources)
    target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGV})
endfunction()
function(zephyr_include_directories)
    target_include_directories(zephyr_interface INTERFACE ${ARGV})
endfunction()
function(zephyr_compile_definitions)
    target_compile_definitions(zephyr_interface INTERFACE ${ARGV})
endfunction()
set(ZEPHYR_CURRENT_MODULE_DIR ${FOLDER})
add_subdirectory(${FOLDER} kws)""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    graph = Graph()
    graph.result(graph.conv(graph.input(1, 16, 9), 32, 16, 3))
    return export(tmp_path_factory.mktemp("my model"), graph.plan(), prefix="kws")


def test_cmake_alone_builds_model_run_and_checks_the_vectors(folder, tmp_path, program):
    call(program("cmake"), "-S", folder, "-B", tmp_path, "-DCMAKE_BUILD_TYPE=Debug")
    call("cmake", "--build", tmp_path)

    assert "100% tests passed, 0 tests failed out of 1" in call("ctest", cwd=tmp_path).stdout


@pytest.mark.parametrize("kind", PROJECTS)
def test_a_project_links_the_library_and_places_its_weights_and_arena(folder, tmp_path, program, kind):
    (tmp_path / "main.c").write_text(APPLICATION)
    head = "cmake_minimum_required(VERSION 3.13)\nproject(firmware C)\nadd_executable(app main.c)\n"
    (tmp_path / "CMakeLists.txt").write_text(f"{head}{PROJECTS[kind]}\n")
    sections = "-DKWS_WEIGHTS_SECTION=.far_flash", "-DKWS_ARENA_SECTION=.fast_ram"

    call(program("cmake"), "-B", "build", f"-DFOLDER={folder}", *sections, cwd=tmp_path)
    call("cmake", "--build", "build", cwd=tmp_path)

    call(tmp_path / "build/app")
    sizes = dict(re.findall(r"^(\S+) +(\d+)", call("size", "-A", tmp_path / "build/app").stdout, re.MULTILINE))
    footprint = json.loads((folder / "footprint.json").read_text())
    assert int(sizes[".fast_ram"]) == footprint["arena_bytes"] + footprint["scratch_bytes"]
    assert int(sizes[".far_flash"]) >= 32 * 16 * 3


def test_a_project_that_compiles_every_file_keeps_its_own_main(folder, tmp_path, program):
    (tmp_path / "main.c").write_text(APPLICATION)

    call(program("cc"), *STRICT.split(), f"-I{folder}", "main.c", *folder.rglob("*.c"), "-o", "app", cwd=tmp_path)

    assert not call(tmp_path / "app").stderr
