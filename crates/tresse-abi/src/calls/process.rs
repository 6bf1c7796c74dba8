//! Starting further jobs, and joining jobs. A spawned job has a `tresse run` of its own, which the root rank starts.

use super::info::value;
use crate::prelude::*;
use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::{env, io, time::Duration};
use tresse_boot::{LAUNCHER_VARIABLE, PARENT_VARIABLE};
use tresse_mpi::Port;

#[derive(Default)]
pub(crate) struct Relations {
    ports: RefCell<Vec<Rc<Port>>>,
    pub parent: Cell<Option<Handle>>,
    /// Each ends when a job that this rank has started does.
    children: RefCell<Vec<Receiver<()>>>,
}

fn find_port(library: &Library, name: &CStr) -> Result<Rc<Port>> {
    let port = library.relations().ports.borrow().iter().find(|port| port.name.as_bytes() == name.to_bytes()).cloned();
    port.ok_or_else(|| error!(PORT, "this rank has no open port of that name"))
}

pub fn open_port(library: &Library, _: Option<Info>, mut name: Text) -> Result<()> {
    let port = Port::open(library.mpi())?;
    name.write(port.name.as_bytes(), standard::MAX_PORT_NAME as usize)?;
    library.relations().ports.borrow_mut().push(Rc::new(port));
    Ok(())
}

pub fn close_port(library: &Library, name: &CStr) -> Result<()> {
    find_port(library, name).map(|port| library.relations().ports.borrow_mut().retain(|open| !Rc::ptr_eq(open, &port)))
}

fn join(library: &Library, comm: &Comm, root: i32, swap: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<Handle> {
    comm.require_intra()?;
    let root = comm.target(root, "root").map_err(|error| error.reclassed(Class::ROOT))?;
    super::communicator::adopt(library, comm, Some(comm.join_job(root, swap)?))
}

pub fn comm_accept(
    library: &Library,
    name: Later<&CStr>,
    info: Later<Option<Info>>,
    root: i32,
    comm: Comm,
) -> Result<Handle> {
    join(library, &comm, root, |mine| {
        info.0.and_then(|_| find_port(library, name.0?))?.accept(library.mpi(), mine, || Ok(()))
    })
}

pub fn comm_connect(
    library: &Library,
    name: Later<&CStr>,
    info: Later<Option<Info>>,
    root: i32,
    comm: Comm,
) -> Result<Handle> {
    join(library, &comm, root, |mine| {
        let limit = info
            .0?
            .and_then(|info| Duration::try_from_secs_f64(value(&info, c"timeout")?.to_str().ok()?.parse().ok()?).ok());
        Port::connect(library.mpi(), &name.0?.to_string_lossy(), mine, limit)
    })
}

pub fn comm_join(library: &Library, descriptor: i32) -> Result<Handle> {
    require!(descriptor >= 0, ARG, "fd is {descriptor}, which is no socket");
    // SAFETY: the program keeps its socket open during the call.
    let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) };
    join(library, &library.comms.get(standard::COMM_SELF)?, 0, |mine| {
        tresse_mpi::trade_on_socket(library.mpi(), socket, mine)
    })
}

/// For a job that a rank has started.
pub(super) fn join_parent(library: &Library) -> Result<()> {
    let is_spawned = library.membership.get().is_some_and(tresse_boot::Membership::is_supervised);
    let Some(name) = env::var(PARENT_VARIABLE).ok().filter(|_| is_spawned) else { return Ok(()) };
    let parent = join(library, &library.comms.get(standard::COMM_WORLD)?, 0, |mine| {
        Port::connect(library.mpi(), &name, mine, None)
    })?;
    library.comms.get(parent)?.name.replace(c"MPI_COMM_PARENT".into());
    library.relations().parent.set(Some(parent));
    Ok(())
}

pub fn comm_get_parent(library: &Library) -> Result<Handle> {
    Ok(library.relations().parent.get().unwrap_or(standard::COMM_NULL))
}

