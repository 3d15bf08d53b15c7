//! Making windows, and what a program can ask and set on one.

mod access;
mod accumulate;
mod hints;
mod synchronization;
mod target;

use convoy_core::osc::{Flavor, Segment, SharedLayout, WindowSpec};
use convoy_runtime::osc::{Components, Window};

use super::attribute::{free_key, store_attribute};
use super::prelude::*;

type Unit = Count;
type UnitOut = CountOut;
type WinErrhandlerFunction = Option<ErrhandlerFunction>;
type WinCopyFunction = CopyFunction;
type WinDeleteFunction = DeleteFunction;

/// Makes a window, stores its handle, and returns the base of this rank's segment.
fn create(
    flavor: Flavor,
    base: Memory,
    size: Aint,
    unit: Unit,
    given: Hints,
    comm: &Comm,
    win: Out<Win>,
) -> Result<Memory> {
    ensure!(size >= 0, Size, "the size {size} is negative");
    ensure!(unit.0 > 0, Disp, "the displacement unit is {}, and must be positive", unit.0);
    let local = Segment { base: base.0, size: size as usize, disp_unit: unit.0 as usize };
    let mpi = comm.mpi;
    let private = mpi.duplicate_blocking(comm.require_intra()?)?;
    let components = Components::open(convoy_runtime::registry()?);
    let ignored: &[_] = if flavor.is_allocated() { &[] } else { &[hints::ALIGNMENT] };
    let mut hints = hints::accepted(&given.0, ignored)?;
    let alignment = hints.get(hints::ALIGNMENT).and_then(|text| text.parse().ok()).unwrap_or(1);
    let spec = WindowSpec { comm: private, flavor, local, alignment };
    // SAFETY: the standard has the program keep its memory until the window is freed.
    let window = mpi.block_on(unsafe { Window::new(spec, &components) })?;
    if window.size() > 1 {
        mpi.state().start_window_thread();
    }
    if let Flavor::Shared(layout) = window.flavor() {
        hints.set(hints::NONCONTIGUOUS, &(layout == SharedLayout::Noncontiguous).to_string())?;
    }
    let base = Memory(window.local_segment().base);
    let kinds = MemoryKinds::new(comm.session.as_ref(), &given.0);
    win.set_raw(mpi.windows.insert(mpi, window, hints, kinds)?);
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
    create(Flavor::Create, base, size, disp_unit, info, &comm, win).map(drop)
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
        create(Flavor::Allocate, Memory::NULL, size, disp_unit, info, &comm, win)?,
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
    let flavor = Flavor::Shared(match info.0.get(hints::NONCONTIGUOUS).map(str::trim) {
        Some("true") => SharedLayout::Noncontiguous,
        _ => SharedLayout::Contiguous,
    });
    baseptr.write(create(flavor, Memory::NULL, size, disp_unit, info, &comm, win)?, "baseptr")
}

#[mpi]
fn win_create_dynamic(info: Hints, comm: Comm, win: Out<Win>) -> Result<()> {
    create(Flavor::Dynamic, Memory::NULL, 0, Count(1), info, &comm, win).map(drop)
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
        win.core.flavor() != Flavor::Dynamic,
        RmaFlavor,
        "a dynamic window has no memory to share"
    );
    // `MPI_PROC_NULL` stands for the lowest rank that has memory (MPI 5.0, "Window That Allocates
    // Shared Memory").
    let segment =
        win.core.segment(win.checked_peer_rank(rank)?.unwrap_or(win.core.first_nonempty_rank()));
    size.set(segment.size as Aint)?;
    disp_unit.set(segment.disp_unit)?;
    baseptr.write(segment.base, "baseptr")
}

#[mpi]
fn win_free(mpi: Mpi, win: InOut<Win>) -> Result<()> {
    let window = win.get()?;
    window.attributes.clear(window.handle)?;
    // After a failure the program may be unable to close its epochs.
    if window.core.comm().check().is_ok() {
        window.core.check_no_open_epoch()?;
    }
    let freed = mpi.block_on(window.core.free());
    mpi.windows.remove(&window);
    win.set_raw(abi::WIN_NULL);
    // The handle is gone, so the error's handler cannot be found through it.
    freed.inspect_err(|_| window.error_target().select_for_current_call())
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
    win.store_name(|win| win.name.borrow().clone(), win_name, resultlen)
}

#[mpi]
fn win_set_info(win: Win, info: Hints) -> Result<()> {
    win.memory_kinds.update(&info.0);
    win.hints.borrow_mut().update(&hints::accepted(&info.0, &[hints::ALIGNMENT])?);
    Ok(())
}

#[mpi]
fn win_get_info(win: Win, info_used: Out<Info>) -> Result<()> {
    let hints = win.hints.borrow();
    let mut used = win.memory_kinds.to_info()?;
    hints::add_values_in_use(&hints, &mut used)?;
    info_used.set(used.into())
}

#[mpi]
fn win_create_errhandler(
    mpi: Mpi,
    language: Language,
    win_errhandler_fn: WinErrhandlerFunction,
    errhandler: Out<Errhandler>,
) -> Result<()> {
    Errhandler::create(mpi.held(), win_errhandler_fn, language, Kind::Win)
        .map(|handle| errhandler.set_raw(handle))
}

#[mpi]
fn win_set_errhandler(win: Win, errhandler: Errhandler) -> Result<()> {
    win.errhandler.replace(errhandler.checked_for(Kind::Win)?);
    Ok(())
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
    mpi: Mpi,
    language: Language,
    win_copy_attr_fn: WinCopyFunction,
    win_delete_attr_fn: WinDeleteFunction,
    win_keyval: Out<i32>,
    extra_state: Memory,
) -> Result<()> {
    win_keyval.set(mpi.keyvals.create(
        Kind::Win,
        language,
        win_copy_attr_fn,
        win_delete_attr_fn,
        extra_state,
    )?)
}

#[mpi]
fn win_free_keyval(mpi: Mpi, win_keyval: InOut<i32>) -> Result<()> {
    free_key(mpi, win_keyval, Kind::Win)
}

#[mpi]
fn win_set_attr(
    mpi: Mpi,
    language: Language,
    win: Win,
    win_keyval: i32,
    attribute_val: Memory,
) -> Result<()> {
    win.attributes.set(
        win.handle,
        mpi.keyvals.get(win_keyval, Kind::Win)?,
        AttributeValue::from_argument(language, attribute_val)?,
    )
}

#[mpi]
fn win_get_attr(
    mpi: Mpi,
    language: Language,
    win: Win,
    win_keyval: i32,
    attribute_val: Memory,
    flag: Out<bool>,
) -> Result<()> {
    let value = match win.predefined_attribute(language.predefined_key(win_keyval)) {
        None => win.attributes.get(&*mpi.keyvals.get(win_keyval, Kind::Win)?),
        value => value,
    };
    store_attribute(language, value, attribute_val, flag)
}

#[mpi]
fn win_delete_attr(mpi: Mpi, win: Win, win_keyval: i32) -> Result<()> {
    win.attributes.delete(win.handle, &*mpi.keyvals.get(win_keyval, Kind::Win)?)
}
