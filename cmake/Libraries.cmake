# What holds for every library in a folder and below it: a soname, and no export but Railyard's own.
function(seal_libraries folder)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(SHARED|MODULE)_LIBRARY$")
      target_link_options(${target} PRIVATE LINKER:--version-script=${script})
      set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
    endif()
    if(type STREQUAL SHARED_LIBRARY)
      set_target_properties(${target} PROPERTIES
        VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
    endif()
  endforeach()

  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    seal_libraries(${subfolder})
  endforeach()
endfunction()

seal_libraries(${PROJECT_SOURCE_DIR}/src)

# Raised in each release that changes a public C++ structure, so that a program which was not rebuilt
# fails to start instead of passing options of the wrong size.
set(core_abi 1)
set_target_properties(railyard PROPERTIES VERSION ${core_abi}.${PROJECT_VERSION} SOVERSION ${core_abi})
