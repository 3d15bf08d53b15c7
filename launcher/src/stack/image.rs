//! The memory and the registers of a process, which is either stopped or in a core file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use framehop::UnwindRegsNative;

/// The kernel's `elf_gregset_t`, or a longer array that begins with it.
pub type RegisterSet = [u64; 34];

pub struct Registers {
    pub pc: u64,
    pub rest: UnwindRegsNative,
}

impl From<RegisterSet> for Registers {
    #[cfg(target_arch = "x86_64")]
    fn from(set: RegisterSet) -> Self {
        let [pc, sp, bp] = [libc::RIP, libc::RSP, libc::RBP].map(|index| set[index as usize]);
        Self { pc, rest: UnwindRegsNative::new(pc, sp, bp) }
    }

    #[cfg(target_arch = "aarch64")]
    fn from([.., fp, lr, sp, pc, _state]: RegisterSet) -> Self {
        // Return addresses may be signed in the bits that no address uses.
        let mask = framehop::aarch64::PtrAuthMask::from_max_known_address(sp);
        Self { pc, rest: UnwindRegsNative::new_with_ptr_auth_mask(mask, lr, sp, fp) }
    }
}

impl Registers {
    /// Returns the registers at the call, for a function that has run no instruction yet.
    #[cfg(target_arch = "x86_64")]
    pub fn of_caller(&self, image: &Image) -> Option<Self> {
        let (sp, bp) = (self.rest.sp(), self.rest.bp());
        let pc = image.read_word(sp)?.checked_sub(1)?;
        Some(Self { pc, rest: UnwindRegsNative::new(pc, sp + size_of::<u64>() as u64, bp) })
    }

    #[cfg(target_arch = "aarch64")]
    pub fn of_caller(&self, _: &Image) -> Option<Self> {
        Some(Self { pc: self.rest.lr().checked_sub(1)?, rest: self.rest })
    }
}

/// A part of a file that is mapped into the process.
pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// The file's name, without its directory.
    pub name: String,
    /// The path by which this process can open the file.
    pub path: PathBuf,
    /// This is the same for the same file in any process of the host.
    pub identity: String,
}

pub struct Image {
    pub memory: File,
    /// The addresses that `memory` holds, each range with its offset there.
    pub segments: Vec<(Range<u64>, u64)>,
    pub mappings: Vec<Mapping>,
}

impl Image {
    pub fn of_process(pid: i32) -> io::Result<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let (maps, program) = (std::fs::read(folder.join("maps"))?, folder.join("exe"));
        let program_path = program.read_link()?;
        let mapping = |line: &str| {
            let [addresses, mode, offset, device, inode, path] =
                Vec::from_iter(line.splitn(6, ' ')).try_into().ok()?;
            let (number, path) =
                (|text| u64::from_str_radix(text, 16).ok(), Path::new(path.trim_start()));
            let (start, end) = addresses.split_once('-').filter(|_| mode.contains('x'))?;
            // The process may be in a container, and its program may have been built again.
            let in_root = folder.join("root").join(path.strip_prefix("/").ok()?);
            Some(Mapping {
                addresses: number(start)?..number(end)?,
                offset: number(offset)?,
                name: path.file_name()?.to_string_lossy().into_owned(),
                path: if path == program_path { program.clone() } else { in_root },
                identity: format!("{device} {inode}"),
            })
        };
        Ok(Self {
            memory: File::open(folder.join("mem"))?,
            segments: vec![(0..i64::MAX as u64, 0)],
            mappings: String::from_utf8_lossy(&maps).lines().filter_map(mapping).collect(),
        })
    }

    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.iter().find(|mapping| mapping.addresses.contains(&address))
    }

    pub fn read_word(&self, address: u64) -> Option<u64> {
        let (addresses, offset) = self.segments.iter().find(|(it, _)| it.contains(&address))?;
        let mut word = [0; size_of::<u64>()];
        self.memory
            .read_exact_at(&mut word, offset.checked_add(address - addresses.start)?)
            .ok()?;
        Some(u64::from_ne_bytes(word))
    }
}
