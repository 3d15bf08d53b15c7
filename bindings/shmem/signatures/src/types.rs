//! The types that routines take, and the sets of them that OpenSHMEM 1.5 has tables of.

pub struct Type {
    /// The word that stands for the type in a routine's name.
    pub name: &'static str,
    pub in_c: &'static str,
    pub in_rust: &'static str,
}

#[rustfmt::skip]
const TYPES: &[[&str; 3]] = &[
    ["float", "float", "f32"],
    ["double", "double", "f64"],
    ["longdouble", "long double", "crate::number::LongDouble"],
    ["complexf", "SHMEM_COMPLEX_(float)", "[f32; 2]"],
    ["complexd", "SHMEM_COMPLEX_(double)", "[f64; 2]"],
    ["char", "char", "std::ffi::c_char"],
    ["schar", "signed char", "i8"],
    ["short", "short", "i16"],
    ["int", "int", "i32"],
    ["long", "long", "i64"],
    ["longlong", "long long", "i64"],
    ["uchar", "unsigned char", "u8"],
    ["ushort", "unsigned short", "u16"],
    ["uint", "unsigned int", "u32"],
    ["ulong", "unsigned long", "u64"],
    ["ulonglong", "unsigned long long", "u64"],
    ["int8", "int8_t", "i8"],
    ["int16", "int16_t", "i16"],
    ["int32", "int32_t", "i32"],
    ["int64", "int64_t", "i64"],
    ["uint8", "uint8_t", "u8"],
    ["uint16", "uint16_t", "u16"],
    ["uint32", "uint32_t", "u32"],
    ["uint64", "uint64_t", "u64"],
    ["size", "size_t", "u64"],
    ["ptrdiff", "ptrdiff_t", "i64"],
    ["mem", "void", "u8"],
    ["8", "void", "u8"],
    ["16", "void", "u16"],
    ["32", "void", "u32"],
    ["64", "void", "u64"],
    ["128", "void", "crate::number::LongDouble"],
];

/// Each set lists types and other sets.
const SETS: &[(&str, &str)] = &[
    ("real", "float,double,longdouble"),
    ("complex", "complexf,complexd"),
    ("bits", "8,16,32,64,128"),
    ("fixed", "int8,int16,int32,int64,uint8,uint16,uint32,uint64"),
    ("bitwise_reduce", "uchar,ushort,uint,ulong,ulonglong,fixed,size"),
    // These are the "Standard RMA Types".
    ("rma", "real,char,schar,short,int,long,longlong,bitwise_reduce,ptrdiff"),
    ("bitwise_amo", "uint,ulong,ulonglong,int32,int64,uint32,uint64"),
    ("standard_amo", "int,long,longlong,bitwise_amo,size,ptrdiff"),
    ("extended_amo", "float,double,standard_amo"),
    ("sync", "short,ushort,standard_amo"),
    // These are the types of the routines that are deprecated.
    ("old_amo", "int,long,longlong"),
    ("old_integer", "short,int,long,longlong"),
];

/// Returns the types that a list of types and sets stands for.
pub fn resolve(list: &str) -> Result<Vec<Type>, String> {
    let mut types = Vec::new();
    for word in list.split(',') {
        if let Some(&[name, in_c, in_rust]) = TYPES.iter().find(|[name, ..]| *name == word) {
            types.push(Type { name, in_c, in_rust });
        } else {
            let set = SETS.iter().find(|(name, _)| *name == word);
            types.extend(resolve(set.ok_or(format!("no type or set is called {word}"))?.1)?);
        }
    }
    Ok(types)
}
