// caller NAME [CONTAINER]: writes a dataset, and leaves it to HDF5 to close the file at exit.

#ifdef UNCHANGED
#include <hdf5.h>
#else
#include <railyard/hdf5.h>
#endif

int main(int count, char** words) {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#ifndef UNCHANGED
  if (count > 2 && H5Pset_fapl_railyard(access, words[2]) < 0) return 1;
#endif
  const hid_t file = H5Fcreate(words[1], H5F_ACC_TRUNC, H5P_DEFAULT, access);
  const int values[] = {1, 2, 3};
  const hsize_t length = 3;
  const hid_t data = H5Dcreate2(file, "x", H5T_NATIVE_INT, H5Screate_simple(1, &length, NULL),
                                H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
  return H5Dwrite(data, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) < 0;
}
