pkg_check_modules(Tls REQUIRED IMPORTED_TARGET libssl libcrypto)

add_library(lab_stream STATIC stream.cpp)
target_include_directories(lab_stream PUBLIC .)
target_link_libraries(lab_stream PUBLIC PkgConfig::Tls)

file(GLOB ram_gateway_sources CONFIGURE_DEPENDS ram_gateway/*.cpp)
add_executable(ram_gateway ${ram_gateway_sources})
target_link_libraries(ram_gateway PRIVATE
  lab_stream PkgConfig::Dependencies fmt::fmt Threads::Threads)

add_executable(bare_client bare_client.cpp)
target_link_libraries(bare_client PRIVATE lab_stream fmt::fmt Threads::Threads)

if(TARGET railyard_scr)
  add_executable(scr_driver scr_driver.c)
  target_link_libraries(scr_driver PRIVATE Railyard::scr MPI::MPI_C)

  add_executable(mpiio_driver mpiio_driver.c)
  target_link_libraries(mpiio_driver PRIVATE MPI::MPI_C)

  if(TARGET railyard_hdf5)
    add_executable(ways_in ways_in.c)
    target_link_libraries(ways_in PRIVATE railyard railyard_hdf5 MPI::MPI_C)
  endif()
endif()
