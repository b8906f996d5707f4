// A program from outside the project: saves a folder, and prints the name of the version.
#include <iostream>
#include <railyard/railyard.hpp>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  std::cout << railyard::Client().save(argv[1], argv[2], {.name = "step-1"}).version;
}
