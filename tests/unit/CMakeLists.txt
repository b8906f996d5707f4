find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS *.cpp)
if(RAILYARD_ONLY_THREADED_TESTS)
  foreach(source IN LISTS unit_sources)
    file(STRINGS ${source} threaded REGEX "Threads")
    if(source MATCHES "_test\\.cpp$" AND NOT threaded)
      list(REMOVE_ITEM unit_sources ${source})
    endif()
  endforeach()
endif()
add_executable(unit_tests ${unit_sources})
target_include_directories(unit_tests PRIVATE .)
# Only one file knows where the checkout is, so that ccache shares the others among checkouts.
set_source_files_properties(support/fixtures.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
# Optimizing test code takes longer than it saves.
target_compile_options(unit_tests PRIVATE -O0)
if(CMAKE_CXX_FLAGS MATCHES "sanitize")
  target_compile_definitions(unit_tests PRIVATE SANITIZED)
  # system_calls.cpp defines close() and others. They would replace a static runtime's interceptors,
  # but call on into a shared one's. GCC's is shared by default.
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} --print-resource-dir
      OUTPUT_VARIABLE resources OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    target_link_options(unit_tests PRIVATE -shared-libsan LINKER:-rpath,${resources}/lib/linux)
  endif()
endif()
# Checking each of its own pointers would take a third of the time to compile. The layers keep that.
if(CMAKE_CXX_FLAGS MATCHES "sanitize=.*undefined")
  target_compile_options(unit_tests PRIVATE -fno-sanitize=null,alignment,pointer-overflow,vptr)
endif()
target_link_libraries(unit_tests PRIVATE railyard_layers GTest::gmock GTest::gtest_main rapidcheck)
target_precompile_headers(unit_tests PRIVATE <gtest/gtest.h> <gmock/gmock.h>)

# More shards than cores, as they are of unequal length.
foreach(shard RANGE 7)
  add_test(NAME unit-${shard} COMMAND unit_tests)
  set_tests_properties(unit-${shard} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=8;GTEST_SHARD_INDEX=${shard}")
endforeach()
