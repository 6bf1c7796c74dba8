//! The reads and writes that a port has under way, and the memory that each keeps registered.
//!
//! No registration of the program's memory outlives its transfer, so none can go stale.

use crate::port::{Era, Link, MOST_TRANSFERS, Port, Region, Transfer, Use, Way, Window};
use std::io;
use tresse_layout::Buffer;

/// One-sided accesses take the first numbers, and each of those has a cell of registered memory for short data.
const MOST_ACCESSES: usize = 64;
pub const CELL: usize = 8 << 10;

pub enum Purpose {
    /// A part of a stream's loan.
    Fetch,
    /// The access with this ticket.
    Access(u64),
}

pub struct Running {
    pub link: Link,
    pub purpose: Purpose,
    way: Way,
    pub local: Buffer,
    /// `None` if the data goes through its cell.
    region: Option<Region>,
}

pub struct Transfers {
    running: Vec<Option<Running>>,
    cells: Option<(Era, Region)>,
}

impl Default for Transfers {
    fn default() -> Self {
        Self { running: (0..MOST_TRANSFERS).map(|_| None).collect(), cells: None }
    }
}

impl Transfers {
    /// Returns `false` if there is no room now. `local` must be contiguous, unless an access fits in its cell.
    pub fn start(
        &mut self,
        port: &mut dyn Port,
        (link, purpose): (Link, Purpose),
        way: Way,
        local: Buffer,
        remote: Window,
    ) -> io::Result<bool> {
        let (is_access, len) = (matches!(purpose, Purpose::Access(_)), local.len());
        let mut numbers = if is_access { 0..MOST_ACCESSES } else { MOST_ACCESSES..MOST_TRANSFERS };
        let Some(number) = numbers.find(|number| self.running[*number].is_none()) else { return Ok(false) };
        let own_use = if way == Way::Read { Use::Sink } else { Use::Source };
        let own = (!is_access || len > CELL).then(|| port.register(&local, own_use)).transpose()?;
        let (region, offset) = match &own {
            Some(region) => (region, 0),
            None => (self.cells(port)?, number * CELL),
        };
        if own.is_none() && way == Way::Write {
            region.memory.slice(offset, len).copy_from(&local);
        }
        let has_started = port.start(link, number, Transfer { way, region, offset, len, remote })?;
        self.running[number] = has_started.then_some(Running { link, purpose, way, local, region: own });
        Ok(has_started)
    }

    fn cells(&mut self, port: &dyn Port) -> io::Result<&Region> {
        let cells = match self.cells.take().filter(|(era, _)| *era == port.era()) {
            Some(cells) => cells,
            None => {
                let memory = Buffer::scratch(MOST_ACCESSES * CELL).map_err(|_| io::ErrorKind::OutOfMemory)?;
                (port.era(), port.register(&memory, Use::Sink)?)
            }
        };
        Ok(&self.cells.insert(cells).1)
    }

    /// One that has failed is kept until its link is closed, so that its number is not given out too soon.
    pub fn link_of(&self, number: usize) -> Option<Link> {
        self.running.get(number)?.as_ref().map(|running| running.link)
    }

    pub fn end(&mut self, number: usize) -> Option<Running> {
        let running = self.running.get_mut(number)?.take()?;
        if let (Way::Read, None, Some((_, cells))) = (running.way, &running.region, &self.cells) {
            running.local.copy_from(&cells.memory.slice(number * CELL, running.local.len()));
        }
        Some(running)
    }

    pub fn is_busy(&self, link: Link) -> bool {
        self.running.iter().flatten().any(|running| running.link == link)
    }

    /// The link must have been closed.
    pub fn forget(&mut self, link: Link) {
        self.running.iter_mut().for_each(|running| _ = running.take_if(|running| running.link == link));
    }
}
