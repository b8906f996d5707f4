find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS *.cpp)
add_executable(unit_tests ${unit_sources})
target_include_directories(unit_tests PRIVATE .)
# Only one file knows where the checkout is, so that ccache shares the others among checkouts.
set_source_files_properties(support/fixtures.cpp PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
# Optimizing test code takes longer than it saves.
target_compile_options(unit_tests PRIVATE -O0)
target_link_libraries(unit_tests PRIVATE railyard_layers GTest::gmock GTest::gtest_main rapidcheck)
target_precompile_headers(unit_tests PRIVATE <gtest/gtest.h> <gmock/gmock.h>)

add_test(NAME unit COMMAND unit_tests)
