static MPI_Datatype made;

/* One element of `made` picks these ints out of an array, and was made by `combiner`. */
static void check_picks(int combiner, int count, const int *picks) {
    int *source = ascending(32, 0), packed[8], unpacked[32] = {0}, found;
    Count position = 0, room, bytes, integers, addresses, types;
    MPI_Type_commit(&made);
    TWIN(Pack_size)(1, made, WORLD, &room);
    TWIN(Type_size)(made, &bytes);
    TWIN(Pack)(source, 1, made, packed, sizeof packed, &position, WORLD);
    CHECK(bytes == count * (int)sizeof(int) && room >= bytes && position == bytes && !memcmp(packed, picks, bytes));
    position = 0;
    TWIN(Unpack)(packed, bytes, &position, unpacked, 1, made, WORLD);
    for (int i = 0; i < count; i++) CHECK_EQ(unpacked[picks[i]], picks[i]);
#ifdef LARGE
    MPI_Count counts;
    MPI_Type_get_envelope_c(made, &integers, &addresses, &counts, &types, &found);
#else
    MPI_Type_get_envelope(made, &integers, &addresses, &types, &found);
#endif
    CHECK_EQ(found, combiner);
    MPI_Type_free(&made);
}

#define PICKS(combiner, ...) check_picks(MPI_COMBINER_##combiner, LENGTH(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})

CASE(each_constructor_picks_its_elements) {
    Count lengths[] = {2, 1}, places[] = {5, 1}, grid[] = {3, 4};
    Bytes bytes[] = {20, 4};
    TWIN(Type_contiguous)(3, MPI_INT, &made), PICKS(CONTIGUOUS, 0, 1, 2);
    TWIN(Type_vector)(2, 2, 3, MPI_INT, &made), PICKS(VECTOR, 0, 1, 3, 4);
    TWIN(Type_create_hvector)(2, 1, 12, MPI_INT, &made), PICKS(HVECTOR, 0, 3);
    TWIN(Type_indexed)(2, lengths, places, MPI_INT, &made), PICKS(INDEXED, 5, 6, 1);
    TWIN(Type_create_hindexed)(2, lengths, bytes, MPI_INT, &made), PICKS(HINDEXED, 5, 6, 1);
    TWIN(Type_create_indexed_block)(2, 2, places, MPI_INT, &made), PICKS(INDEXED_BLOCK, 5, 6, 1, 2);
    TWIN(Type_create_hindexed_block)(2, 1, bytes, MPI_INT, &made), PICKS(HINDEXED_BLOCK, 5, 1);
    TWIN(Type_create_struct)(2, lengths, bytes, (MPI_Datatype[]){MPI_INT, MPI_2INT}, &made), PICKS(STRUCT, 5, 6, 1, 2);
    TWIN(Type_create_subarray)(2, grid, lengths, (Count[]){1, 2}, MPI_ORDER_C, MPI_INT, &made), PICKS(SUBARRAY, 6, 10);
    TWIN(Type_create_darray)(2, 1, 2, grid, (int[]){MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_CYCLIC},
                             (int[]){MPI_DISTRIBUTE_DFLT_DARG, 1}, (int[]){1, 2}, MPI_ORDER_C, MPI_INT, &made);
    PICKS(DARRAY, 1, 3, 5, 7, 9, 11);
}

CASE(datatypes_tell_their_bounds_and_their_making) {
    MPI_Datatype inner;
    Bytes lower, extent, arguments[2];
    TWIN(Type_create_resized)(MPI_INT, -4, 12, &made);
    TWIN(Type_get_extent)(made, &lower, &extent);
    CHECK(lower == -4 && extent == 12);
    TWIN(Type_get_true_extent)(made, &lower, &extent);
    CHECK(lower == 0 && extent == 4);
#ifdef LARGE
    MPI_Type_get_contents_c(made, 0, 0, 2, 1, NULL, NULL, arguments, &inner);
#else
    MPI_Type_get_contents(made, 0, 2, 1, NULL, arguments, &inner);
#endif
    CHECK(arguments[0] == -4 && arguments[1] == 12 && inner == MPI_INT);

    Count count;
    made = committed_contiguous(2, MPI_INT);
    TWIN(Status_set_elements)(&status, made, 3);
    TWIN(Get_elements)(&status, made, &count);
    CHECK(count == 3 && ints_in_status() == 3);

    unsigned char external[4];
    int value = 0x01020304;
    Bytes room, position = 0;
    TWIN(Pack_external_size)("external32", 1, MPI_INT, &room);
    TWIN(Pack_external)("external32", &value, 1, MPI_INT, external, room, &position);
    CHECK(room == 4 && position == 4 && !memcmp(external, "\1\2\3\4", 4));
    position = value = 0;
    TWIN(Unpack_external)("external32", external, room, &position, &value, 1, MPI_INT);
    CHECK_EQ(value, 0x01020304);
}
