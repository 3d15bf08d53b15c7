//! A program or a shared library: its tables for unwinding, its symbols and its source lines.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::{Loader, demangle_auto};
use bytes::Bytes;
use elf::ElfBytes;
use elf::abi::{PF_X, PT_LOAD, STT_FUNC};
use elf::endian::NativeEndian;
use elf::note::Note;
use framehop::{ExplicitModuleSectionInfo, Module};

use super::frames::{self, Frame};
use super::image::Mapping;

type Elf<'a> = ElfBytes<'a, NativeEndian>;

pub struct Binary {
    bytes: Bytes,
    path: PathBuf,
    lines: OnceCell<Option<Loader>>,
    /// The frames at each address that has been looked up.
    frames: RefCell<HashMap<u64, Vec<Frame>>>,
}

impl Binary {
    pub fn open(mapping: &Mapping) -> Option<Self> {
        // SAFETY: a process runs this file, so whoever changed it would break that process too.
        let map = unsafe { memmap2::Mmap::map(&File::open(&mapping.path).ok()?) }.ok()?;
        Elf::minimal_parse(&map).ok()?;
        let (bytes, path) = (Bytes::from_owner(map), mapping.path.clone());
        Some(Self { bytes, path, lines: OnceCell::new(), frames: RefCell::default() })
    }

    fn elf(&self) -> Elf<'_> {
        Elf::minimal_parse(&self.bytes).expect("it was parsed when it was opened")
    }

    /// Returns what the loader has added to the file's addresses.
    fn load_bias(&self, mapping: &Mapping) -> u64 {
        let segments = self.elf().segments().into_iter().flatten();
        let mut code = segments.filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_X != 0);
        let segment = code.find(|it| mapping.offset < it.p_offset.saturating_add(it.p_filesz));
        let shift = segment.map_or(0, |it| it.p_vaddr.wrapping_sub(it.p_offset));
        mapping.addresses.start.wrapping_sub(mapping.offset).wrapping_sub(shift)
    }

    /// Returns a section's addresses and contents.
    fn section(&self, name: &str) -> Option<(Range<u64>, Bytes)> {
        let header = self.elf().section_header_by_name(name).ok()??;
        let (data, _) = self.elf().section_data(&header).ok()?;
        Some((
            header.sh_addr..header.sh_addr.checked_add(header.sh_size)?,
            self.bytes.slice_ref(data),
        ))
    }

    pub fn module(&self, mapping: &Mapping) -> Module<Bytes> {
        let (eh_frame_svma, eh_frame) = self.section(".eh_frame").unzip();
        let (eh_frame_hdr_svma, eh_frame_hdr) = self.section(".eh_frame_hdr").unzip();
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..ExplicitModuleSectionInfo::default()
        };
        Module::new(
            mapping.name.clone(),
            mapping.addresses.clone(),
            self.load_bias(mapping),
            sections,
        )
    }

    /// Returns the function at an address of the process, after those that are inlined there.
    pub fn frames_at(&self, mapping: &Mapping, address: u64) -> Vec<Frame> {
        let address = address.wrapping_sub(self.load_bias(mapping));
        let look_up = || {
            let is_runtime = frames::is_runtime_library(&mapping.name);
            let described = (!is_runtime).then(|| self.described_frames(address)).flatten();
            described.filter(|frames| !frames.is_empty()).unwrap_or_else(|| {
                let function = self.symbol_at(address).unwrap_or_else(|| mapping.name.clone());
                let is_runtime = is_runtime || frames::is_runtime_function(&function);
                vec![Frame { function, line: None, is_runtime }]
            })
        };
        self.frames.borrow_mut().entry(address).or_insert_with(look_up).clone()
    }

    /// Returns the frames that the debug information has for an address.
    fn described_frames(&self, address: u64) -> Option<Vec<Frame>> {
        let load = || Loader::new(self.debug_file().as_ref().unwrap_or(&self.path)).ok();
        let mut found = self.lines.get_or_init(load).as_ref()?.find_frames(address).ok()?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()? {
            let named = frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned()));
            let function = named.or_else(|| self.symbol_at(address))?;
            let file = frame.location.as_ref().and_then(|location| location.file);
            let is_runtime = frames::is_runtime_function(&function)
                || file.is_some_and(frames::is_system_header);
            let line = frame.location.and_then(|location| {
                let file = Path::new(location.file?).file_name()?.display();
                Some(format!("{file}:{}", location.line?))
            });
            frames.push(Frame { function, line, is_runtime });
        }
        Some(frames)
    }

    /// Returns the file in which a distribution's package has this one's debug information.
    fn debug_file(&self) -> Option<PathBuf> {
        let elf = self.elf();
        let header = elf.section_header_by_name(".note.gnu.build-id").ok()??;
        let Note::GnuBuildId(id) = elf.section_data_as_notes(&header).ok()?.next()? else {
            return None;
        };
        let (first, rest) = id.0.split_first()?;
        let path = format!("/usr/lib/debug/.build-id/{first:02x}/{}.debug", hex::encode(rest));
        Some(PathBuf::from(path)).filter(|path| path.exists())
    }

    /// Of a function's names, this takes the one that programs call: `read`, and not `__read`.
    fn symbol_at(&self, address: u64) -> Option<String> {
        let elf = self.elf();
        let (symbols, names) = elf.symbol_table().ok()?.or(elf.dynamic_symbol_table().ok()?)?;
        let covering = symbols.iter().filter(|it| {
            it.st_symtype() == STT_FUNC && address.wrapping_sub(it.st_value) < it.st_size
        });
        let names = covering.filter_map(|symbol| names.get(symbol.st_name as usize).ok());
        let name = names.min_by_key(|name| (name.starts_with('_'), name.len()))?;
        Some(demangle_auto(name.into(), None).into_owned())
    }
}
