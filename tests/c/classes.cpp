// The common classes of the C++ bindings, which only the headers of MPICH and Open MPI 4 have.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(condition) ((condition) ? (void)0 : (std::printf("%s is false\n", #condition), std::exit(99)))

// A call through a reference needs the object's virtual table.
__attribute__((noinline)) static int size_of(const MPI::Datatype &type) { return type.Get_size(); }
__attribute__((noinline)) static int size_of(const MPI::Comm &comm) { return comm.Get_size(); }

static void append_digit(const void *in, void *inout, int count, const MPI::Datatype &type) {
    CHECK(type == MPI::INT && size_of(type) == sizeof(int));
    int *right = static_cast<int *>(inout);
    for (int i = 0; i < count; i++) {
        int shift = 10;
        while (shift <= right[i]) shift *= 10;
        right[i] += shift * static_cast<const int *>(in)[i];
    }
}

static void messages(const MPI::Intracomm &world) {
    int rank = world.Get_rank(), size = size_of(world), sent[3] = {rank, -1, 7}, got[2];
    MPI::Datatype ends = MPI::INT.Create_vector(2, 1, 2);
    ends.Commit();
    MPI::Status status;
    MPI::Request request = world.Irecv(got, 2, MPI::INT, MPI::ANY_SOURCE, 5);
    world.Send(sent, 1, ends, (rank + 1) % size, 5);
    request.Wait(status);
    CHECK(got[0] == status.Get_source() && got[1] == 7 && status.Get_count(MPI::INT) == 2);
    ends.Free();
    CHECK(ends == MPI::DATATYPE_NULL && request == MPI::REQUEST_NULL);
}

static void reductions(const MPI::Intracomm &world) {
    int digit = world.Get_rank() + 1, size = size_of(world), digits, expected = 0;
    MPI::Op append;
    append.Init(append_digit, false);
    world.Allreduce(&digit, &digits, 1, MPI::INT, append);
    for (int i = 1; i <= size; i++) expected = 10 * expected + i;
    CHECK(digits == expected && !append.Is_commutative());
    append.Free();
    world.Allreduce(MPI::IN_PLACE, &digit, 1, MPI::INT, MPI::MAX);
    CHECK(digit == size);
}

static void communicators(const MPI::Intracomm &world) {
    MPI::Intracomm alone;
    CHECK(alone == MPI::COMM_NULL);
    alone = world.Split(world.Get_rank(), 0);
    CHECK(size_of(alone) == 1 && size_of(MPI::COMM_SELF) == 1 && MPI::GROUP_EMPTY.Get_size() == 0);
    alone.Free();

    int cell = 0;
    MPI::Win window = MPI::Win::Create(&cell, sizeof cell, 1, MPI::INFO_NULL, world);
    window.Free();
    CHECK(MPI_Win(window) == MPI_WIN_NULL);
}

// Open MPI throws only if it was configured to.
static void exceptions() {
#ifdef MPICH
    MPI::COMM_WORLD.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        MPI::COMM_WORLD.Send(0, 0, MPI::INT, 1000, 0);
        CHECK(!"MPI_ERR_RANK was thrown");
    } catch (MPI::Exception &error) {
        CHECK(error.Get_error_class() == MPI::ERR_RANK);
    }
#endif
}

int main(int count, char **words) {
    MPI::Init(count, words);
    messages(MPI::COMM_WORLD);
    reductions(MPI::COMM_WORLD);
    communicators(MPI::COMM_WORLD);
    exceptions();
    MPI::Finalize();
    std::puts("passed");
}
