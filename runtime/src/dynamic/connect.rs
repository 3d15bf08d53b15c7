//! Ports, and how two groups connect through one (MPI 5.0, "Establishing Communication").
//!
//! A foreign process is one that belongs to another job. A `LeaderBridge` joins two groups through
//! their leaders.

use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use convoy_btl_tcp::Mode;
use convoy_btl_tcp::port::{self, Port};
use convoy_core::bootstrap::JobId;
use convoy_core::coll::Form;
use convoy_core::comm::Comm;
use convoy_core::float::with_traps_disabled;
use convoy_core::info::Info;
use convoy_core::{Result, ensure, error};
use serde::{Deserialize, Serialize};

use super::proc_info::ProcInfo;
use crate::Process;
use crate::create::cid::LeaderBridge;
use crate::internal_coll;

/// What a group's leader sends to the other group's leader.
#[derive(Serialize, Deserialize)]
struct GroupInfo {
    members: Vec<ProcInfo>,
    leader: usize,
    /// A random number. The two groups' numbers give the tag that keeps this connection's messages
    /// apart from another's.
    nonce: u32,
}

impl Process {
    pub fn open_port(&self) -> Result<String> {
        let port = Arc::new(Port::open(&self.tcp_settings(), Mode::read(self.registry()))?);
        self.dpm.ports.borrow_mut().push(port.clone());
        Ok(port.name().into())
    }

    pub fn close_port(&self, name: &str) -> Result<()> {
        let port = self.find_open_port(name)?;
        self.dpm.ports.borrow_mut().retain(|other| !Arc::ptr_eq(other, &port));
        port.close();
        Ok(())
    }

    fn find_open_port(&self, name: &str) -> Result<Arc<Port>> {
        let ports = self.dpm.ports.borrow();
        ports.iter().find(|port| port.name() == name.trim()).cloned().ok_or_else(|| {
            error!(Port, "this process has no open port of that name; only its opener may use one")
        })
    }

    fn tcp_settings(&self) -> convoy_btl_tcp::Settings {
        convoy_btl_tcp::Settings::read(self.registry())
    }

    /// Implements `MPI_Comm_accept`. Only `root` calls `arguments`, for the port's name and the
    /// hints.
    pub fn accept(
        &self,
        comm: &Rc<Comm>,
        root: usize,
        arguments: impl FnOnce() -> Result<(String, Info)>,
    ) -> Result<Rc<Comm>> {
        self.connect_groups(comm, root, |ours| {
            let (name, hints) = arguments()?;
            let (port, timeout) = (self.find_open_port(&name)?, timeout_from_hints(&hints, 0)?);
            self.in_helper_thread(|| port.accept(ours, timeout))?
        })
    }

    /// Accepts the connection of a job that `root` has spawned, unless one of its ranks fails first.
    pub(super) fn accept_children(
        &self,
        comm: &Rc<Comm>,
        root: usize,
        port_name: &str,
        children: JobId,
    ) -> Result<Rc<Comm>> {
        self.connect_groups(comm, root, |ours| {
            let failure = || {
                let pml = self.engine().pml();
                let mut failures = pml.foreign_failures();
                failures.find(|(it, _)| it.job.has_same_launch(children)).map(|(_, it)| it.clone())
            };
            let port = self.find_open_port(port_name)?;
            let (accept, has_failed) = (|| port.accept(ours, None), || failure().is_some());
            let accepted = self.in_helper_thread_unless(accept, has_failed, || port.close())?;
            accepted.map_err(|error| failure().unwrap_or(error))
        })
    }

    /// Implements `MPI_Comm_connect`. Only `root` calls `arguments`, for the port's name and the
    /// hints.
    pub fn connect(
        &self,
        comm: &Rc<Comm>,
        root: usize,
        arguments: impl FnOnce() -> Result<(String, Info)>,
    ) -> Result<Rc<Comm>> {
        self.connect_groups(comm, root, |ours| {
            let (name, hints) = arguments()?;
            let timeout = timeout_from_hints(&hints, self.settings().connect_timeout)?;
            let (settings, mode) = (self.tcp_settings(), Mode::read(self.registry()));
            self.in_helper_thread(|| port::connect(&settings, mode, &name, ours, timeout))?
        })
    }

    /// Implements `MPI_Comm_join`, and leaves nothing unread in the socket.
    pub fn join(&self, socket: BorrowedFd<'_>) -> Result<Rc<Comm>> {
        let (ours, mode) = (self.open_port()?, Mode::read(self.registry()));
        let exchange_names = || port::exchange_names(socket, &ours, mode);
        let joined = self.in_helper_thread(exchange_names).and_then(|theirs| {
            let theirs = theirs.map_err(|cause| {
                error!(Arg, "no process answers with MPI_Comm_join on that socket: {cause}")
            })?;
            match theirs {
                theirs if theirs > ours => {
                    // The other end connects at once, unless it has failed.
                    let (port, seconds) =
                        (self.find_open_port(&ours)?, self.settings().connect_timeout);
                    let timeout = timeout_from_hints(&Info::new(), seconds)?;
                    self.connect_groups(self.comm_self(), 0, |ours| {
                        self.in_helper_thread(|| port.accept(ours, timeout))?
                    })
                }
                theirs => self.connect(self.comm_self(), 0, || Ok((theirs, Info::new()))),
            }
        });
        self.close_port(&ours).and(joined)
    }

    /// Makes the intercommunicator with another group. At `root`, `exchange_with_peer_leader` sends
    /// a message to the other group's leader, and returns that leader's message.
    fn connect_groups(
        &self,
        comm: &Rc<Comm>,
        root: usize,
        exchange_with_peer_leader: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<Rc<Comm>> {
        self.forget_unused_foreign_procs();
        let _pin = self.pin_foreign_procs();
        let local = comm.next_team(Form::Blocking);
        let members = self.gather_proc_info(&local, root);
        let negotiate = || {
            let nonce = convoy_bootstrap::system::random().map_or(0, u32::from_ne_bytes);
            let ours = GroupInfo { members: members?, leader: root, nonce };
            let theirs: GroupInfo = internal_coll::unpack(&exchange_with_peer_leader(
                &internal_coll::pack(&Ok(ours)),
            )?)?;
            ensure!(theirs.leader < theirs.members.len(), Port, "the other group has no leader");
            Ok(GroupInfo { nonce: nonce ^ theirs.nonce, ..theirs })
        };
        let GroupInfo { members, leader, nonce } =
            self.block_on(internal_coll::bcast_result(&local, root, negotiate))?;
        let remote = Rc::new(self.add_procs(members)?);
        let remote_leader =
            self.team_without_comm(nonce.into()).with_members(remote.clone(), local.rank());
        let remote_leader = (local.rank() == root).then_some((remote_leader, leader));
        self.agree_on_intercomm(
            &LeaderBridge { local, leader: root, remote_leader },
            remote,
            Info::new(),
        )
    }
}

/// Returns the time limit, or `None` for zero seconds, which means no limit.
fn timeout_from_hints(hints: &Info, default_seconds: u32) -> Result<Option<Duration>> {
    let parse = |text: &str| {
        let time =
            with_traps_disabled(|| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok());
        time.ok_or_else(|| error!(InfoValue, "the info key `timeout` is {text:?}; give seconds"))
    };
    let time =
        hints.get("timeout").map_or(Ok(Duration::from_secs(default_seconds.into())), parse)?;
    Ok(Some(time).filter(|time| !time.is_zero()))
}
