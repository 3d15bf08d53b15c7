//! The data symbols that the library for the standard ABI exports.

pub use convoy_abi::standard::*;
use convoy_abi::{Sentinels, address_in_block};

// The offsets must match `bindings/fortran/blocks/standard.h`.
convoy_abi::common_blocks!(convoy_sentinels_: [i32; 32], convoy_text_sentinels_: [u8; 64]);

pub const SENTINELS: Sentinels = Sentinels {
    bottom: address_in_block(&raw const convoy_sentinels_, 64),
    in_place: address_in_block(&raw const convoy_sentinels_, 68),
    buffer_automatic: address_in_block(&raw const convoy_sentinels_, 72),
    status_ignore: address_in_block(&raw const convoy_sentinels_, 0),
    statuses_ignore: address_in_block(&raw const convoy_sentinels_, 32),
    errcodes_ignore: address_in_block(&raw const convoy_sentinels_, 76),
    unweighted: address_in_block(&raw const convoy_sentinels_, 80),
    weights_empty: address_in_block(&raw const convoy_sentinels_, 84),
    argv_null: address_in_block(&raw const convoy_text_sentinels_, 0),
    argvs_null: address_in_block(&raw const convoy_text_sentinels_, 1),
};

pub const ALL_SENTINELS: &[Sentinels] = &[SENTINELS];

convoy_abi::status_sentinels_for_c!();
