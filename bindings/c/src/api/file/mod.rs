//! Opening files, and their views, pointers and settings.

mod read;
mod representation;
mod transfer;
mod write;

use std::cell::RefCell;

use convoy_runtime::io::{Mode, View, Whence};

use super::prelude::*;

type FileErrhandlerFunction = Option<ErrhandlerFunction>;

/// Runs a call that has no open file, and raises its error on `MPI_FILE_NULL`.
fn with_errors_on_file_null(mpi: Mpi, call: impl FnOnce() -> Result<()>) -> Result<()> {
    call().inspect_err(|_| mpi.files.error_target().select_for_current_call())
}

/// Runs the progress engine once. A program may poll a file in a loop for data that another rank
/// will write, and that rank may first need this one to make progress.
fn progress_for_pollers(mpi: Mpi) {
    mpi.progress_now();
}

fn decode_amode(amode: i32) -> Result<Mode> {
    let has = |flag: i32| amode & flag != 0;
    let modes = [abi::MODE_RDONLY, abi::MODE_WRONLY, abi::MODE_RDWR];
    let has_one = modes.into_iter().filter(|&mode| has(mode)).count() == 1;
    ensure!(
        has_one,
        Amode,
        "the mode must hold exactly one of MPI_MODE_RDONLY, MPI_MODE_WRONLY and MPI_MODE_RDWR"
    );
    ensure!(
        !(has(abi::MODE_RDONLY) && has(abi::MODE_CREATE | abi::MODE_EXCL)),
        Amode,
        "a file cannot be created with MPI_MODE_RDONLY"
    );
    ensure!(
        !(has(abi::MODE_RDWR) && has(abi::MODE_SEQUENTIAL)),
        Amode,
        "MPI_MODE_SEQUENTIAL cannot go with MPI_MODE_RDWR"
    );
    Ok(Mode {
        read: !has(abi::MODE_WRONLY),
        write: !has(abi::MODE_RDONLY),
        create: has(abi::MODE_CREATE),
        exclusive: has(abi::MODE_EXCL),
        append: has(abi::MODE_APPEND),
        sequential: has(abi::MODE_SEQUENTIAL),
        delete_on_close: has(abi::MODE_DELETE_ON_CLOSE),
    })
}

fn not_negative(value: Offset, name: &str) -> Result<u64> {
    value.try_into().map_err(|_| error!(Arg, "the {name} {value} is negative"))
}

fn decode_whence(whence: i32) -> Result<Whence> {
    match whence {
        abi::SEEK_SET => Ok(Whence::Start),
        abi::SEEK_CUR => Ok(Whence::Current),
        abi::SEEK_END => Ok(Whence::End),
        _ => bail!(Arg, "{whence} is none of MPI_SEEK_SET, MPI_SEEK_CUR and MPI_SEEK_END"),
    }
}

#[mpi]
fn file_open(
    mpi: Mpi,
    comm: Raw<Comm>,
    filename: Str,
    amode: i32,
    info: Raw<Hints>,
    fh: Out<File>,
) -> Result<()> {
    with_errors_on_file_null(mpi, || {
        progress_for_pollers(mpi);
        fh.set_raw(abi::FILE_NULL.into());
        let (hints, comm) = (info.get()?.0, comm.get()?);
        let private = mpi.duplicate_blocking(comm.require_intra()?)?;
        let file = mpi.block_on(convoy_runtime::io::File::open(
            private,
            mpi.files.executor(mpi),
            filename.path(),
            decode_amode(amode),
            &hints,
            convoy_runtime::registry()?,
        ))?;
        let kinds = MemoryKinds::new(comm.session.as_ref(), &hints);
        mpi.files.insert(mpi, file, amode, kinds).map(|handle| fh.set_raw(handle.into()))
    })
}

#[mpi]
fn file_close(mpi: Mpi, fh: InOut<File>) -> Result<()> {
    let file = fh.get()?;
    let closed = mpi.block_on(file.core.close());
    mpi.files.remove(&file);
    fh.set_raw(abi::FILE_NULL.into());
    // The handle is gone, so the error's handler cannot be found through it.
    closed.inspect_err(|_| file.error_target().select_for_current_call())
}

#[mpi]
fn file_delete(mpi: Mpi, filename: Str, _info: Hints) -> Result<()> {
    progress_for_pollers(mpi);
    with_errors_on_file_null(mpi, || {
        convoy_runtime::io::delete(&*mpi.files.executor(mpi), filename.path())
    })
}

#[mpi]
fn file_set_size(mpi: Mpi, fh: File, size: Offset) -> Result<()> {
    mpi.block_on(fh.core.resize(not_negative(size, "size")))
}

#[mpi]
fn file_preallocate(mpi: Mpi, fh: File, size: Offset) -> Result<()> {
    mpi.block_on(fh.core.preallocate(not_negative(size, "size")))
}

#[mpi]
fn file_get_size(mpi: Mpi, fh: File, size: Out<Offset>) -> Result<()> {
    progress_for_pollers(mpi);
    size.set(fh.core.size()? as Offset)
}

#[mpi]
fn file_sync(mpi: Mpi, fh: File) -> Result<()> {
    progress_for_pollers(mpi);
    mpi.block_on(fh.core.sync())
}

