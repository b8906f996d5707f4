add_library(railyard_mpiio SHARED data_calls.cpp errors.cpp file_calls.cpp handles.cpp
  message_calls.cpp mounted_file.cpp shared_file.cpp type_map.cpp view.cpp ../mpi/communicator.cpp
  ../places/place.cpp)
target_include_directories(railyard_mpiio PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(railyard_mpiio PRIVATE railyard fmt::fmt MPI::MPI_CXX ${CMAKE_DL_LIBS})
target_link_options(railyard_mpiio PRIVATE LINKER:-z,nodelete)
# A Fortran program names none of its symbols, so the linker would drop it.
target_link_options(railyard_mpiio INTERFACE LINKER:--no-as-needed)
set_target_properties(railyard_mpiio PROPERTIES EXPORT_NAME mpiio)

install(TARGETS railyard_mpiio EXPORT Railyard LIBRARY DESTINATION lib)
configure_file(railyard-mpiio.pc.in railyard-mpiio.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/railyard-mpiio.pc DESTINATION lib/pkgconfig)
