//! How messages pass between an agent and its parent: over the remote shell, and once that falls silent, over a hotline.
//!
//! Both ends count the messages, and keep each until the other has confirmed it. A new hotline begins with those that are
//! kept, and the count tells which have come before. On the shell each is one line of text with a mark at its start, so
//! that it survives any remote shell and can be told from a login's banner.

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use tresse_tcp::Hotline;

const MESSAGE_MARK: &[u8] = b"@tresse ";
const HEARD_MARK: &[u8] = b"@tresse-heard ";
/// What a host that has no Tresse says; see `arrive.sh`.
const WANTED: &[u8] = b"@tresse-wanted";
const LONGEST_LINE: u64 = 1 << 30;
/// So many messages are confirmed at a time.
const BATCH: u64 = 32;
/// Carriers are numbered, and the child's hotlines follow this one.
const SHELL: u64 = 0;

#[derive(Serialize, Deserialize)]
enum Frame {
    /// With how many came before it.
    Message(u64, Arc<[u8]>),
    /// How many messages have come.
    Heard(u64),
    /// The first word of each end on a hotline, with the number of that carrier.
    Resume(u64),
}

/// The sending half of a shell or a hotline, which is closed when this is dropped.
struct Carrier {
    number: u64,
    frames: Sender<Frame>,
    hotline: Option<Arc<Hotline>>,
}

/// Takes each message, and `None` if the hotline in use is closed.
type Delivery = Box<dyn Fn(Option<&[u8]>) + Send>;

struct State {
    /// Only the last is written to. The others stay open until the other end is known to have left them.
    carriers: Vec<Carrier>,
    unconfirmed: VecDeque<Arc<[u8]>>,
    confirmed: u64,
    heard: u64,
    deliver: Delivery,
}

/// No call but [`Cord::listen_to_shell`] ever waits.
#[derive(Clone)]
pub struct Cord(Arc<Mutex<State>>);

impl Drop for Carrier {
    fn drop(&mut self) {
        self.hotline.take().inspect(|hotline| hotline.hang_up());
    }
}

impl State {
    fn put(&self, frame: Frame) {
        self.carriers.last().map(|carrier| carrier.frames.send(frame));
    }

    fn is_newest(&self, carrier: u64) -> bool {
        self.carriers.last().is_none_or(|newest| newest.number == carrier)
    }

    fn take(&mut self, frame: Frame) {
        match frame {
            Frame::Message(number, bytes) if number == self.heard => {
                (self.deliver)(Some(&bytes));
                self.heard += 1;
                if self.heard.is_multiple_of(BATCH) {
                    self.put(Frame::Heard(self.heard));
                }
            }
            Frame::Message(..) => {}
            Frame::Heard(count) => {
                while self.confirmed < count && self.unconfirmed.pop_front().is_some() {
                    self.confirmed += 1;
                }
            }
            Frame::Resume(number) => self.carriers.retain(|carrier| carrier.number >= number),
        }
    }

    fn move_to(&mut self, number: u64, hotline: Arc<Hotline>) {
        let ((frames, waiting), writer) = (mpsc::channel(), hotline.clone());
        thread::spawn(move || waiting.iter().try_for_each(|frame| writer.send(&encode(&frame))));
        self.carriers.push(Carrier { number, frames, hotline: Some(hotline) });
        self.put(Frame::Resume(number));
        self.put(Frame::Heard(self.heard));
        (self.confirmed..).zip(&self.unconfirmed).for_each(|(count, it)| self.put(Frame::Message(count, it.clone())));
    }
}

