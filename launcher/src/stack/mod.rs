//! Reads the stacks of this host's processes from outside, so that they need no signal handler and
//! may be anywhere in their code.

mod binary;
mod core_file;
mod frames;
mod image;
mod tracer;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, Unwinder, UnwinderNative};
pub use tracer::{Stop, Tracer};

use self::binary::Binary;
use self::frames::Frame;
use self::image::{Image, Mapping, Registers};

/// The most frames that are unwound. A runaway recursion has far more.
const MAX_DEPTH: usize = 256;

/// Returns the text of each different stack among a process's threads, for each of `pids`. The
/// processes are stopped meanwhile.
pub fn of_processes(tracer: &Tracer, pids: &[i32]) -> Vec<Vec<String>> {
    // All are stopped first, so that those that compute leave the CPUs to this process.
    let stopped = tracer.stop_all(pids);
    let mut reader = StackReader::default();
    let mut read = |threads: &io::Result<Vec<Stop>>| {
        let threads = threads.as_ref().map_err(describe_refusal)?;
        // The main thread may have exited.
        let image =
            Image::of_process(threads[0].thread).map_err(|cause| describe_refusal(&cause))?;
        let registers = threads.iter().flat_map(Stop::registers);
        Ok(frames::describe_threads(registers.map(|it| reader.unwind(&image, it)).collect()))
    };
    let stacks = stopped.iter().map(|threads| {
        read(threads).unwrap_or_else(|cause: String| vec![format!("no stack, since {cause}")])
    });
    let stacks = stacks.collect();
    stopped.into_iter().flatten().flatten().for_each(|stop| tracer.resume(stop));
    stacks
}

/// Returns the stack of a thread that has stopped.
pub fn of_thread(stop: &Stop) -> Option<String> {
    let image = Image::of_process(stop.thread).ok()?;
    Some(frames::describe(&StackReader::default().unwind(&image, stop.registers().ok()?)))
}

/// Returns the stack at which a process died, if the system has written its core into a file.
pub fn of_core(pid: i32, directory: &Path) -> Option<String> {
    let (image, registers) = core_file::find(pid, directory)?;
    Some(frames::describe(&StackReader::default().unwind(&image, registers)))
}

fn describe_refusal(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "a debugger has it, or the system forbids ptrace (kernel.yama.ptrace_scope)".into()
        }
        io::ErrorKind::NotFound => "it has just ended".into(),
        io::ErrorKind::TimedOut => {
            "it is stuck in the kernel, as on a file system that hangs".into()
        }
        _ => cause.to_string(),
    }
}

/// Unwinds stacks. The ranks of a host run the same files, so it reads each only once.
#[derive(Default)]
struct StackReader {
    binaries: HashMap<String, Option<Rc<Binary>>>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl StackReader {
    /// Returns the frames, the innermost first.
    fn unwind(&mut self, image: &Image, registers: Registers) -> Vec<Frame> {
        // A call through a bad pointer has not made a frame yet.
        let is_astray =
            image.mapping_at(registers.pc).is_none() && image.read_word(registers.pc).is_none();
        let caller = is_astray.then(|| registers.of_caller(image)).flatten();
        let mut frames =
            Vec::from_iter(caller.as_ref().map(|_| Frame::outside_program("a bad address")));
        let registers = caller.unwrap_or(registers);
        let mut unwinder = UnwinderNative::<Bytes, MayAllocateDuringUnwind>::new();
        let (mut address, mut registers) =
            (FrameAddress::InstructionPointer(registers.pc), registers.rest);
        let mut known = Vec::new();
        for _ in 0..MAX_DEPTH {
            let code = address.address_for_lookup();
            let mapping = image.mapping_at(code);
            match mapping.and_then(|mapping| Some((mapping, self.binary(mapping)?))) {
                Some((mapping, binary)) => {
                    if !known.contains(&mapping.addresses.start) {
                        known.push(mapping.addresses.start);
                        unwinder.add_module(binary.module(mapping));
                    }
                    frames.extend(binary.frames_at(mapping, code));
                }
                // This is the vDSO, generated code, or a library that has been replaced.
                None => frames.push(Frame::outside_program(mapping.map_or("??", |it| &it.name))),
            }
            let mut read = |at| image.read_word(at).ok_or(());
            let caller = unwinder.unwind_frame(address, &mut registers, &mut self.cache, &mut read);
            match caller.ok().flatten().and_then(FrameAddress::from_return_address) {
                Some(caller) => address = caller,
                None => break,
            }
        }
        frames
    }

    fn binary(&mut self, mapping: &Mapping) -> Option<Rc<Binary>> {
        let open = || Binary::open(mapping).map(Rc::new);
        self.binaries.entry(mapping.identity.clone()).or_insert_with(open).clone()
    }
}
