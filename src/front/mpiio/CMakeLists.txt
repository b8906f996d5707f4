add_library(railyard_mpiio SHARED access_log.cpp data_calls.cpp errors.cpp file_calls.cpp
  proxy_fd.cpp shared_file.cpp sync_points.cpp ../intercept/calls.cpp ../mpi/communicator.cpp
  ../places/place.cpp)
target_include_directories(railyard_mpiio PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(railyard_mpiio PRIVATE -U_FORTIFY_SOURCE)
target_link_libraries(railyard_mpiio PRIVATE railyard fmt::fmt MPI::MPI_CXX ${CMAKE_DL_LIBS})
target_link_options(railyard_mpiio PRIVATE LINKER:-z,nodelete)
# A Fortran program names none of its symbols, so the linker would drop it.
target_link_options(railyard_mpiio INTERFACE LINKER:--no-as-needed)
set_target_properties(railyard_mpiio PROPERTIES EXPORT_NAME mpiio)

install(TARGETS railyard_mpiio EXPORT Railyard LIBRARY DESTINATION lib)
configure_file(railyard-mpiio.pc.in railyard-mpiio.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/railyard-mpiio.pc DESTINATION lib/pkgconfig)
