//! The ring's own code under loom, which tries every interleaving and every reordering that the orderings allow.

use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::Arc;
use tresse_rail::shm::ring::{Body, Consumer, INLINE_CAPACITY, Memory, Producer};
use tresse_rail::{Run, Verdict};

const CELLS: usize = 4;
const BYTES: usize = 512;

struct Shared {
    stamps: [AtomicU32; CELLS],
    bodies: [UnsafeCell<Body>; CELLS],
    returned: AtomicU64,
    bytes: std::cell::UnsafeCell<[u8; BYTES]>,
    /// Stand for the lines of `bytes`, so that loom sees each access to them.
    lines: [UnsafeCell<()>; BYTES / 64],
}

/// A pair's only shuttle.
struct Shuttle {
    bytes: UnsafeCell<[u8; 64]>,
    is_held_by: [UnsafeCell<bool>; 2],
}

/// A ring, its pair's shuttle, and the side that writes it.
#[derive(Clone)]
struct Model(Arc<Shared>, Arc<Shuttle>, usize);

impl Model {
    #[expect(clippy::arc_with_non_send_sync, reason = "loom's threads share one real thread")]
    fn pair() -> [Self; 2] {
        let shuttle =
            Arc::new(Shuttle { bytes: UnsafeCell::new([0; 64]), is_held_by: [true, false].map(UnsafeCell::new) });
        [0, 1].map(|side| {
            Self(
                Arc::new(Shared {
                    stamps: std::array::from_fn(|_| AtomicU32::new(0)),
                    bodies: std::array::from_fn(|_| {
                        UnsafeCell::new(Body { len: 0, header: [0; 4], inline: [0; INLINE_CAPACITY] })
                    }),
                    returned: AtomicU64::new(0),
                    bytes: std::cell::UnsafeCell::new([0; BYTES]),
                    lines: std::array::from_fn(|_| UnsafeCell::new(())),
                }),
                shuttle.clone(),
                side,
            )
        })
    }

    fn lines(&self, at: u32, len: usize) -> &[UnsafeCell<()>] {
        &self.0.lines[at as usize / 64..][..len.div_ceil(64)]
    }
}

impl Memory for Model {
    fn cells(&self) -> u32 {
        CELLS as u32
    }
    fn bytes(&self) -> u32 {
        BYTES as u32
    }
    fn load_stamp(&self, cell: u32, order: Ordering) -> u32 {
        self.0.stamps[cell as usize % CELLS].load(order)
    }
    fn store_stamp(&self, cell: u32, stamp: u32, order: Ordering) {
        self.0.stamps[cell as usize % CELLS].store(stamp, order);
    }
    fn load_returned(&self, order: Ordering) -> u64 {
        self.0.returned.load(order)
    }
    fn store_returned(&self, position: u64, order: Ordering) {
        self.0.returned.store(position, order);
    }
    unsafe fn write(&self, cell: u32, at: u32, len: usize, fill: impl FnOnce(&mut Body, &mut [u8])) {
        self.lines(at, len).iter().for_each(|line| line.with_mut(|_| ()));
        // SAFETY: loom fails the test if the access is not exclusive.
        self.0.bodies[cell as usize % CELLS]
            .with_mut(|body| unsafe { fill(&mut *body, &mut (&mut *self.0.bytes.get())[at as usize..][..len]) });
    }
    unsafe fn body(&self, cell: u32) -> &Body {
        // SAFETY: loom fails the test if a write is not ordered with this read.
        self.0.bodies[cell as usize % CELLS].with(|body| unsafe { &*body })
    }
    unsafe fn payload(&self, at: u32, len: usize) -> &[u8] {
        self.lines(at, len).iter().for_each(|line| line.with(|_| ()));
        // SAFETY: as in `body`.
        unsafe { &(&*self.0.bytes.get())[at as usize..][..len] }
    }
    fn take_shuttle(&self, _: Option<u32>, _: usize) -> Option<u32> {
        // SAFETY: as in `write`.
        self.1.is_held_by[self.2].with_mut(|is_held| unsafe { is_held.replace(false) }).then_some(0)
    }
    fn keep_shuttle(&self, _: u32, _: usize) {
        // SAFETY: as in `write`.
        self.1.is_held_by[1 - self.2].with_mut(|is_held| unsafe { *is_held = true });
    }
    unsafe fn fill_shuttle(&self, _: u32, _: usize, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: as in `write`.
        self.1.bytes.with_mut(|bytes| fill(unsafe { &mut *bytes }));
    }
    unsafe fn shuttle(&self, _: u32, _: usize) -> &[u8] {
        // SAFETY: as in `body`.
        self.1.bytes.with(|bytes| unsafe { &*bytes })
    }
}

