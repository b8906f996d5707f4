# Compiles the layers and the unit tests in the bundles that bundles.py chooses. The presets of the
# demo and the sanitizers load it through CMAKE_PROJECT_INCLUDE.
option(RAILYARD_BUNDLES "Compile several sources as one" ON)

function(compile_in_bundles target)
  if(NOT TARGET ${target})
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  execute_process(COMMAND python3 ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/bundles.py ${sources}
    OUTPUT_VARIABLE listing OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE ";" "|" listing "${listing}")
  string(REPLACE "\n" ";" bundles "${listing}")
  foreach(bundle IN LISTS bundles)
    string(REPLACE "|" ";" members "${bundle}")
    list(GET members 0 first)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${first})
    string(MAKE_C_IDENTIFIER ${name} name)
    set_source_files_properties(${members} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${name})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # These would be about neighbours in a bundle. The release build has them for each file.
  target_compile_options(${target} PRIVATE -Wno-shadow
    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

if(RAILYARD_BUNDLES)
  cmake_language(DEFER CALL compile_in_bundles railyard_layers)
  cmake_language(DEFER CALL compile_in_bundles unit_tests)
endif()
