add_executable(scr_driver scr_driver.c)
target_link_libraries(scr_driver PRIVATE Railyard::scr MPI::MPI_C)

add_executable(mpiio_driver mpiio_driver.c)
target_link_libraries(mpiio_driver PRIVATE MPI::MPI_C)

if(TARGET railyard_hdf5)
  add_executable(ways_in ways_in.c)
  target_link_libraries(ways_in PRIVATE railyard railyard_hdf5 MPI::MPI_C)
endif()
