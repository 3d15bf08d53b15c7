//! Finds and reads the core file of a process that has died.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use elf::ElfStream;
use elf::abi::{ET_CORE, NT_FILE, NT_PRPSINFO, NT_PRSTATUS, PT_LOAD, PT_NOTE};
use elf::endian::NativeEndian;
use elf::note::Note;

use super::image::{Image, Mapping, RegisterSet, Registers};

/// The offsets of `pr_reg` in `elf_prstatus`, and of `pr_pid` in `elf_prpsinfo`.
const REGISTERS_OFFSET: usize = 112;
const PID_OFFSET: usize = 24;
/// An older file is from an earlier process that had the same id.
const MAX_AGE: Duration = Duration::from_secs(600);

/// Returns the image of a process that worked in `directory`, and the registers of the thread that
/// got the signal.
pub fn find(pid: i32, directory: &Path) -> Option<(Image, Registers)> {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").ok()?;
    // Each `%` stands for something that varies, so the files' own notes tell which is the one.
    let pattern = directory.join(pattern.trim_end());
    let start = pattern.file_name()?.to_str()?.split('%').next()?;
    let entries = pattern.parent()?.read_dir().ok()?.flatten();
    let named = entries.filter(|entry| entry.file_name().as_bytes().starts_with(start.as_bytes()));
    let mut recent = Vec::from_iter(named.filter_map(|entry| {
        let modified = entry.metadata().ok().filter(|it| it.is_file())?.modified().ok()?;
        (modified.elapsed().unwrap_or_default() < MAX_AGE)
            .then(|| (Reverse(modified), entry.path()))
    }));
    recent.sort();
    recent.iter().find_map(|(_, path)| read(pid, path))
}

fn read(pid: i32, path: &Path) -> Option<(Image, Registers)> {
    let memory = File::open(path).ok()?;
    let mut core = ElfStream::<NativeEndian, _>::open_stream(&memory).ok()?;
    let headers = Some(core.segments().clone()).filter(|_| core.ehdr.e_type == ET_CORE)?;
    let notes = core.segment_data_as_notes(headers.iter().find(|it| it.p_type == PT_NOTE)?).ok()?;
    let notes = Vec::from_iter(notes);
    let first = |kind| {
        notes.iter().find_map(|note| match note {
            Note::Unknown(note) if note.n_type == kind => Some(note.desc),
            _ => None,
        })
    };
    first(NT_PRPSINFO)?.get(PID_OFFSET..)?.starts_with(&pid.to_ne_bytes()).then_some(())?;

    let mut registers: RegisterSet = [0; _];
    for (register, value) in
        registers.iter_mut().zip(words(first(NT_PRSTATUS)?.get(REGISTERS_OFFSET..)?))
    {
        *register = value;
    }
    let mappings = read_mappings(first(NT_FILE)?)?;
    let loaded = headers.iter().filter(|it| it.p_type == PT_LOAD);
    let segments =
        loaded.map(|it| (it.p_vaddr..it.p_vaddr.saturating_add(it.p_filesz), it.p_offset));
    Some((Image { segments: segments.collect(), mappings, memory }, registers.into()))
}

/// The note has a count and a page size, then three numbers for each mapping, then their paths.
fn read_mappings(note: &[u8]) -> Option<Vec<Mapping>> {
    let mut numbers = words(note);
    let (count, page_size) = (numbers.next()? as usize, numbers.next()?);
    let paths = note.get(count.checked_mul(3)?.checked_add(2)?.checked_mul(size_of::<u64>())?..)?;
    let mapping = |path: &[u8]| {
        let path = Path::new(OsStr::from_bytes(path));
        Some(Mapping {
            addresses: numbers.next()?..numbers.next()?,
            offset: numbers.next()?.checked_mul(page_size)?,
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: path.into(),
            identity: path.display().to_string(),
        })
    };
    paths.split(|&byte| byte == 0).take(count).map(mapping).collect()
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}
