//! Carries the ranks' output to the launcher's own, a whole line at a time, and a terminal's input to one rank.

use super::{options::Options, output_files::OutputFiles};
use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Child, ChildStdin};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// A longer line is passed on in parts.
const LONGEST_LINE: usize = 64 << 20;
/// After this long, an unfinished line is shown if it may be a prompt.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// How long what the ranks have left running may go on writing.
const LINGER: Duration = Duration::from_millis(500);

struct Source {
    pipe: OwnedFd,
    rank: u32,
    /// 0 for the output, 1 for errors.
    stream: usize,
    unfinished: Vec<u8>,
    last_read: Instant,
}

/// Takes a rank's text for a stream, and returns whether that stream is still read.
pub trait Sink: FnMut(u32, usize, &[u8]) -> bool + Send + 'static {}

impl<F: FnMut(u32, usize, &[u8]) -> bool + Send + 'static> Sink for F {}

/// Writes to the launcher's own streams, and to the files of ranks.
pub struct Writer {
    files: OutputFiles,
    tag: bool,
    sends_errors_to_output: bool,
    /// For each stream, the rank whose line has been begun there but not ended.
    open_line: [Option<u32>; 2],
    /// Both streams go to the same place.
    merged: bool,
}

/// It has a thread of its own, so that a reader which is slow cannot delay the end of a failed job.
pub struct Relay {
    thread: JoinHandle<()>,
    /// Closing it says that the ranks have ended.
    running: PipeWriter,
    finished: PipeReader,
}

/// Whether an unfinished line is worth showing.
pub fn shows_prompts(ranks: usize) -> bool {
    ranks == 1 || io::stdout().is_terminal()
}

impl Relay {
    pub fn start(job: &tresse_boot::Job, children: &mut [Child], shows_prompts: bool, sink: impl Sink) -> Result<Self> {
        let mut sources = Vec::new();
        for (seat, child) in children.iter_mut().enumerate() {
            let rank = job.rank(seat);
            let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
            let source = |(stream, pipe): (usize, Option<OwnedFd>)| {
                Some(Source { pipe: pipe?, rank, stream, unfinished: Vec::new(), last_read: Instant::now() })
            };
            sources.extend(pipes.into_iter().enumerate().filter_map(source));
        }

        let ((stop, running), (finished, alive)) = (io::pipe()?, io::pipe()?);
        let thread = thread::Builder::new().spawn(move || {
            relay(sources, sink, &stop, shows_prompts);
            drop(alive);
        })?;
        Ok(Self { thread, running, finished })
    }

    /// Ends the job, and passes on all that was written until then.
    pub fn finish(self, job: tresse_boot::Job, linger: bool) {
        if linger {
            let _ = poll(&mut [PollFd::new(&self.finished, PollFlags::IN)], Timespec::try_from(LINGER).ok().as_ref());
        }
        drop((job, self.running));
        let _ = self.thread.join();
    }
}

fn relay(mut sources: Vec<Source>, mut sink: impl Sink, stop: &PipeReader, shows_prompts: bool) {
    let mut chunk = vec![0; 1 << 20];
    while !sources.is_empty() {
        let mut watched: Vec<PollFd> = sources
            .iter()
            .map(|source| source.pipe.as_fd())
            .chain([stop.as_fd()])
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let has_prompt = shows_prompts && sources.iter().any(|source| !source.unfinished.is_empty());
        let _ = poll(&mut watched, Timespec::try_from(PROMPT_DELAY).ok().filter(|_| has_prompt).as_ref());
        let mut ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        // One read empties a pipe, so the round that sees the stop is the last.
        let (stopping, mut ready) = (ready.pop() == Some(true), ready.into_iter());
        sources.retain_mut(|source| {
            let is_ready = ready.next() == Some(true)
                || (stopping && rustix::io::ioctl_fionread(&source.pipe).is_ok_and(|len| len > 0));
            let (mut open, mut whole_lines) = (!stopping, 0);
            if is_ready {
                let len = rustix::io::read(&source.pipe, &mut chunk[..]).unwrap_or(0);
                whole_lines = chunk[..len]
                    .iter()
                    .rposition(|byte| *byte == b'\n')
                    .map_or(0, |at| source.unfinished.len() + at + 1);
                source.unfinished.extend(&chunk[..len]);
                source.last_read = Instant::now();
                open &= len > 0;
            }
            let is_prompt = shows_prompts && source.last_read.elapsed() >= PROMPT_DELAY;
            let len = if !open || is_prompt || source.unfinished.len() > LONGEST_LINE {
                source.unfinished.len()
            } else {
                whole_lines
            };
            // If nobody reads the launcher's stream, closing the pipe lets the rank find that out.
            let written = sink(source.rank, source.stream, source.unfinished.drain(..len).as_slice());
            open && written
        });
    }
}

impl Writer {
    pub fn new(options: &Options) -> Result<Self> {
        let identity = |stream: BorrowedFd| rustix::fs::fstat(stream).map(|status| (status.st_dev, status.st_ino));
        Ok(Self {
            files: OutputFiles::create(&options.output_files, options.size() as u32)?,
            tag: options.tag_output,
            sends_errors_to_output: options.sends_errors_to_output,
            open_line: [None; 2],
            merged: identity(io::stdout().as_fd()) == identity(io::stderr().as_fd()),
        })
    }

    pub fn write(&mut self, rank: u32, stream: usize, text: &[u8]) -> bool {
        let stream = if self.sends_errors_to_output { 0 } else { stream };
        if self.files.take(rank, stream, text) {
            return true;
        }
        let open_line = &mut self.open_line[if self.merged { 0 } else { stream }];
        let mut out = Vec::with_capacity(text.len());
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            if *open_line != Some(rank) {
                out.extend(open_line.map(|_| b'\n'));
                out.extend(if self.tag { format!("[{rank}] ").into_bytes() } else { Vec::new() });
            }
            out.extend(line);
            *open_line = (!line.ends_with(b"\n")).then_some(rank);
        }
        if stream == 0 { write_all(io::stdout().as_fd(), &out) } else { write_all(io::stderr().as_fd(), &out) }
    }
}

/// Waits even if someone has made the stream non-blocking.
fn write_all(stream: BorrowedFd, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None),
            Err(Errno::PIPE) => return false,
            Err(cause) => {
                crate::say(format_args!("cannot write the ranks' output: {cause}"));
                return false;
            }
        }
    }
    true
}

/// The next piece of the launcher's input. It is empty at the end.
pub fn read_input() -> Vec<u8> {
    let mut piece = Vec::with_capacity(64 << 10);
    // These say that the job is in the background for now.
    while let Err(Errno::IO | Errno::AGAIN | Errno::INTR) =
        rustix::io::read(io::stdin(), rustix::buffer::spare_capacity(&mut piece))
    {
        thread::sleep(PROMPT_DELAY);
    }
    piece
}

pub fn forward_terminal_input(mut pipe: ChildStdin) {
    let pieces = std::iter::repeat_with(read_input).take_while(|piece| !piece.is_empty());
    thread::spawn(move || { pieces }.try_for_each(|piece| pipe.write_all(&piece)));
}
