set(src ${PROJECT_SOURCE_DIR}/src)
set(target_sources stored_targets.cpp typed_targets.cpp ${src}/front/axl/state_file.cpp
  ${src}/launch/host_list.cpp ${src}/front/cli/time_syntax.cpp
  ${src}/front/scr/parameters.cpp ${src}/front/scr/statement.cpp)

if(RAILYARD_FUZZ)
  # Only the parsers and what they call. The linker drops the functions that need more.
  set(parsers base/checksum base/codec base/config base/descriptor base/error base/expansion
    base/crc base/format1/positional base/hash
    base/fork_guard base/launch base/list_syntax base/path base/settings base/stages base/text
    base/text_file base/thread base/value_syntax
    io/buffer_pool io/executor io/parallel io/task_group
    net/address net/path_set net/rail_list
    store/range_crcs store/s3/endpoint_list store/s3/profile store/s3/signature store/store
    data/degraded_read data/erasure_code data/extents data/segment data/segment_hash
    data/segment_payload
    transfer/validation container/format/btree container/format/catalogue container/format/index
    container/format/format1/json_record container/format/layout container/format/record
    container/gc/live_set container/gc/pins
    checkpoint/dataset checkpoint/validation)
  list(TRANSFORM parsers REPLACE ".+" "${src}/\\0.cpp")
  list(TRANSFORM target_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ REGEX "^[^/]")
  add_executable(fuzzer ${CMAKE_CURRENT_SOURCE_DIR}/fuzzer.cpp ${target_sources} ${parsers})
  target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/include ${src})
  target_include_directories(fuzzer SYSTEM PRIVATE ${MSGPACK_INCLUDE_DIR})
  target_compile_definitions(fuzzer PRIVATE MSGPACK_NO_BOOST)
  target_compile_options(fuzzer PRIVATE -fsanitize=fuzzer -ffunction-sections -fdata-sections)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer LINKER:--gc-sections,-z,start-stop-gc)
  target_link_libraries(fuzzer PRIVATE PkgConfig::Dependencies fmt::fmt)
  compile_in_bundles(fuzzer)
elseif(NOT CMAKE_CXX_FLAGS MATCHES "sanitize")
  # With the fuzzer's entry, so that every build and the lint see it.
  add_executable(fuzz_replay replay.cpp fuzzer.cpp ${target_sources})
  target_compile_options(fuzz_replay PRIVATE -O0)
  target_link_libraries(fuzz_replay PRIVATE railyard_layers)
  add_test(NAME fuzz-inputs COMMAND fuzz_replay ${CMAKE_CURRENT_SOURCE_DIR}/inputs)
endif()
