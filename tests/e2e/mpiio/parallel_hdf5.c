// parallel_hdf5 NAME GROUPS: with no flush, has HDF5's ranks read and rewrite each other's
// metadata, fill values and compressed chunks. Then opens the file again, changes it in place, and
// shrinks a dataset.

#include <hdf5.h>
#include <stdio.h>
#include <stdlib.h>

enum { row = 500 };
static int rank, ranks;

static hid_t sure(hid_t result) {
  if (result < 0) MPI_Abort(MPI_COMM_WORLD, 1);
  return result;
}

/// Writes a row, or checks it.
static void pass(hid_t data, hid_t transfer, int writes, int which, int seed) {
  int values[row];
  for (int index = 0; index < row; ++index) values[index] = writes ? seed + which + index : -1;
  const hsize_t start[] = {which, 0}, count[] = {1, row};
  const hid_t all = H5Dget_space(data), own = H5Screate_simple(2, count, NULL);
  H5Sselect_hyperslab(all, H5S_SELECT_SET, start, NULL, count, NULL);
  sure(writes ? H5Dwrite(data, H5T_NATIVE_INT, own, all, transfer, values)
              : H5Dread(data, H5T_NATIVE_INT, own, all, transfer, values));
  for (int index = 0; index < row; ++index) sure(values[index] == seed + which + index ? 0 : -1);
  H5Sclose(all);
  H5Sclose(own);
}

static hid_t new_dataset(hid_t file, const char* name, int chunk_rows, int compresses) {
  const hsize_t shape[] = {2 * ranks, row}, chunk[] = {chunk_rows, row};
  const hid_t layout = H5Pcreate(H5P_DATASET_CREATE);
  const int fill = 42;
  H5Pset_fill_value(layout, H5T_NATIVE_INT, &fill);
  if (chunk_rows > 0) H5Pset_chunk(layout, 2, chunk);
  if (compresses) H5Pset_deflate(layout, 1);
  return sure(H5Dcreate2(file, name, H5T_NATIVE_INT, H5Screate_simple(2, shape, NULL), H5P_DEFAULT,
                         layout, H5P_DEFAULT));
}

static void label_groups(hid_t file, int groups, const char* label, int makes) {
  const hid_t scalar = H5Screate(H5S_SCALAR);
  for (int index = 0; index < groups; ++index) {
    char name[32];
    snprintf(name, sizeof name, "group-%d", index);
    const hid_t group = sure(makes ? H5Gcreate2(file, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)
                                   : H5Gopen2(file, name, H5P_DEFAULT));
    const hid_t attribute =
        sure(H5Acreate2(group, label, H5T_NATIVE_INT, scalar, H5P_DEFAULT, H5P_DEFAULT));
    sure(H5Awrite(attribute, H5T_NATIVE_INT, &index));
    sure(H5Aclose(attribute));
    sure(H5Gclose(group));
  }
}

int main(int count, char** words) {
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int next = (rank + 1) % ranks;
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS), together = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
  H5Pset_dxpl_mpio(together, H5FD_MPIO_COLLECTIVE);

  hid_t file = sure(H5Fcreate(words[1], H5F_ACC_TRUNC, H5P_DEFAULT, access));
  label_groups(file, atoi(words[2]), "first", 1);
  label_groups(file, atoi(words[2]), "second", 0);
  const char* names[] = {"contiguous", "chunked", "compressed"};
  for (int kind = 0; kind < 3; ++kind) {
    const hid_t data = new_dataset(file, names[kind], kind > 0 ? 2 : 0, kind == 2);
    pass(data, together, 1, 2 * rank, 100);
    pass(data, together, 1, 2 * next + 1, 200);
    pass(data, together, 1, 2 * next, 300);
    pass(data, together, 0, 2 * rank, 300);
    pass(data, together, 0, 2 * rank + 1, 200);
    sure(H5Dclose(data));
  }
  sure(H5Fclose(file));

  file = sure(H5Fopen(words[1], H5F_ACC_RDWR, access));
  for (int kind = 0; kind < 2; ++kind) {
    const hid_t data = sure(H5Dopen2(file, names[kind], H5P_DEFAULT));
    pass(data, H5P_DEFAULT, 1, 2 * rank, 400);
    pass(data, H5P_DEFAULT, 1, 1, 500);  // All ranks write the same.
    MPI_Barrier(MPI_COMM_WORLD);
    pass(data, H5P_DEFAULT, 0, 2 * next, 400);
    sure(H5Dclose(data));
  }
  sure(H5Fclose(file));

  // Through the middle of a chunk, which every rank then reads and rewrites.
  file = sure(H5Fopen(words[1], H5F_ACC_RDWR, access));
  const hid_t data = sure(H5Dopen2(file, "chunked", H5P_DEFAULT));
  sure(H5Dset_extent(data, (hsize_t[]){2 * ranks - 1, row}));
  pass(data, H5P_DEFAULT, 0, 2 * next, 400);
  sure(H5Dclose(data));
  sure(H5Fclose(file));
  return MPI_Finalize();
}
