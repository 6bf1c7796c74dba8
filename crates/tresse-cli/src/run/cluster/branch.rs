//! An agent as its parent sees it: a process, most often ssh, with messages on its input and output.

use super::cord::Cord;
use super::link::{self, Down, News, NodeId, Up};
use crate::run::{allocation, signals};
use crate::runtime::RELEASE;
use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, path::Path, thread};

const OWN_FILE: &str = "/proc/self/exe";
const CLOSED: &str = "its connection was closed";

/// How agents are started on other hosts.
#[derive(Clone, Serialize, Deserialize)]
pub enum RemoteShell {
    /// These words, a host, and a line for its shell.
    Like(Vec<String>),
    Srun,
}

impl RemoteShell {
    pub fn choose(given: Option<&str>, timeout: Duration) -> Result<Self> {
        if given.is_none() && allocation::is_in_slurm() {
            return Ok(Self::Srun);
        }
        let given = given.unwrap_or("ssh");
        let words = if Path::new(given).is_file() { Some(vec![given.to_owned()]) } else { shlex::split(given) };
        let mut words =
            words.filter(|words| !words.is_empty()).with_context(|| format!("--rsh {given:?} is not a command"))?;
        if words[0].contains('/') {
            words[0] = std::path::absolute(&words[0])?.to_string_lossy().into_owned();
        }
        if Path::new(&words[0]).file_name().is_some_and(|name| name == "ssh") {
            // Nobody could answer a question. An option that the user has given comes first, and so wins.
            let limit = format!("ConnectTimeout={}", timeout.as_secs().max(1));
            words.extend(["-x", "-T", "-o", "BatchMode=yes", "-o", &limit].map(String::from));
        }
        Ok(Self::Like(words))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Like(words) => words[0].rsplit('/').next().unwrap_or_default(),
            Self::Srun => "srun",
        }
    }

    fn command(&self, host: &str, own: &Path) -> io::Result<Command> {
        // One line with no comment, which any login shell can pass on.
        let lines = include_str!("arrive.sh").lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let script = lines.collect::<Vec<_>>().join("; ").replace("; do;", "; do").replace("; then;", "; then");
        let len = std::fs::metadata(OWN_FILE)?.len().to_string();
        let arrive = ["sh", "-c", &script, "sh"].map(OsStr::new).into_iter().chain([
            own.as_os_str(),
            RELEASE.as_ref(),
            len.as_ref(),
        ]);
        Ok(match self {
            Self::Like(words) => {
                let quoted = shlex::bytes::try_join(arrive.map(OsStr::as_bytes)).map_err(io::Error::other)?;
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).arg(host).arg(OsString::from_vec([b"exec ", &quoted[..]].concat()));
                command
            }
            Self::Srun => {
                let mut command = Command::new("srun");
                command.args([
                    "--nodes=1",
                    "--ntasks=1",
                    "--ntasks-per-node=1",
                    "--overlap",
                    "--whole",
                    "--cpu-bind=none",
                    "--mpi=none",
                ]);
                command.args(["--quiet", "--nodelist", host]).args(arrive);
                command.env_remove("SLURM_CPUS_PER_TASK").env_remove("SRUN_CPUS_PER_TASK").env_remove("SLURM_LABELIO");
                command
            }
        })
    }
}

pub struct Branch {
    child: Arc<Mutex<Child>>,
    pub cord: Cord,
}

impl Branch {
    /// With no shell it starts on this host. `hear` gets all that comes from it, and at last that it is gone.
    pub fn start(
        node: NodeId,
        host: &str,
        shell: Option<&RemoteShell>,
        hear: impl Fn(Up) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let own = env::current_exe()?;
        let mut command = shell.map_or_else(|| Ok(Command::new(&own)), |shell| shell.command(host, &own))?;
        // The terminal's signals are for the launcher, which passes them on.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if shell.is_none() {
            // Under one of its other names, this program would take the word for a rank's command.
            command.arg0("tresse").arg("agent");
        }
        let prepare = || {
            signals::restore();
            Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
        };
        // SAFETY: the closure makes only system calls, which are safe between `fork` and `exec`.
        let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;
        let ((input, output), errors) =
            child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take()).expect("all are piped");
        let (child, has_spoken, (complaints, last_words)) =
            (Arc::new(Mutex::new(child)), Arc::new(AtomicBool::new(false)), mpsc::channel());
        let (is_up, say) = (has_spoken.clone(), hear.clone());
        thread::spawn(move || {
            for line in BufReader::new(errors).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).trim().to_owned();
                if is_up.load(Relaxed) && line.starts_with("tresse: ") {
                    say(Up { node, news: News::Said(line) });
                } else if !line.is_empty() {
                    let _ = complaints.send(line);
                }
            }
        });
        // Until the agent has spoken, its host's shell has the input, and may ask for this program on it.
        let (process, (wants, wanted)) = (child.clone(), mpsc::channel());
        let prelude = move |input: &mut _| {
            while wanted.recv() == Ok(true) {
                io::copy(&mut std::fs::File::open(OWN_FILE)?, input)?;
            }
            Ok(())
        };
        let (speaks, relay) = (wants.clone(), hear.clone());
        let cord = Cord::new(input, prelude, move |message| {
            let Up { node: named, news } = message.unwrap_or_else(|| Up { node, news: News::Gone(CLOSED.into()) });
            let _ = speaks.send(false);
            has_spoken.store(true, Relaxed);
            relay(Up { node: if named == link::OWN { node } else { named }, news });
        });
        let listener = cord.clone();
        thread::spawn(move || {
            if !listener.listen_to_shell(output, || _ = wants.send(true)) {
                return;
            }
            let last = std::iter::from_fn(|| last_words.recv_timeout(Duration::from_millis(200)).ok()).last();
            let status = || wait(&process, Duration::from_millis(200)).map(|status| format!("it ended with {status}"));
            hear(Up { node, news: News::Gone(last.or_else(status).unwrap_or(CLOSED.into())) });
        });
        Ok(Self { child, cord })
    }

    pub fn send(&self, message: &Down) {
        self.cord.send(message);
    }

    /// Asks the agent to leave, and kills its process if that takes longer than `limit`.
    pub fn dismiss(self, limit: Duration) {
        self.send(&Down { way: None, order: link::Order::Leave });
        self.cord.close();
        if wait(&self.child, limit).is_none() {
            let _ = self.child.lock().map(|mut child| child.kill().and_then(|()| child.wait()));
        }
    }
}

fn wait(child: &Mutex<Child>, limit: Duration) -> Option<std::process::ExitStatus> {
    let start = Instant::now();
    loop {
        match child.lock().ok()?.try_wait().ok()? {
            None if start.elapsed() < limit => {}
            status => return status,
        }
        thread::sleep(Duration::from_millis(1));
    }
}
