cmake_minimum_required(VERSION 3.15)
project(jobs C CXX)
find_package(MPI 5.0 REQUIRED COMPONENTS C CXX)
add_executable(jobs ../c/jobs.c)
target_link_libraries(jobs MPI::MPI_C)

enable_testing()
add_test(NAME exchange COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:jobs> exchange 2)
