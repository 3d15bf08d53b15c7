//! Calls a peer: races its addresses, and takes the caller's part in the handshake.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::address::Contact;
use crate::handshake::{
    Arriving, Challenge, Hello, Message, Response, Standing, Verdict, fresh_nonce,
};
use crate::site::{Site, Source};
use crate::socket::Socket;

/// How long an address has to itself before the next is tried as well.
const STAGGER: Duration = Duration::from_millis(200);

/// The pause before an address is tried again doubles between these.
pub const FIRST_PAUSE: Duration = Duration::from_millis(1);
pub const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// No step after `Connecting` is timed: a peer answers only while it is inside MPI.
enum Step {
    Waiting { until: Instant },
    Connecting { socket: Socket, hello: Hello, since: Instant },
    Greeted { socket: Socket, hello: Hello, arriving: Arriving },
    Responded { socket: Socket, arriving: Arriving },
    GivenUp,
}

struct Route {
    to: SocketAddr,
    step: Step,
    error: Option<io::Error>,
    pause: Duration,
    /// The time that failures have cost so far.
    wasted: Duration,
}

pub enum Progress {
    Waiting,
    Admitted {
        /// An index in the contact's routes.
        route: usize,
        socket: Socket,
        standing: Standing,
    },
    /// The peer has finished parting, so it has all that was sent.
    Parted,
    /// With each address and its error.
    Failed(String),
}

/// What the routes of one dial share while it advances.
pub struct Call<'a> {
    pub contact: &'a Contact,
    pub source: Source,
    pub standing: &'a mut Standing,
    /// Each end has said goodbye.
    pub is_leaving: bool,
    pub site: &'a Site,
}

pub struct Dial(Vec<Route>);

impl Dial {
    pub fn new(contact: &Contact) -> Self {
        let now = Instant::now();
        let route = |(&to, place)| Route {
            to,
            step: Step::Waiting { until: now + STAGGER * place },
            error: None,
            pause: FIRST_PAUSE,
            wasted: Duration::ZERO,
        };
        Self(contact.routes.iter().zip(0..).map(route).collect())
    }

    /// Whether the peer may admit this call at any moment.
    pub fn has_responded(&self) -> bool {
        self.0.iter().any(Route::has_responded)
    }

    /// Does all that can be done without waiting.
    pub fn advance(&mut self, call: &mut Call<'_>) -> Progress {
        let now = Instant::now();
        let mut better_ones_failed = true;
        for index in 0..self.0.len() {
            // One response at a time, so that the peer never admits two connections.
            if self.has_responded() && !self.0[index].has_responded() {
                continue;
            }
            let route = &mut self.0[index];
            if let (Step::Waiting { until }, None) = (&mut route.step, &route.error)
                && better_ones_failed
            {
                *until = now;
            }
            match route.advance(index, call, now) {
                Ok(Progress::Waiting) => {}
                Ok(progress) => return progress,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => route.fail(error, now, call.site.settings.patience()),
            }
            better_ones_failed &= route.error.is_some();
        }
        if self.0.iter().any(|route| !matches!(route.step, Step::GivenUp)) {
            return Progress::Waiting;
        }
        let errors =
            self.0.iter().filter_map(|it| Some(format!("\n  {}: {}", it.to, it.error.as_ref()?)));
        Progress::Failed(errors.collect())
    }
}

impl Route {
    fn has_responded(&self) -> bool {
        matches!(self.step, Step::Responded { .. })
    }

