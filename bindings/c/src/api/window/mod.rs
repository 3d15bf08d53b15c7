//! Making windows, and what a program can ask and set on one.

mod access;
mod accumulate;
mod aim;
mod hints;
mod synchronisation;

use convoy_runtime::osc::{Flavour, Part, Window};

use super::attribute::{free_key, report};
use super::prelude::*;

type Unit = Count;
type UnitOut = CountOut;
type WinErrhandlerFunction = Option<ErrhandlerFunction>;
type WinCopyFunction = CopyFunction;
type WinDeleteFunction = DeleteFunction;

/// Stores the window, and returns the base of this rank's part.
fn create(
    flavour: Flavour,
    base: Memory,
    size: Aint,
    unit: Unit,
    given: Hints,
    comm: &Comm,
    win: Out<Win>,
) -> Result<Memory> {
    ensure!(size >= 0, Size, "the size {size} is negative");
    ensure!(unit.0 > 0, Disp, "the displacement unit is {}, and must be positive", unit.0);
    let own = Part { base: base.0, size: size as usize, unit: unit.0 as usize };
    let (private, registry) =
        (mpi().private_duplicate(comm.intra()?)?, convoy_runtime::registry()?);
    let mut hints = hints::accepted(&given.0, flavour.allocates())?;
    let alignment = hints.get(hints::ALIGNMENT).and_then(|text| text.parse().ok()).unwrap_or(1);
    // SAFETY: the standard has the program keep its memory until the window is freed.
    let window =
        mpi().block_on(unsafe { Window::new(private, flavour, own, alignment, registry) })?;
    if let Flavour::Shared { contiguous } = window.flavour() {
        hints.set(hints::NONCONTIGUOUS, &(!contiguous).to_string())?;
    }
    let base = Memory(window.parts()[comm.core().rank()].base);
    let kinds = MemoryKinds::new(comm.session.as_ref(), &given.0);
    win.set_raw(mpi().windows.insert(window, hints, kinds)?);
    Ok(base)
}

#[mpi]
fn win_create(
    base: Memory,
    size: Aint,
    disp_unit: Unit,
    info: Hints,
    comm: Comm,
    win: Out<Win>,
) -> Result<()> {
    ensure!(
        base != Memory::NULL || size <= 0,
        Base,
        "the base is a null pointer, and the size is {size}"
    );
    create(Flavour::Create, base, size, disp_unit, info, &comm, win).map(drop)
}

#[mpi]
fn win_allocate(
    size: Aint,
    disp_unit: Unit,
    info: Hints,
    comm: Comm,
    baseptr: Memory,
    win: Out<Win>,
) -> Result<()> {
    baseptr.write(Memory::NULL, "baseptr")?;
    baseptr.write(
        create(Flavour::Allocate, Memory::NULL, size, disp_unit, info, &comm, win)?,
        "baseptr",
    )
}

#[mpi]
fn win_allocate_shared(
    size: Aint,
    disp_unit: Unit,
    info: Hints,
    comm: Comm,
    baseptr: Memory,
    win: Out<Win>,
) -> Result<()> {
    baseptr.write(Memory::NULL, "baseptr")?;
    let flavour = Flavour::Shared {
        contiguous: info.0.get(hints::NONCONTIGUOUS).map(str::trim) != Some("true"),
    };
    baseptr.write(create(flavour, Memory::NULL, size, disp_unit, info, &comm, win)?, "baseptr")
}

#[mpi]
fn win_create_dynamic(info: Hints, comm: Comm, win: Out<Win>) -> Result<()> {
    create(Flavour::Dynamic, Memory::NULL, 0, Count(1), info, &comm, win).map(drop)
}

#[mpi]
fn win_attach(win: Win, base: Memory, size: Aint) -> Result<()> {
    ensure!(size >= 0, Size, "the size {size} is negative");
    // SAFETY: the standard has the program keep its memory until it is detached.
    unsafe { win.core.attach(base.0, size as usize) }
}

#[mpi]
fn win_detach(win: Win, base: In) -> Result<()> {
    win.core.detach(base.0)
}

