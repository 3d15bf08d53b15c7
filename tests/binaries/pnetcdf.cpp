// Each rank writes one element of a variable, and reads them all. PnetCDF's C++ functions have MPI's
// types in their names, so this links only if the header's types are the peer's.
#include <cstdio>
#include <pnetcdf>
#include <vector>

using namespace PnetCDF;

int main(int argc, char **argv) {
    int rank, ranks, wrong = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    {
        NcmpiFile file(MPI_COMM_WORLD, "ranks.nc", NcmpiFile::replace, NcmpiFile::classic5);
        NcmpiVar variable = file.addVar("rank", ncmpiInt, file.addDim("ranks", ranks));
        variable.putVar_all(std::vector<MPI_Offset>{rank}, rank + 100);
    }
    {
        NcmpiFile file(MPI_COMM_WORLD, "ranks.nc", NcmpiFile::read);
        std::vector<int> all(ranks);
        file.getVar("rank").getVar_all(all.data());
        for (int i = 0; i < ranks; i++) wrong |= all[i] != i + 100;
    }
    MPI_Finalize();
    std::puts(wrong ? "failed" : "passed");
    return wrong;
}
