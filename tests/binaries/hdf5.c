/* Each rank writes one element of a dataset, collectively, and reads them all. */
#include <hdf5.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, ranks, all[64], wrong = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), transfer = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);

    hid_t file = H5Fcreate("ranks.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    hsize_t length = ranks, place = rank, one = 1;
    hid_t space = H5Screate_simple(1, &length, NULL), element = H5Screate_simple(1, &one, NULL);
    hid_t data = H5Dcreate2(file, "ranks", H5T_NATIVE_INT, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, &place, NULL, &one, NULL);
    wrong |= H5Dwrite(data, H5T_NATIVE_INT, element, space, transfer, &(int){rank + 100}) < 0;
    H5Dclose(data);
    H5Fclose(file);

    file = H5Fopen("ranks.h5", H5F_ACC_RDONLY, access);
    data = H5Dopen2(file, "ranks", H5P_DEFAULT);
    wrong |= H5Dread(data, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, transfer, all) < 0;
    for (int i = 0; i < ranks; i++) wrong |= all[i] != i + 100;
    H5Dclose(data);
    H5Fclose(file);
    MPI_Finalize();
    puts(wrong ? "failed" : "passed");
    return wrong;
}