impl Cord {
    /// Messages wait until `prelude` has had the shell's stream. `hear` gets those of the other end, and `None` once the
    /// hotline in use has been closed.
    pub fn new<W: Write + Send + 'static, Message: DeserializeOwned>(
        mut shell: W,
        prelude: impl FnOnce(&mut W) -> io::Result<()> + Send + 'static,
        hear: impl Fn(Option<Message>) + Send + 'static,
    ) -> Self {
        let (frames, waiting) = mpsc::channel();
        thread::spawn(move || {
            prelude(&mut shell)?;
            waiting.iter().try_for_each(|frame| shell.write_all(&line_of(frame)).and_then(|()| shell.flush()))
        });
        let deliver = Box::new(move |bytes: Option<&[u8]>| match bytes {
            Some(bytes) => postcard::from_bytes(bytes).into_iter().for_each(|message| hear(Some(message))),
            None => hear(None),
        });
        let carriers = vec![Carrier { number: SHELL, frames, hotline: None }];
        Self(Arc::new(Mutex::new(State { carriers, unconfirmed: VecDeque::new(), confirmed: 0, heard: 0, deliver })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no thread has panicked")
    }

    pub fn send(&self, message: &impl Serialize) {
        let (bytes, mut state) = (Arc::<[u8]>::from(encode(message)), self.state());
        state.put(Frame::Message(state.confirmed + state.unconfirmed.len() as u64, bytes.clone()));
        state.unconfirmed.push_back(bytes);
    }

    /// Ends the shell's stream after what has been sent, if that is in use.
    pub fn close(&self) {
        self.state().carriers.pop_if(|newest| newest.number == SHELL);
    }

    /// Reads until the stream ends, and returns whether it was still in use. `on_wanted` is called if the other end asks for
    /// this program.
    pub fn listen_to_shell(&self, stream: impl Read, on_wanted: impl Fn()) -> bool {
        let (mut stream, mut line, mut count) = (BufReader::new(stream), Vec::new(), 0);
        while stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            if let Some(bytes) = after_mark(&line, MESSAGE_MARK) {
                self.state().take(Frame::Message(count, bytes.into()));
                count += 1;
            } else if let Some(bytes) = after_mark(&line, HEARD_MARK) {
                self.state().take(Frame::Heard(postcard::from_bytes(&bytes).unwrap_or(0)));
            } else if line.trim_ascii().ends_with(WANTED) {
                on_wanted();
            }
            line.clear();
        }
        self.state().is_newest(SHELL)
    }

    /// For the child, which has dialled.
    pub fn resume(&self, hotline: Hotline) {
        let (cord, hotline, mut state) = (self.clone(), Arc::new(hotline), self.state());
        let number = state.carriers.last().map_or(SHELL, |newest| newest.number) + 1;
        state.move_to(number, hotline.clone());
        thread::spawn(move || cord.listen_to_hotline(number, &hotline));
    }

    /// For the parent. The child may only have asked whether it lives, or have taken another hotline since.
    pub fn answer(&self, hotline: Hotline) {
        let (cord, hotline) = (self.clone(), Arc::new(hotline));
        thread::spawn(move || {
            let Some(first @ Frame::Resume(number)) = next_frame(&hotline) else { return };
            let mut state = cord.state();
            if state.carriers.last().is_some_and(|newest| newest.number < number) {
                state.move_to(number, hotline.clone());
                state.take(first);
                drop(state);
                cord.listen_to_hotline(number, &hotline);
            }
        });
    }

    fn listen_to_hotline(&self, number: u64, hotline: &Hotline) {
        std::iter::from_fn(|| next_frame(hotline)).for_each(|frame| self.state().take(frame));
        let state = self.state();
        if state.is_newest(number) {
            (state.deliver)(None);
        }
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a message is plain data")
}

fn next_frame(hotline: &Hotline) -> Option<Frame> {
    postcard::from_bytes(&hotline.receive().ok()?).ok()
}

/// A shell is the first carrier, so its reader finds a message's number by counting.
fn line_of(frame: Frame) -> Vec<u8> {
    let line = |mark, bytes: &[u8]| [mark, BASE64.encode(bytes).as_bytes(), b"\n"].concat();
    match frame {
        Frame::Message(_, bytes) => line(MESSAGE_MARK, &bytes),
        Frame::Heard(count) => line(HEARD_MARK, &encode(&count)),
        Frame::Resume(_) => Vec::new(),
    }
}

fn after_mark(line: &[u8], mark: &[u8]) -> Option<Vec<u8>> {
    let start = line.windows(mark.len()).position(|window| window == mark)? + mark.len();
    BASE64.decode(line[start..].trim_ascii()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_pass_a_banner_in_order_and_are_kept_only_until_confirmed() {
        let [(from_parent, to_child), (from_child, to_parent)] = [(); 2].map(|()| io::pipe().unwrap());
        let ((up, news), (down, orders)) = (mpsc::channel(), mpsc::channel());
        let parent = Cord::new(to_child, |_| Ok(()), move |it: Option<u64>| up.send(it).unwrap());
        let banner = |shell: &mut io::PipeWriter| shell.write_all(b"Welcome\r\nno line's end");
        let child = Cord::new(to_parent, banner, move |it: Option<u64>| down.send(it).unwrap());
        let listeners = [(parent.clone(), from_child), (child.clone(), from_parent)]
            .map(|(cord, stream)| thread::spawn(move || cord.listen_to_shell(stream, || ())));
        (0..10 * BATCH + 3).for_each(|number| child.send(&number));
        assert!((0..10 * BATCH + 3).all(|number| news.recv() == Ok(Some(number))));
        parent.send(&7_u64);
        assert_eq!((orders.recv(), child.state().unconfirmed.len()), (Ok(Some(7)), 3));
        [parent, child].iter().for_each(Cord::close);
        assert_eq!(listeners.map(|listener| listener.join().unwrap()), [true; 2]);
    }
}
