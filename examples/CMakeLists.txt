add_executable(heat heat.c)
target_link_libraries(heat PRIVATE Railyard::scr MPI::MPI_C)