/// One program's part of the launcher's command line.
fn program(
    library: &Library,
    command: &CStr,
    arguments: Vec<&CStr>,
    ranks: i32,
    info: Handle,
) -> Result<Vec<OsString>> {
    require!(ranks > 0, ARG, "maxprocs is {ranks}, but must be from 1 up");
    let (text, info) = (
        |text: &CStr| OsStr::from_bytes(text.to_bytes()).to_owned(),
        (info != standard::INFO_NULL).then(|| library.infos.get(info)).transpose()?,
    );
    let (hint, mut words) = (
        |key| info.as_ref().and_then(|info| value(info, key)).map(|it| text(&it)),
        vec!["-n".into(), ranks.to_string().into()],
    );
    for (key, flag) in [(c"wdir", "-wdir"), (c"host", "-host"), (c"hostfile", "-hostfile")] {
        words.extend(hint(key).into_iter().flat_map(|value| [flag.into(), value]));
    }
    let directories = hint(c"path").unwrap_or_default();
    let found = env::split_paths(&directories)
        .map(|directory| directory.join(text(command)))
        .find(|path| !directories.is_empty() && path.is_file());
    // The count keeps an argument that is a colon from starting another program.
    words.extend([
        "--words".into(),
        (1 + arguments.len()).to_string().into(),
        "--".into(),
        found.map_or(text(command), Into::into),
    ]);
    Ok(words.into_iter().chain(arguments.into_iter().map(text)).collect())
}

fn launch(port: &Port, programs: Vec<Vec<OsString>>) -> Result<Child> {
    let launcher = env::var_os(LAUNCHER_VARIABLE).unwrap_or("tresse".into());
    let mut command = Command::new(&launcher);
    std::os::unix::process::CommandExt::arg0(&mut command, "tresse").args(["run", "--spawned", "--bind-to", "none"]);
    command.args(programs.join(&OsString::from(":"))).env(PARENT_VARIABLE, &port.name).stdin(Stdio::null());
    command.spawn().map_err(|cause| error!(SPAWN, "cannot run {}: {cause}; put tresse on the PATH", launcher.display()))
}

/// A spawned job that fails ends this one too.
fn follow(library: &Library, mut child: Child) -> io::Result<()> {
    let (running, ended) = mpsc::channel::<()>();
    library.relations().children.borrow_mut().push(ended);
    tresse_rail::spawn_helper("tresse-child", move || {
        if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
            crate::entry::exit_at_once(status.code().unwrap_or(1));
        }
        drop(running);
    })
}

pub(crate) fn wait_for_children(library: &Library) {
    let children = library.relations().children.take();
    if !children.is_empty() {
        library.mpi().sleep_while(|| children.iter().for_each(|ended| _ = ended.recv()));
    }
}

fn spawn(
    library: &Library,
    comm: &Comm,
    root: i32,
    codes: ErrorCodes,
    programs: impl FnOnce() -> Result<Vec<Vec<OsString>>>,
) -> Result<Handle> {
    let children = join(library, comm, root, |mine| {
        let port = Port::open(library.mpi())?;
        let mut child = launch(&port, programs()?)?;
        let theirs = port.accept(library.mpi(), mine, || match child.try_wait() {
            Ok(None) => Ok(()),
            _ => Err(error!(SPAWN, "the new job has ended before it called MPI_Init")),
        })?;
        follow(library, child).map_err(|cause| error!(SPAWN, "cannot start a thread: {cause}")).map(|()| theirs)
    })?;
    codes.succeed(library.comms.get(children)?.target_count()).map(|()| children)
}

pub fn comm_spawn(
    library: &Library,
    command: Later<&CStr>,
    arguments: Strings,
    ranks: i32,
    info: Handle,
    root: i32,
    comm: Comm,
    codes: ErrorCodes,
) -> Result<Handle> {
    spawn(library, &comm, root, codes, || Ok(vec![program(library, command.0?, arguments.until_null(), ranks, info)?]))
}

pub fn comm_spawn_multiple(
    library: &Library,
    len: i32,
    commands: Strings,
    arguments: Strings,
    ranks: Array<i32>,
    infos: Array<Handle>,
    root: i32,
    comm: Comm,
    codes: ErrorCodes,
) -> Result<Handle> {
    spawn(library, &comm, root, codes, || {
        require!(len > 0, ARG, "count is {len}, but must be from 1 up");
        let (ranks, infos) = (ranks.read(len as usize)?, infos.read(len as usize)?);
        (0..ranks.len())
            .map(|index| {
                program(library, commands.get(index)?, arguments.list(index).until_null(), ranks[index], infos[index])
            })
            .collect()
    })
}
