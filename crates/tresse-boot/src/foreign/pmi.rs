//! The two wire protocols of PMI. In the first, which Hydra speaks, a message is a line of `key=value` with spaces
//! between. In the second, which Slurm prefers, it is six digits of length and then `key=value;` for each field.

use super::{Identity, Launcher, Store, garbled};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{SendFlags, send};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::{env, fs::File, net::TcpStream};

const LONGEST_MESSAGE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dialect {
    One,
    Two,
}

#[derive(Debug, PartialEq, Eq)]
struct Message(Vec<(String, String)>);

impl Message {
    fn read(input: &mut impl BufRead, dialect: Dialect) -> io::Result<Self> {
        let mut bytes = Vec::new();
        if dialect == Dialect::One {
            input.take(LONGEST_MESSAGE as u64).read_until(b'\n', &mut bytes)?;
            bytes.pop_if(|last| *last == b'\n').ok_or_else(|| garbled("the launcher's answer breaks off"))?;
        } else {
            let mut digits = [0; 6];
            input.read_exact(&mut digits)?;
            let len = String::from_utf8_lossy(&digits).trim().parse().ok().filter(|len| *len <= LONGEST_MESSAGE);
            bytes.resize(len.ok_or_else(|| garbled("the launcher's answer has no length"))?, 0);
            input.read_exact(&mut bytes)?;
        }
        let text = String::from_utf8_lossy(&bytes);
        let fields = text.split(if dialect == Dialect::One { ' ' } else { ';' }).filter_map(|it| it.split_once('='));
        Ok(Self(fields.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()))
    }

    fn field(&self, key: &str) -> io::Result<&str> {
        let value = self.0.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str());
        value.ok_or_else(|| garbled(format_args!("the launcher's answer has no {key}: {:?}", self.0)))
    }

    fn number(&self, key: &str) -> io::Result<u32> {
        self.field(key)?.parse().map_err(|_| garbled(format_args!("the launcher's {key} is not a number")))
    }
}

struct Pmi {
    socket: BufReader<File>,
    dialect: Dialect,
    /// The name of the job's store.
    store: String,
}

fn variable(name: &str) -> io::Result<u32> {
    env::var(name)
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| garbled(format_args!("{name} is not a number")))
}

fn inherited_socket() -> io::Result<OwnedFd> {
    // SAFETY: the number is used only for the two calls below, which fail cleanly if it is closed.
    let socket = unsafe { BorrowedFd::borrow_raw(variable("PMI_FD")?.min(i32::MAX as u32) as i32) };
    let closed = |cause| garbled(format_args!("PMI_FD is not open ({cause}); has a script closed it?"));
    fcntl_setfd(socket, FdFlags::CLOEXEC).map_err(closed)?;
    socket.try_clone_to_owned()
}

pub(super) fn connect() -> io::Result<Launcher> {
    let port = env::var("PMI_PORT").ok().filter(|_| env::var_os("PMI_FD").is_none());
    let socket = port.as_ref().map_or_else(inherited_socket, |port| TcpStream::connect(port).map(OwnedFd::from))?;
    let mut pmi = Pmi { socket: BufReader::new(socket.into()), dialect: Dialect::One, store: String::new() };
    let (rank, size) = if port.is_some() {
        pmi.ask("initack", &[("pmiid", &variable("PMI_ID")?.to_string())])?;
        let (size, rank, _debug) = (pmi.answer()?, pmi.answer()?, pmi.answer()?);
        (rank.number("rank")?, size.number("size")?)
    } else {
        (variable("PMI_RANK")?, variable("PMI_SIZE")?)
    };
    // Slurm names the job in PMI_JOBID.
    let application = if let Ok(job) = env::var("PMI_JOBID") {
        pmi.ask("init", &[("pmi_version", "2"), ("pmi_subversion", "0")])?;
        (pmi.dialect, pmi.store) = (Dialect::Two, job.clone());
        pmi.ask("fullinit", &[("pmijobid", &job), ("pmirank", &rank.to_string()), ("threaded", "FALSE")])?
    } else {
        pmi.ask("init", &[("pmi_version", "1"), ("pmi_subversion", "1")])?;
        pmi.store = pmi.ask("get_my_kvsname", &[])?.field("kvsname")?.to_owned();
        pmi.ask("get_appnum", &[])?
    };
    Launcher::new(Identity { rank, size, application: application.number("appnum").unwrap_or(0) }, pmi)
}

