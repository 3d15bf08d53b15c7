! What both peers give a Fortran program beyond MPI 5.0, and the code of their modules.
#include "interface.h"
program removed
  USE_MPI
  implicit none
  INCLUDE_MPI
  integer :: pair(2), first, second, padded, extent, ierror

  call MPI_Init(ierror)
  call MPI_Address(pair(1), first, ierror)
  call MPI_Address(pair(2), second, ierror)
  call MPI_Type_struct(3, [1, 1, 1], [-4, second - first, 20], [MPI_LB, MPI_INTEGER, MPI_UB], padded, ierror)
  call MPI_Type_extent(padded, extent, ierror)
  if (second - first /= 4 .or. extent /= 24) error stop 'bounds'
  if (MPI_COMBINER_STRUCT_INTEGER == MPI_COMBINER_STRUCT) error stop 'combiners'
#ifdef MODULE
  call sizes_and_comparisons
#endif
  call MPI_Finalize(ierror)
  print '(a)', 'passed'

#ifdef MODULE
contains
  subroutine sizes_and_comparisons
    integer :: sizes(5)
    complex :: z(2)
    type(MPI_Comm) :: a, b
    call MPI_Sizeof(1_2, sizes(1), ierror)
    call MPI_Sizeof(pair, sizes(2), ierror)
    call MPI_Sizeof(1.0_8, sizes(3), ierror)
    call MPI_Sizeof(z, sizes(4), ierror)
    call MPI_Sizeof('a', sizes(5), ierror)
    if (any(sizes /= [2, 4, 8, 8, 1])) error stop 'MPI_Sizeof'
    a%MPI_VAL = MPI_COMM_WORLD
    b%MPI_VAL = MPI_COMM_SELF
    if (a == b .or. a /= a) error stop 'comparisons'
  end subroutine
#endif
end program