fn check_frames_of(lens: &'static [usize]) {
    check_frames_with(lens, |_, _| ());
}

fn check_frames_with(lens: &'static [usize], after_each: fn(usize, &mut Producer<Model>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let [memory, _] = Model::pair();
        let (mut producer, mut consumer) = (Producer::new(memory.clone()), Consumer::new(memory));
        let writer = loom::thread::spawn(move || {
            for (number, len) in lens.iter().enumerate() {
                let (header, fill) = ([number as u32; 4], |bytes: &mut [u8]| bytes.fill(number as u8));
                while !producer.try_send_inline(header, *len, fill) && !producer.try_send(header, *len, fill) {
                    loom::thread::yield_now();
                }
                after_each(number, &mut producer);
            }
        });
        for (number, len) in lens.iter().enumerate() {
            let check = |header, payload: &[u8]| {
                assert_eq!((header, payload), ([number as u32; 4], &vec![number as u8; *len][..]));
                Verdict::Next
            };
            let check_short = |_: &(), header, payload: &[u8]| check(header, payload) == Verdict::Next;
            while consumer.offer(&[()], check_short) == 0
                && consumer.receive(|_, header, payload| check(header, payload)).is_none()
            {
                loom::thread::yield_now();
            }
            consumer.return_room();
        }
        writer.join().unwrap();
    });
}

#[test]
fn short_frames_arrive_whole_and_in_order_when_cells_are_reused() {
    check_frames_of(&[8, 0, 40, 1, 8, 16]);
}

#[test]
fn long_frames_arrive_whole_and_in_order_across_the_end_of_the_bytes() {
    check_frames_of(&[128, 41, 128, 100, 128, 64]);
}

#[test]
fn claiming_cells_neither_loses_a_frame_nor_makes_one() {
    // The claim is of a fresh cell and of one that may be unread. One after every frame makes too many interleavings.
    check_frames_with(&[8, 0, 40, 1, 8], |number, producer| {
        if number == CELLS - 2 {
            producer.claim(0..2);
        }
    });
}

#[test]
fn a_shuttle_goes_to_and_fro_and_stays_put_while_its_frame_is_held() {
    fn play(side: u8, mut producer: Producer<Model>, mut consumer: Consumer<Model>) {
        for turn in 0..3 {
            if turn % 2 == side {
                assert!(producer.try_send_shuttle([0; 4], 64, None, |bytes| bytes.fill(turn)).is_ok());
                continue;
            }
            while consumer.receive(|_, _, _| Verdict::Hold).is_none() {
                loom::thread::yield_now();
            }
            assert!(producer.try_send_shuttle([0; 4], 64, None, |_| ()).is_err());
            consumer.receive(|_, _, payload| {
                assert_eq!(payload, [turn; 64]);
                Verdict::Next
            });
        }
    }
    loom::model(|| {
        let [there, back] = Model::pair();
        let (producer, consumer) = (Producer::new(back.clone()), Consumer::new(there.clone()));
        let other = loom::thread::spawn(move || play(1, producer, consumer));
        play(0, Producer::new(there), Consumer::new(back));
        other.join().unwrap();
    });
}
