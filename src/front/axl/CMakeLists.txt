add_library(railyard_axl SHARED
  axl.cpp calls.cpp destinations.cpp files.cpp folders.cpp library.cpp state_file.cpp transfer.cpp)
# The archive lends only base's encoding, which the shared library does not export.
target_link_libraries(railyard_axl PRIVATE railyard railyard_layers)
target_link_options(railyard_axl PRIVATE LINKER:--exclude-libs,ALL)
# A transfer's thread may outlive a dlclose.
target_link_options(railyard_axl PRIVATE LINKER:-z,nodelete)
set(axl_targets railyard_axl)
set(axl_link_flags -lrailyard_axl)

if(RAILYARD_MPI AND MPI_FOUND)
  add_library(railyard_axl_mpi SHARED axl_mpi.cpp ../mpi/communicator.cpp)
  target_link_libraries(railyard_axl_mpi PUBLIC railyard_axl PRIVATE railyard MPI::MPI_CXX)
  list(APPEND axl_targets railyard_axl_mpi)
  # Only a program that makes a collective call comes to depend on MPI.
  string(PREPEND axl_link_flags "-Wl,--push-state,--as-needed,-lrailyard_axl_mpi,--pop-state ")
endif()

foreach(target IN LISTS axl_targets)
  string(REPLACE railyard_ "" short_name ${target})
  target_include_directories(${target}
    PRIVATE ${PROJECT_SOURCE_DIR}/src INTERFACE $<INSTALL_INTERFACE:include/railyard/axl>)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${short_name})
endforeach()

install(TARGETS ${axl_targets} EXPORT Railyard LIBRARY DESTINATION lib)
configure_file(railyard-axl.pc.in railyard-axl.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/railyard-axl.pc DESTINATION lib/pkgconfig)
