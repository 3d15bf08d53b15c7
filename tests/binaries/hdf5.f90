! Each rank writes one element of a dataset, and reads them all.
program ranks_in_hdf5
  use hdf5
  use mpi
  implicit none
  integer(hid_t) :: access, file, space, element, data
  integer(hsize_t) :: length(1), one(1) = 1
  integer :: rank, ranks, got(64), error, i

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call h5open_f(error)
  call h5pcreate_f(H5P_FILE_ACCESS_F, access, error)
  call h5pset_fapl_mpio_f(access, MPI_COMM_WORLD, MPI_INFO_NULL, error)

  length = ranks
  call h5fcreate_f('ranks.h5', H5F_ACC_TRUNC_F, file, error, access_prp=access)
  call h5screate_simple_f(1, length, space, error)
  call h5screate_simple_f(1, one, element, error)
  call h5dcreate_f(file, 'ranks', H5T_NATIVE_INTEGER, space, data, error)
  call h5sselect_hyperslab_f(space, H5S_SELECT_SET_F, [int(rank, hsize_t)], one, error)
  call h5dwrite_f(data, H5T_NATIVE_INTEGER, [rank + 100], one, error, element, space)
  call h5dclose_f(data, error)
  call h5fclose_f(file, error)

  call h5fopen_f('ranks.h5', H5F_ACC_RDONLY_F, file, error, access)
  call h5dopen_f(file, 'ranks', data, error)
  call h5dread_f(data, H5T_NATIVE_INTEGER, got, length, error)
  if (error /= 0 .or. any(got(:ranks) /= [(i + 99, i = 1, ranks)])) error stop 'the dataset'
  call h5dclose_f(data, error)
  call h5fclose_f(file, error)
  call h5close_f(error)
  call MPI_Finalize(error)
  print '(a)', 'passed'
end program