#[mpi]
fn win_shared_query(
    win: Win,
    rank: i32,
    size: Out<Aint>,
    disp_unit: UnitOut,
    baseptr: Memory,
) -> Result<()> {
    ensure!(
        win.core.flavour() != Flavour::Dynamic,
        RmaFlavor,
        "a dynamic window has no memory to share"
    );
    let parts = win.core.parts();
    let first_with_memory = || parts.iter().position(|part| part.size > 0);
    let rank = win.target(rank)?.or_else(first_with_memory).unwrap_or(0);
    size.set(if win.core.is_mapped(rank) { parts[rank].size as Aint } else { 0 })?;
    disp_unit.set(parts[rank].unit)?;
    baseptr.write(parts[rank].base, "baseptr")
}

#[mpi]
fn win_free(win: InOut<Win>) -> Result<()> {
    let window = win.get()?;
    window.attributes.clear(window.handle)?;
    mpi().block_on(window.core.free())?;
    mpi().windows.remove(&window);
    win.set_raw(abi::WIN_NULL);
    Ok(())
}

#[mpi]
fn win_get_group(win: Win, group: Out<Group>) -> Result<()> {
    group.set(Group(win.core.comm().group().clone(), None))
}

#[mpi]
fn win_set_name(win: Win, win_name: Str) -> Result<()> {
    win.name.replace(win_name.object_name());
    Ok(())
}

#[mpi]
fn win_get_name(win: Raw<Win>, win_name: StrOut, resultlen: Out<usize>) -> Result<()> {
    win.tell_name(|win| win.name.borrow().clone(), win_name, resultlen)
}

#[mpi]
fn win_set_info(win: Win, info: Hints) -> Result<()> {
    win.memory_kinds.update(&info.0);
    win.hints.borrow_mut().update(&hints::accepted(&info.0, false)?);
    Ok(())
}

#[mpi]
fn win_get_info(win: Win, info_used: Out<Info>) -> Result<()> {
    let hints = win.hints.borrow();
    let mut used = win.memory_kinds.report()?;
    hints::report(&hints, &mut used)?;
    info_used.set(used.into())
}

#[mpi]
fn win_create_errhandler(
    language: Language,
    win_errhandler_fn: WinErrhandlerFunction,
    errhandler: Out<Errhandler>,
) -> Result<()> {
    errhandlers()
        .create(win_errhandler_fn, language, Kind::Win)
        .map(|handle| errhandler.set_raw(handle))
}

#[mpi]
fn win_set_errhandler(win: Win, errhandler: Errhandler) -> Result<()> {
    errhandler.suiting(Kind::Win).map(|errhandler| drop(win.errhandler.replace(errhandler)))
}

#[mpi]
fn win_get_errhandler(win: Win, errhandler: Out<Errhandler>) -> Result<()> {
    errhandler.set(win.errhandler.borrow().clone())
}

#[mpi]
fn win_call_errhandler(_win: Win, errorcode: i32) -> Result<()> {
    super::error::raise(errorcode)
}

#[mpi]
fn win_create_keyval(
    language: Language,
    win_copy_attr_fn: WinCopyFunction,
    win_delete_attr_fn: WinDeleteFunction,
    win_keyval: Out<i32>,
    extra_state: Memory,
) -> Result<()> {
    win_keyval.set(mpi().keyvals.create(
        Kind::Win,
        language,
        win_copy_attr_fn,
        win_delete_attr_fn,
        extra_state,
    )?)
}

#[mpi]
fn win_free_keyval(win_keyval: InOut<i32>) -> Result<()> {
    free_key(win_keyval, Kind::Win)
}

#[mpi]
fn win_set_attr(
    language: Language,
    win: Win,
    win_keyval: i32,
    attribute_val: Memory,
) -> Result<()> {
    win.attributes.set(
        win.handle,
        mpi().keyvals.get(win_keyval, Kind::Win)?,
        Value::passed(language, attribute_val)?,
    )
}

#[mpi]
fn win_get_attr(
    language: Language,
    win: Win,
    win_keyval: i32,
    attribute_val: Memory,
    flag: Out<bool>,
) -> Result<()> {
    let value = match win.predefined_attribute(language.predefined_key(win_keyval)) {
        None => win.attributes.get(&*mpi().keyvals.get(win_keyval, Kind::Win)?),
        value => value,
    };
    report(language, value, attribute_val, flag)
}

#[mpi]
fn win_delete_attr(win: Win, win_keyval: i32) -> Result<()> {
    win.attributes.delete(win.handle, &*mpi().keyvals.get(win_keyval, Kind::Win)?)
}
