add_executable(scr_driver scr_driver.c)
target_link_libraries(scr_driver PRIVATE Railyard::scr MPI::MPI_C)
