# lib/railyard/scr looks like an installation of SCR and AXL, for makefiles and for SCR's Python
# module. It lies apart so that only those who name it get it.
set(staging ${PROJECT_BINARY_DIR}/scr-compat)
file(REMOVE_RECURSE ${staging})
file(MAKE_DIRECTORY ${staging}/lib ${staging}/include)
file(CREATE_LINK lib ${staging}/lib64 SYMBOLIC)

function(link_library name target)
  file(CREATE_LINK ../../../${target} ${staging}/lib/${name} SYMBOLIC)
endfunction()

# A program asks for the sonames, and looks for them in the folder that it was linked with.
foreach(target railyard railyard_scr railyard_axl railyard_axl_mpi)
  if(TARGET ${target})
    get_target_property(abi ${target} SOVERSION)
    link_library(lib${target}.so.${abi} lib${target}.so.${abi})
  endif()
endforeach()

set(headers axl/axl.h)
set(axl_input librailyard_axl.so.${PROJECT_VERSION_MAJOR})
if(TARGET railyard_scr)
  link_library(libscr.so librailyard_scr.so)
  link_library(libscrf.so librailyard_scr.so)
  list(APPEND headers axl/axl_mpi.h scr/scr.h scr/scrf.h)
  string(APPEND axl_input " AS_NEEDED(librailyard_axl_mpi.so.${PROJECT_VERSION_MAJOR})")
endif()
# A linker script, as AXL's one library is two here, so that a serial program needs no MPI.
file(WRITE ${staging}/lib/libaxl.so "INPUT(${axl_input})\n")
foreach(header IN LISTS headers)
  cmake_path(GET header FILENAME name)
  file(CREATE_LINK ../../../../include/railyard/${header} ${staging}/include/${name} SYMBOLIC)
endforeach()

install(DIRECTORY ${staging}/ DESTINATION lib/railyard/scr)
