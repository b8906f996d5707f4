add_library(railyard_scr SHARED
  fortran.cpp library.cpp parameters.cpp reader.cpp scr.cpp setup.cpp statement.cpp world.cpp
  ../mpi/communicator.cpp)
add_library(Railyard::scr ALIAS railyard_scr)
# The archive lends only base's readers of text, which the shared library does not export.
target_link_libraries(railyard_scr PRIVATE railyard railyard_layers MPI::MPI_CXX)
target_link_options(railyard_scr PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
target_include_directories(railyard_scr INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/railyard/scr>
  $<INSTALL_INTERFACE:include/railyard/scr>)
set_target_properties(railyard_scr PROPERTIES EXPORT_NAME scr)

install(TARGETS railyard_scr EXPORT Railyard LIBRARY DESTINATION lib)
configure_file(railyard-scr.pc.in railyard-scr.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/railyard-scr.pc DESTINATION lib/pkgconfig)