impl Pmi {
    fn tell(&mut self, command: &str, fields: &[(&str, &str)]) -> io::Result<()> {
        let fields = [&[("cmd", command)], fields].concat().into_iter().map(|(key, value)| format!("{key}={value}"));
        let text = match self.dialect {
            Dialect::One => fields.collect::<Vec<_>>().join(" ") + "\n",
            Dialect::Two => {
                let body: String = fields.map(|field| field + ";").collect();
                format!("{:<6}{body}", body.len())
            }
        };
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            rest = &rest[rustix::io::retry_on_intr(|| send(self.socket.get_ref(), rest, SendFlags::NOSIGNAL))?..];
        }
        Ok(())
    }

    fn answer(&mut self) -> io::Result<Message> {
        let answer = Message::read(&mut self.socket, self.dialect)?;
        match answer.field("rc") {
            Ok(code) if code != "0" => Err(garbled(format_args!("the launcher has refused: {:?}", answer.0))),
            _ => Ok(answer),
        }
    }

    fn ask(&mut self, command: &str, fields: &[(&str, &str)]) -> io::Result<Message> {
        self.tell(command, fields)?;
        self.answer()
    }
}

impl Store for Pmi {
    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        match self.dialect {
            Dialect::One => self.ask("put", &[("kvsname", &self.store.clone()), ("key", key), ("value", value)]),
            Dialect::Two => self.ask("kvs-put", &[("key", key), ("value", value)]),
        }
        .map(drop)
    }

    fn fence(&mut self) -> io::Result<()> {
        self.ask(if self.dialect == Dialect::One { "barrier_in" } else { "kvs-fence" }, &[]).map(drop)
    }

    fn get(&mut self, rank: u32, key: &str) -> io::Result<String> {
        let store = self.store.clone();
        let answer = match self.dialect {
            Dialect::One => self.ask("get", &[("kvsname", &store), ("key", key)]),
            Dialect::Two => self.ask("kvs-get", &[("jobid", &store), ("srcid", &rank.to_string()), ("key", key)]),
        };
        Ok(answer?.field("value")?.to_owned())
    }

    fn finalize(&mut self) -> io::Result<()> {
        self.ask("finalize", &[]).map(drop)
    }

    fn abort(&mut self, status: u8) -> io::Result<()> {
        match self.dialect {
            Dialect::One => self.tell("abort", &[("exitcode", &status.to_string())]),
            Dialect::Two => self.tell("abort", &[("isworld", "TRUE"), ("msg", "a rank has failed")]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: [(Dialect, &[u8]); 2] = [
        (Dialect::One, b"cmd=get_result rc=0 msg=success value=a=b\n"),
        (Dialect::Two, b"47    cmd=kvs-get-response;rc=0;found=TRUE;value=a=b;"),
    ];

    #[test]
    fn both_dialects_are_read() {
        for (dialect, mut bytes) in SAMPLES {
            assert_eq!(Message::read(&mut bytes, dialect).unwrap().field("value").unwrap(), "a=b");
        }
    }

    #[test]
    fn a_message_that_is_cut_short_is_an_error() {
        for (dialect, bytes) in SAMPLES {
            assert!((0..bytes.len()).all(|len| Message::read(&mut &bytes[..len], dialect).is_err()));
        }
    }

    #[test]
    fn fuzzed_messages_give_no_more_than_they_hold() {
        let mut random = fastrand::Rng::with_seed(3);
        for (dialect, sample) in SAMPLES.into_iter().cycle().take(40_000) {
            let mut bytes = sample.repeat(2);
            for _ in 0..random.usize(1..6) {
                let byte = if random.bool() { random.u8(..) } else { *random.choice(b"=; \n09-").unwrap() };
                bytes[random.usize(..sample.len())] = byte;
            }
            if let Ok(Message(fields)) = Message::read(&mut &bytes[..], dialect) {
                let characters = fields.iter().map(|(key, value)| key.chars().count() + value.chars().count());
                assert!(characters.sum::<usize>() < bytes.len());
            }
        }
    }
}
