//! Describes a wait that has gone on for long, in the program's own terms, so that the launcher can explain a hang.

use crate::entry::{self, LOCK};
use crate::prelude::*;
use crate::table::Kind;
use tresse_boot::wait::{Communicator, Envelope, Gathering, Wait};
use tresse_mpi::{ANY, Loose};

const MOST_RUNS: usize = 2048;
const LONGEST_NAME: usize = 64;

pub(crate) fn tell_launcher(library: &Library, is_new: bool) {
    let Some(member) = library.membership.get().filter(|member| member.is_supervised()) else { return };
    if is_new {
        member.announce(&describe(library));
    }
    member.confirm_wait(library.mpi().is_at_rest());
}

fn communicator(comm: &CommObject) -> Communicator {
    let name: String = comm.name.borrow().to_string_lossy().chars().take(LONGEST_NAME).collect();
    let unnamed = || format!("the communicator of {} ranks #{:04x}", comm.size(), comm.identity() % 0xfff1);
    Communicator { identity: comm.identity(), name: if name.is_empty() { unnamed() } else { name } }
}

/// `None` for what belongs to no communicator of the program's, such as a collective's own messages.
fn envelope(library: &Library, Loose { context, selector, len, to }: Loose) -> Option<Envelope> {
    let comm = library.comms.find(|comm| to.map_or(comm.context() == context, |to| comm.leads_to(to, context)))?;
    let source = comm.remote_group().unwrap_or(comm.group()).peers().get(selector.source as usize).copied();
    let (peer, tag) = (to.or(source).map(|peer| peer.0), Some(selector.tag).filter(|tag| *tag != ANY));
    Some(Envelope { is_send: to.is_some(), comm: communicator(&comm), peer, tag, bytes: len as u64 })
}

fn gathering(comm: &CommObject) -> Gathering {
    let groups = [comm.group()].into_iter().chain(comm.remote_group());
    let mut ranks: Vec<u32> = groups.flat_map(|group| group.peers()).map(|peer| peer.0).collect();
    ranks.sort_unstable();
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| [run[0], run[run.len() - 1]]);
    Gathering { comm: communicator(comm), members: runs.take(MOST_RUNS).collect() }
}

/// Threads other than this one and the library's own.
fn has_other_threads() -> bool {
    let Ok(threads) = std::fs::read_dir("/proc/self/task") else { return true };
    let names = threads.flatten().filter_map(|thread| std::fs::read(thread.path().join("comm")).ok());
    names.filter(|name| !name.starts_with(b"tresse-")).count() != 1
}

fn describe(library: &Library) -> Wait {
    let (mpi, (call, (kind, owner))) = (library.mpi(), entry::current_call(library));
    let is = |words: &[&str]| words.iter().any(|word| call.contains(word));
    let (pending, collective) = match call {
        _ if is(&["Probe", "probe", "receive_vec"]) => (mpi.pending(false), None),
        _ if is(&["Send", "send", "Recv", "recv", "_Wait", "Buffer_", "receive", "exchange", "::wait", "::end"]) => {
            (mpi.pending(is(&["Sendrecv", "Waitall"])), None)
        }
        "MPI_Finalize" => (Vec::new(), library.comms.get(standard::COMM_WORLD).ok()),
        _ => (Vec::new(), library.comms.get(owner).ok().filter(|_| kind == Kind::Comm)),
    };
    let hope = if mpi.knows_other_jobs() || is(&["accept", "connect", "Comm_join", "spawn"]) {
        Some("it may wait for another job")
    } else {
        (LOCK.expects_threads() && has_other_threads()).then_some("it has other threads")
    };
    let envelopes = |loose: Vec<Loose>| loose.into_iter().filter_map(|loose| envelope(library, loose)).collect();
    Wait {
        call: call.into(),
        site: tresse_caller::unwind().and_then(tresse_caller::locate),
        pending: envelopes(pending),
        unclaimed: envelopes(mpi.unclaimed()),
        collective: collective.map(|comm| gathering(&comm)),
        hope: hope.map(Into::into),
    }
}
