//! Strings, which in Fortran have a length and are padded with blanks.

use std::ffi::c_char;
use std::ptr;

use super::Ref;
use crate::abi;
use crate::args::Memory;

/// A string that the call reads, with C's terminator.
pub struct Text(Vec<u8>);

impl Text {
    pub unsafe fn from_fortran(argument: Ref, length: usize, keeps_leading_blanks: bool) -> Self {
        let mut text = match length {
            0 => &[][..],
            // SAFETY: see the parent module.
            _ => unsafe { std::slice::from_raw_parts(argument.0, length) },
        };
        while let [rest @ .., b' '] = text {
            text = rest;
        }
        while let ([b' ', rest @ ..], false) = (text, keeps_leading_blanks) {
            text = rest;
        }
        Self([text, &[0]].concat())
    }

    pub fn pointer(&mut self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

/// A buffer that is long enough for any string that a call writes, however short the program's
/// variable is.
pub struct TextOut {
    bytes: Vec<u8>,
    length: usize,
}

impl TextOut {
    /// No string begins with this byte, since all are UTF-8.
    const UNWRITTEN: u8 = 0xff;
    /// The longest string is an info value or the library's version.
    const MAX_LEN: usize = 8192;

    pub fn new(length: usize) -> Self {
        const { assert!(abi::MAX_LIBRARY_VERSION_STRING as usize <= Self::MAX_LEN) };
        Self { bytes: vec![Self::UNWRITTEN; Self::MAX_LEN + 1], length }
    }

    pub fn pointer(&mut self) -> Memory {
        Memory(self.bytes.as_mut_ptr())
    }

    pub unsafe fn store(&self, argument: Ref) {
        if self.bytes[0] == Self::UNWRITTEN {
            return;
        }
        let text = self.bytes.iter().copied().take_while(|&byte| byte != 0);
        for (at, byte) in text.chain(std::iter::repeat(b' ')).take(self.length).enumerate() {
            // SAFETY: see the parent module.
            unsafe { argument.0.add(at).write(byte) }
        }
    }
}

/// An array of strings, with the null pointer that ends it in C.
pub struct StringArray {
    _texts: Vec<Text>,
    pointers: Vec<*const c_char>,
}

impl StringArray {
    fn new(texts: impl Iterator<Item = Text>) -> Self {
        let mut texts: Vec<_> = texts.collect();
        let pointers = texts.iter_mut().map(Text::pointer).chain([ptr::null()]).collect();
        Self { _texts: texts, pointers }
    }

    /// Lists the strings of an array in which each begins `stride` bytes after the one before.
    unsafe fn strided(first: Ref, length: usize, stride: usize) -> impl Iterator<Item = Text> {
        // SAFETY: see the parent module. The caller stops at the array's end.
        (0..).map(move |at| unsafe {
            Text::from_fortran(Ref(first.0.add(at * stride)), length, false)
        })
    }

    unsafe fn until_blank(first: Ref, length: usize, stride: usize) -> Self {
        // SAFETY: see the parent module.
        Self::new(unsafe { Self::strided(first, length, stride) }.take_while(|text| text.0 != [0]))
    }

    pub unsafe fn arguments(array: Ref, length: usize, is_read: bool) -> Self {
        if !is_read || array.is_null_argv() {
            return Self::new(std::iter::empty());
        }
        // SAFETY: see the parent module.
        unsafe { Self::until_blank(array, length, length) }
    }

    pub unsafe fn commands(array: Ref, length: usize, count: usize) -> Self {
        // SAFETY: see the parent module.
        Self::new(unsafe { Self::strided(array, length, length) }.take(count))
    }

    pub fn pointer(&mut self) -> *mut *const c_char {
        self.pointers.as_mut_ptr()
    }
}

/// The arguments of several commands. Fortran has a row for each, and stores them by column.
pub struct ArgvTable {
    _rows: Vec<StringArray>,
    pointers: Vec<*mut *const c_char>,
}

impl ArgvTable {
    pub unsafe fn from_fortran(array: Ref, length: usize, count: usize) -> Self {
        let row = |at: usize| match array.is_null_argv() {
            true => StringArray::new(std::iter::empty()),
            // SAFETY: see the parent module.
            false => unsafe {
                StringArray::until_blank(Ref(array.0.add(at * length)), length, count * length)
            },
        };
        let mut rows: Vec<_> = (0..count).map(row).collect();
        Self { pointers: rows.iter_mut().map(StringArray::pointer).collect(), _rows: rows }
    }

    pub fn pointer(&mut self) -> *mut *mut *const c_char {
        self.pointers.as_mut_ptr()
    }
}
