add_library(railyard_il_reader MODULE reader.cpp)
target_include_directories(railyard_il_reader PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(railyard_il_reader PRIVATE railyard)

# Every program of a job loads this one, so it needs nothing but the C library.
add_library(railyard_il SHARED calls.cpp descriptors.cpp direct_file.cpp identity.cpp
  mappings.cpp mounts.cpp report.cpp streams.cpp)
target_include_directories(railyard_il PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(railyard_il PRIVATE -fno-exceptions -U_FORTIFY_SOURCE)
target_compile_definitions(railyard_il PRIVATE
  RAILYARD_READER_MODULE="$<TARGET_FILE_NAME:railyard_il_reader>")
target_link_options(railyard_il PRIVATE LINKER:--as-needed LINKER:-z,nodelete)
target_link_libraries(railyard_il PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
add_dependencies(railyard_il railyard_il_reader)

install(TARGETS railyard_il railyard_il_reader LIBRARY DESTINATION lib)
