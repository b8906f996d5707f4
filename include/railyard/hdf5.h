/* HDF5's files in a container, for C99 and later. docs/guides/hdf5.md has the contract. */
#ifndef RAILYARD_HDF5_H
#define RAILYARD_HDF5_H

#include <hdf5.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-identifier-naming) */

/* Makes a file access property list use Railyard's driver. A file's name is then its path in
 * `container`. If that is NULL or empty, the name is CONTAINER/FILE, as is any name that starts
 * with "railyard:" or "s3://". Negative on failure. */
herr_t H5Pset_fapl_railyard(hid_t fapl, const char* container);

/* NOLINTEND(readability-identifier-naming) */
#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
