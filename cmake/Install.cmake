install(TARGETS railyard LIBRARY DESTINATION lib)
install(DIRECTORY include/railyard DESTINATION include)
