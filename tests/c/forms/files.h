static MPI_File file;
static int record[2], round_number;

static void open_file(const char *representation) {
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    SUCCEEDS(MPI_File_open(WORLD, "forms.data", mode, MPI_INFO_NULL, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, representation, MPI_INFO_NULL);
}

static void rewind_file(void) {
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_seek(file, 2 * rank, MPI_SEEK_SET);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
}

/* Each rank writes a record and reads one: its own, or through the shared pointer anyone's. */
#define WRITES_AND_READS(is_own, writing, reading)                                                \
    rewind_file(), record[0] = rank, record[1] = ++round_number, memset(&status, 0, sizeof status); \
    writing, CHECK(ints_in_status() == 2);                                                        \
    rewind_file(), record[0] = record[1] = -1, memset(&status, 0, sizeof status);                 \
    reading, CHECK(ints_in_status() == 2 && record[1] == round_number && (!is_own || record[0] == rank));

#define HERE file, record, 2, MPI_INT
#define AT file, 2 * rank, record, 2, MPI_INT
#define BLOCKING(is_own, suffix, ...) \
    WRITES_AND_READS(is_own, TWIN(File_write##suffix)(__VA_ARGS__, &status), TWIN(File_read##suffix)(__VA_ARGS__, &status))
#define NONBLOCKING(is_own, suffix, ...)                                                     \
    WRITES_AND_READS(is_own, (TWIN(File_iwrite##suffix)(__VA_ARGS__, &request), finish()), \
                     (TWIN(File_iread##suffix)(__VA_ARGS__, &request), finish()))
#define SPLIT(suffix, ...)                                                                                         \
    WRITES_AND_READS(1, (TWIN(File_write##suffix##_begin)(__VA_ARGS__), MPI_File_write##suffix##_end(file, record, &status)), \
                     (TWIN(File_read##suffix##_begin)(__VA_ARGS__), MPI_File_read##suffix##_end(file, record, &status)))

static void access_in_every_way(void) {
    BLOCKING(1, , HERE) NONBLOCKING(1, , HERE)
    BLOCKING(1, _all, HERE) NONBLOCKING(1, _all, HERE) SPLIT(_all, HERE)
    BLOCKING(1, _at, AT) NONBLOCKING(1, _at, AT)
    BLOCKING(1, _at_all, AT) NONBLOCKING(1, _at_all, AT) SPLIT(_at_all, AT)
    BLOCKING(0, _shared, HERE) NONBLOCKING(0, _shared, HERE)
    BLOCKING(1, _ordered, HERE) SPLIT(_ordered, HERE)
}

CASE(files_are_accessed_in_every_way) {
    open_file("native");
    access_in_every_way();
    MPI_File_close(&file);
}

/* A representation that stores an int as a double, and scaled by its extra state. */
static int to_doubles(void *user, MPI_Datatype type, Count count, void *stored, MPI_Offset first, void *scale) {
    for (int i = 0; i < count; i++) ((double *)stored)[i] = ((int *)user)[first + i] * *(double *)scale;
    return ((int *)user)[first] == -99 ? MPI_ERR_OTHER : MPI_SUCCESS;
}

static int from_doubles(void *user, MPI_Datatype type, Count count, void *stored, MPI_Offset first, void *scale) {
    for (int i = 0; i < count; i++) ((int *)user)[first + i] = ((double *)stored)[i] / *(double *)scale;
    return MPI_SUCCESS;
}

static int extent_of_double(MPI_Datatype type, MPI_Aint *extent, void *scale) {
    *extent = sizeof(double);
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

CASE(a_registered_representation_converts_every_access) {
    double scale = 0.5, stored[3];
    Bytes extent;
    SUCCEEDS(TWIN(Register_datarep)("doubles", from_doubles, to_doubles, extent_of_double, &scale));
    FAILS(TWIN(Register_datarep)("doubles", NULL, NULL, extent_of_double, NULL), MPI_ERR_DUP_DATAREP, "already");
    open_file("doubles");
    made = committed_contiguous(3, MPI_INT);
    TWIN(File_get_type_extent)(file, made, &extent);
    CHECK_EQ(extent, 3 * sizeof(double));
    access_in_every_way();

    rewind_file();
    MPI_File_write_at_all(file, 3 * rank, (int[]){1, 3, rank}, 1, made, &status);
    /* A read past the end converts only what there is. */
    int tail[4] = {-1, -1, -1, -1};
    rewind_file();
    MPI_File_read_at(file, 3 * size - 2, tail, 4, MPI_INT, &status);
    CHECK(ints_in_status() == 2 && tail[0] == 3 && tail[1] == size - 1 && tail[2] == -1);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    FAILS(MPI_File_write_at(file, 0, (int[]){-99}, 1, MPI_INT, &status), MPI_ERR_CONVERSION, "conversion function");
    FAILS(MPI_File_write_at(file, 0, stored, 1, MPI_FLOAT, &status), MPI_ERR_CONVERSION, "MPI_FLOAT");
    MPI_File_set_view(file, 0, MPI_DOUBLE, MPI_DOUBLE, "native", MPI_INFO_NULL);
    MPI_File_read_at(file, 3 * rank, stored, 3, MPI_DOUBLE, &status);
    CHECK(stored[0] == 0.5 && stored[1] == 1.5 && stored[2] == rank * 0.5);
    MPI_File_close(&file);
}