    fn advance(&mut self, route: usize, call: &mut Call<'_>, now: Instant) -> io::Result<Progress> {
        loop {
            match &mut self.step {
                Step::GivenUp => return Ok(Progress::Waiting),
                Step::Waiting { until } if now < *until => return Ok(Progress::Waiting),
                Step::Waiting { .. } => self.step = call.connect(self.to, now)?,
                Step::Connecting { socket, hello, since } => {
                    let overdue = self.wasted + (now - *since) >= call.site.settings.patience();
                    hello.send(socket).map_err(|error| match error.kind() {
                        ErrorKind::WouldBlock if overdue => call.unanswered(),
                        _ => error,
                    })?;
                    let hello = *hello;
                    self.step_on(|socket| Step::Greeted {
                        socket,
                        hello,
                        arriving: <_>::default(),
                    });
                }
                Step::Greeted { socket, hello, arriving } => {
                    let challenge: Challenge = arriving.receive(socket)?;
                    if challenge == Challenge::UNKNOWN_CALLER {
                        let unknown = || io::Error::other("it has not met this process's job");
                        return call.is_leaving.then_some(Progress::Parted).ok_or_else(unknown);
                    }
                    call.respond(hello, &challenge)?.send(socket)?;
                    self.step_on(|socket| Step::Responded { socket, arriving: <_>::default() });
                }
                Step::Responded { socket, arriving } => {
                    let Verdict { admitted, standing } = arriving.receive(socket)?;
                    if call.standing.is_behind(&standing) {
                        return Ok(Progress::Parted);
                    }
                    // If not admitted, the peer's own call is on its way and will end this dial.
                    let socket = self.take_socket(Step::Waiting { until: now + LONGEST_PAUSE });
                    let socket = socket.filter(|_| admitted != 0);
                    let admission = |socket| Progress::Admitted { route, socket, standing };
                    return Ok(socket.map_or(Progress::Waiting, admission));
                }
            }
        }
    }

    fn take_socket(&mut self, next: Step) -> Option<Socket> {
        match mem::replace(&mut self.step, next) {
            Step::Connecting { socket, .. }
            | Step::Greeted { socket, .. }
            | Step::Responded { socket, .. } => Some(socket),
            Step::Waiting { .. } | Step::GivenUp => None,
        }
    }

    fn step_on(&mut self, next: impl FnOnce(Socket) -> Step) {
        if let Some(socket) = self.take_socket(Step::GivenUp) {
            self.step = next(socket);
        }
    }

    /// A reset or an outage may pass. A closed port or the wrong process will not.
    fn fail(&mut self, error: io::Error, now: Instant, patience: Duration) {
        use ErrorKind::{ConnectionRefused, InvalidData, QuotaExceeded};
        if let Step::Connecting { since, .. } = self.step {
            self.wasted += now - since;
        }
        self.wasted += self.pause;
        let hopeless = matches!(error.kind(), ConnectionRefused | InvalidData | QuotaExceeded);
        self.step = if hopeless || self.wasted >= patience {
            Step::GivenUp
        } else {
            Step::Waiting { until: now + self.pause }
        };
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        // The last try may have been cut short, so an earlier error says more.
        if self.error.is_none() || error.kind() != ErrorKind::TimedOut {
            self.error = Some(error);
        }
    }
}

impl Call<'_> {
    fn connect(&self, to: SocketAddr, now: Instant) -> io::Result<Step> {
        let mut socket = Socket::connect(to, &self.site.settings)?;
        socket.register(&self.site.registry, self.source.into())?;
        let Contact { me, name, .. } = *self.contact;
        let hello = Hello { from: me.into(), to: name.into(), nonce: fresh_nonce()? };
        Ok(Step::Connecting { socket, hello, since: now })
    }

    fn unanswered(&self) -> io::Error {
        let seconds = self.site.settings.connect_timeout;
        let why = format!("no answer in {seconds} s (btl_tcp_connect_timeout)");
        io::Error::new(ErrorKind::TimedOut, why)
    }

    fn respond(&mut self, hello: &Hello, challenge: &Challenge) -> io::Result<Response> {
        let proofs = self.contact.key.proofs(hello, &challenge.nonce);
        if proofs.listener != challenge.proof {
            let why = "answered by a process that is not that rank, or lacks the job's secret";
            return Err(io::Error::new(ErrorKind::InvalidData, why));
        }
        self.standing.responses += 1;
        Ok(Response { proof: proofs.caller.into(), standing: *self.standing })
    }
}