#[mpi]
fn file_get_group(fh: File, group: Out<Group>) -> Result<()> {
    group.set(Group(fh.core.comm().group().clone(), None))
}

#[mpi]
fn file_get_amode(fh: File, amode: Out<i32>) -> Result<()> {
    amode.set(fh.amode)
}

#[mpi]
fn file_set_info(mpi: Mpi, fh: File, info: Hints) -> Result<()> {
    fh.memory_kinds.update(&info.0);
    mpi.block_on(fh.core.set_hints(&info.0))
}

#[mpi]
fn file_get_info(fh: File, info_used: Out<Info>) -> Result<()> {
    let mut used = fh.core.hints()?;
    used.update(&fh.memory_kinds.to_info()?);
    info_used.set(used.into())
}

#[mpi]
fn file_set_atomicity(mpi: Mpi, fh: File, flag: bool) -> Result<()> {
    mpi.block_on(fh.core.set_atomic(flag))
}

#[mpi]
fn file_get_atomicity(fh: File, flag: Out<bool>) -> Result<()> {
    flag.set(fh.core.is_atomic())
}

#[mpi]
fn file_set_view(
    mpi: Mpi,
    fh: File,
    disp: Offset,
    etype: Datatype,
    filetype: Datatype,
    datarep: Str,
    info: Hints,
) -> Result<()> {
    let view = || {
        let displacement = match disp {
            abi::DISPLACEMENT_CURRENT => mpi.block_on(fh.core.current_displacement())?,
            _ => not_negative(disp, "displacement")?,
        };
        etype.check_committed().and(filetype.check_committed())?;
        let name = datarep.get().into_owned();
        let encoding = representation::find_by_name(mpi, &name)?;
        View::new(displacement, etype.get().clone(), filetype.get().clone(), name, encoding)
    };
    mpi.block_on(fh.core.set_view(view()))?;
    file_set_info(mpi, fh, info)
}

#[mpi]
fn file_get_view(
    mpi: Mpi,
    fh: File,
    disp: Out<Offset>,
    etype: Out<Datatype>,
    filetype: Out<Datatype>,
    datarep: StrOut,
) -> Result<()> {
    let view = fh.core.view();
    datarep.set(&view.representation_name, abi::MAX_DATAREP_STRING as usize)?;
    disp.set(view.displacement as Offset)?;
    etype.set(Datatype::add_user_reference(mpi, &view.etype)?)?;
    filetype.set(Datatype::add_user_reference(mpi, &view.filetype)?)
}

#[mpi]
fn file_get_type_extent(fh: File, datatype: Datatype, extent: Out<Bytes>) -> Result<()> {
    extent.set(fh.core.view().extent_in_file(datatype.get())? as Bytes)
}

#[mpi]
fn file_get_byte_offset(fh: File, offset: Offset, disp: Out<Offset>) -> Result<()> {
    disp.set(fh.core.view().byte_offset(not_negative(offset, "offset")?)? as Offset)
}

#[mpi]
fn file_seek(mpi: Mpi, fh: File, offset: Offset, whence: i32) -> Result<()> {
    progress_for_pollers(mpi);
    fh.core.seek(offset, decode_whence(whence)?)
}

#[mpi]
fn file_seek_shared(mpi: Mpi, fh: File, offset: Offset, whence: i32) -> Result<()> {
    mpi.block_on(fh.core.seek_shared(offset, decode_whence(whence)))
}

#[mpi]
fn file_get_position(fh: File, offset: Out<Offset>) -> Result<()> {
    offset.set(fh.core.position()? as Offset)
}

#[mpi]
fn file_get_position_shared(mpi: Mpi, fh: File, offset: Out<Offset>) -> Result<()> {
    progress_for_pollers(mpi);
    offset.set(mpi.block_on(fh.core.shared_position())? as Offset)
}

/// Runs `action` on the error handler of a file, or of `MPI_FILE_NULL`.
fn with_errhandler(
    mpi: Mpi,
    file: FileHandle,
    action: impl FnOnce(&RefCell<Errhandler>) -> Result<()>,
) -> Result<()> {
    let handle = abi::Handle::from(file);
    if handle == abi::FILE_NULL {
        action(&mpi.files.errhandler)
    } else {
        with_errors_on_file_null(mpi, || action(&File::resolve(mpi, handle)?.errhandler))
    }
}

#[mpi]
fn file_create_errhandler(
    mpi: Mpi,
    language: Language,
    file_errhandler_fn: FileErrhandlerFunction,
    errhandler: Out<Errhandler>,
) -> Result<()> {
    Errhandler::create(mpi.held(), file_errhandler_fn, language, Kind::File)
        .map(|handle| errhandler.set_raw(handle))
}

#[mpi]
fn file_set_errhandler(mpi: Mpi, file: FileHandle, errhandler: Errhandler) -> Result<()> {
    with_errhandler(mpi, file, |cell| {
        cell.replace(errhandler.checked_for(Kind::File)?);
        Ok(())
    })
}

#[mpi]
fn file_get_errhandler(mpi: Mpi, file: FileHandle, errhandler: Out<Errhandler>) -> Result<()> {
    with_errhandler(mpi, file, |cell| errhandler.set(cell.borrow().clone()))
}

#[mpi]
fn file_call_errhandler(_fh: File, errorcode: i32) -> Result<()> {
    super::error::raise(errorcode)
}
