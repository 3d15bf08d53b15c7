AC_INIT([jobs], [1])
AX_PROG_CC_MPI([], [], [AC_MSG_FAILURE([there is no MPI])])
AC_CHECK_FUNC([MPI_Ibarrier], [], [AC_MSG_FAILURE([MPI is too old])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
