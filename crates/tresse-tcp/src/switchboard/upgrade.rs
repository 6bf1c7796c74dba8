//! Moves a connection to a fabric, once its ends have proved who they are.
//!
//! The dialler, and then the other end, gives its stream's address on the socket. The dialler then sends a byte on the
//! fabric, and gets one back. So a fabric that does not join the two is a failed dial, not a silent path.

use super::{Greeting, Signal, Switchboard, fill, say};
use crate::line::Line;
use std::io;
use std::time::{Duration, Instant};
use tresse_fabric::LONGEST_ADDRESS;
use tresse_layout::Buffer;

/// Its length, and the address with zeros after it.
const RECORD: usize = 1 + LONGEST_ADDRESS;
/// The other end has just answered on the socket, so it is not busy.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingAddress,
    Knocking,
    AwaitingKnock,
}

pub(super) struct Upgrade {
    is_dialler: bool,
    /// This end's, and which of the fabric's ways to take.
    adapter: usize,
    variant: u32,
    stage: Stage,
    input: Vec<u8>,
    since: Option<Instant>,
}

fn give(line: &Line, address: &[u8]) -> io::Result<()> {
    let mut record = [&[address.len() as u8], address].concat();
    record.resize(RECORD, 0);
    say(&line.socket, &record)
}

impl Upgrade {
    pub fn new(is_dialler: bool, adapter: u8, variant: u16) -> Self {
        Self {
            is_dialler,
            adapter: adapter.into(),
            variant: variant.into(),
            stage: Stage::AwaitingAddress,
            input: Vec::new(),
            since: None,
        }
    }

    /// Goes as far as it can, and returns whether the line has moved. `link` is its token from then on.
    pub fn advance(&mut self, switchboard: &mut Switchboard, line: &mut Line, link: u64) -> io::Result<bool> {
        let Switchboard { fabrics, epoll, .. } = switchboard;
        if self.is_dialler && line.stream.is_none() {
            fabrics.open(line, self.adapter, link, epoll).and_then(|address| give(line, &address))?;
        }
        if self.stage == Stage::AwaitingAddress && fill(&line.socket, &mut self.input, RECORD)? {
            let own = (!self.is_dialler).then(|| fabrics.open(line, self.adapter, link, epoll)).transpose()?;
            fabrics.connect(
                line,
                self.input.get(1..=self.input[0].into()).ok_or(io::ErrorKind::InvalidData)?,
                self.variant,
            )?;
            own.map(|own| give(line, &own)).transpose()?;
            (self.stage, self.since) =
                (if self.is_dialler { Stage::Knocking } else { Stage::AwaitingKnock }, Some(Instant::now()));
        }
        loop {
            self.stage = match self.stage {
                Stage::Knocking if fabrics.write(line, &[1], &Buffer::EMPTY, false)? == 1 => Stage::AwaitingKnock,
                Stage::AwaitingKnock if fabrics.read(line, &mut [0])? == 1 => Stage::Knocking,
                _ if self.since.is_some_and(|since| since.elapsed() > PATIENCE) => {
                    return Err(io::Error::other("no answer on the fabric"));
                }
                _ => return Ok(false),
            };
            if (self.stage == Stage::Knocking) == self.is_dialler {
                return Ok(true);
            }
        }
    }
}

impl Switchboard {
    /// Takes a connection that has been greeted, and is watched under its token. It comes back at once, or as a signal
    /// when it has moved to the fabric that its dialler wants.
    pub fn answer(&mut self, greeting: Greeting) -> Option<Greeting> {
        let Some(hop) = greeting.hop else { return Some(greeting) };
        self.go_on_answering(greeting, Upgrade::new(false, hop.dialled, hop.variant));
        None
    }

    pub(super) fn go_on_answering(&mut self, mut greeting: Greeting, mut upgrade: Upgrade) {
        match upgrade.advance(self, &mut greeting.line, greeting.token) {
            Ok(true) => self.signals.push(Signal::Answered(greeting)),
            Ok(false) => _ = self.answering.insert(greeting.token, (greeting, upgrade)),
            Err(_) => self.close(&greeting.line),
        }
    }

    /// Those that wait for the fabric, and not for their socket.
    pub(super) fn upgrades_under_way(&self) -> Vec<u64> {
        let dialled = self.attempts.iter().filter_map(|(token, attempt)| Some((token, attempt.upgrade.as_ref()?)));
        let answered = self.answering.iter().map(|(token, (_, upgrade))| (token, upgrade));
        dialled.chain(answered).filter(|(_, upgrade)| upgrade.since.is_some()).map(|(token, _)| *token).collect()
    }
}
