# All but driver.cpp knows no HDF5, and so serves two versions of it.
add_library(railyard_hdf5_files OBJECT open_file.cpp stored_file.cpp ../places/place.cpp)
target_include_directories(railyard_hdf5_files PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(railyard_hdf5_files PUBLIC railyard)

if(Hdf5_FOUND)
  add_library(railyard_hdf5 SHARED driver.cpp)
  target_include_directories(railyard_hdf5 SYSTEM PUBLIC ${Hdf5_INCLUDE_DIRS})
  target_include_directories(railyard_hdf5 INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  target_link_libraries(railyard_hdf5 PRIVATE railyard_hdf5_files PUBLIC ${Hdf5_LINK_LIBRARIES})
  # HDF5 closes files while the program exits.
  target_link_options(railyard_hdf5 PRIVATE LINKER:-z,nodelete)
  set_target_properties(railyard_hdf5 PROPERTIES EXPORT_NAME hdf5)

  install(TARGETS railyard_hdf5 EXPORT Railyard LIBRARY DESTINATION lib)
  configure_file(railyard-hdf5.pc.in railyard-hdf5.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/railyard-hdf5.pc DESTINATION lib/pkgconfig)
endif()

if(RAILYARD_HDF5_PLUGIN_FOR)
  set(plugin_headers ${RAILYARD_HDF5_PLUGIN_FOR}/include)
  set(plugin_libraries ${RAILYARD_HDF5_PLUGIN_FOR}/lib/libhdf5.so)
  set(version "")
  if(EXISTS ${plugin_headers}/H5pubconf.h AND EXISTS ${plugin_libraries})
    file(STRINGS ${plugin_headers}/H5pubconf.h version REGEX "define H5_VERSION ")
    string(REGEX MATCH "[0-9]+\\.[0-9]+" version "${version}")
  endif()
  if(NOT version VERSION_GREATER_EQUAL 1.14)
    message(FATAL_ERROR "RAILYARD_HDF5_PLUGIN_FOR is ${RAILYARD_HDF5_PLUGIN_FOR}, which has no HDF5 "
      "1.14 or later; give the folder above its include/ and lib/")
  endif()
elseif(Hdf5_VERSION VERSION_GREATER_EQUAL 1.14)
  set(plugin_headers ${Hdf5_INCLUDE_DIRS})
  set(plugin_libraries ${Hdf5_LINK_LIBRARIES})
else()
  return()
endif()

# In a folder of its own, since HDF5 loads every library on its plug-in path.
add_library(railyard_hdf5_plugin MODULE driver.cpp)
target_include_directories(railyard_hdf5_plugin SYSTEM PRIVATE ${plugin_headers})
target_link_libraries(railyard_hdf5_plugin PRIVATE railyard_hdf5_files ${plugin_libraries})
target_link_options(railyard_hdf5_plugin PRIVATE LINKER:-z,nodelete)
set_target_properties(railyard_hdf5_plugin PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/hdf5/plugin INSTALL_RPATH "$ORIGIN/../..")
install(TARGETS railyard_hdf5_plugin LIBRARY DESTINATION lib/hdf5/plugin)
