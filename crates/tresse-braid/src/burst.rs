//! When a frame that could go at once had better wait for the next ones, since a packet costs much more than a frame.
//!
//! A *burst* is a run of frames to one peer, each hard on the last. Its first packets go at once, and further frames wait.
//! That needs an early alarm, which in a virtual machine costs as much as three packets. So where each of the last bursts was
//! either as long as usual or followed at once by a poll, all frames wait for the usual last one, or for that poll.
//! Where lengths differ but come round in the same order, they wait for the last one that is foretold.

use crate::rhythm::Rhythm;
use tresse_rail::wire::Seconds;

/// These take about as long as a hold, by which the end of a burst is delayed if a computation follows.
const PACKETS_AT_ONCE: u32 = 32;
/// The same where bursts have lately been longer than that.
const FEW_PACKETS: u32 = 2;
const GAP: Seconds = 10e-6;
/// Frames that wait are not timed. In judging whether a poll has come at once, each is taken to have needed this long.
const FRAME_TIME: Seconds = 1e-6;
/// Frames that wait go with the next poll, when there are this many bytes of them, or after this long.
const MOST_HELD: usize = 48 << 10;
pub(crate) const USUAL_HOLD: Seconds = 150e-6;
/// An alarm that should never ring is set so late that it serves many bursts.
const FORESEEN_HOLD: Seconds = 1e-3;
/// Frames wait for the usual last one after this many bursts that would have gained by it, and none that would have lost.
const HABIT: u32 = 4;
/// A length stays the usual one while this many shorter bursts go by, such as the lone frames of collectives between halos.
const MEMORY: u32 = 16;
/// What a packet costs. When frames have waited in vain, as many more bursts are asked for as would make up for that.
/// Each that goes as foreseen takes one off.
const PACKET_TIME: Seconds = 4e-6;

#[derive(Default)]
pub(crate) struct Burst {
    frames: u32,
    packets: u32,
    last_sent: Seconds,
    held_since: Option<Seconds>,
    /// The frames of the longest recent burst, and how many bursts have come since.
    usual: (u32, u32),
    /// Counts towards a habit.
    streak: u32,
    rhythm: Rhythm,
    /// How many frames are waited for, or 0.
    foreseen: u32,
    wariness: u32,
}

impl Burst {
    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.frames > 0
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.held_since.is_some()
    }

    #[inline]
    pub fn expects_company(&self) -> bool {
        self.foreseen > 0
    }

    #[inline]
    pub fn note_lone_frame(&mut self, now: Seconds) {
        (self.frames, self.packets, self.last_sent) = (1, 1, now);
    }

    /// Counts a frame if it surely joins those that wait, which spares reading the clock.
    #[inline]
    pub fn takes_quickly(&mut self, waiting_bytes: usize) -> bool {
        let joins = self.is_held() && waiting_bytes < MOST_HELD && self.frames + 1 != self.foreseen;
        self.frames += u32::from(joins);
        joins
    }

    /// Counts any other frame, and returns how long it may wait. If it may not, [`Burst::note_sent`] follows its sending.
    pub fn hold(&mut self, now: Seconds, waiting_bytes: usize, may_hold: bool) -> Option<Seconds> {
        if !self.is_held() && now - self.last_sent > GAP {
            self.end(now);
        }
        self.check_hold(now, GAP);
        self.frames += 1;
        let at_once = if self.usual.0 > 2 * PACKETS_AT_ONCE { FEW_PACKETS } else { PACKETS_AT_ONCE };
        let time = match self.frames.cmp(&self.foreseen) {
            _ if !may_hold || waiting_bytes >= MOST_HELD => None,
            std::cmp::Ordering::Less => Some(FORESEEN_HOLD),
            std::cmp::Ordering::Equal => None,
            std::cmp::Ordering::Greater => (self.packets >= at_once).then_some(USUAL_HOLD),
        };
        self.held_since = time.map(|_| now);
        time
    }

    /// Whether the program has been doing something else since its last frame.
    fn is_late(&self, now: Seconds, frame_time: Seconds) -> bool {
        let latest = |since| since + 2.0 * GAP + frame_time * f64::from(self.frames);
        now > self.held_since.map_or(self.last_sent + GAP, latest)
    }

    fn check_hold(&mut self, now: Seconds, frame_time: Seconds) {
        if let Some(since) = self.held_since.filter(|_| self.frames < self.foreseen && self.is_late(now, frame_time)) {
            let lost = (now - since).min(FORESEEN_HOLD) / PACKET_TIME;
            (self.foreseen, self.streak, self.wariness) = (0, 0, self.wariness.saturating_add(lost.round() as u32));
        }
    }

    pub fn note_sent(&mut self, now: Seconds) {
        (self.packets, self.last_sent) = (PACKETS_AT_ONCE.min(self.packets + 1), now);
    }

    /// For when the program has gone on to something else. Returns whether frames were waiting.
    #[inline]
    pub fn end(&mut self, now: Seconds) -> bool {
        if self.is_under_way() {
            self.check_hold(now, FRAME_TIME);
            self.learn(now);
            (self.frames, self.packets) = (0, 0);
        }
        self.held_since.take().is_some()
    }

    #[inline]
    fn learn(&mut self, now: Seconds) {
        let (usual, age) = self.usual;
        let would_have_waited = self.frames < usual.max(2) && self.is_late(now, FRAME_TIME);
        if would_have_waited {
            self.streak = 0;
        } else if self.frames > 1 {
            self.streak = self.streak.saturating_add(1);
            self.wariness = self.wariness.saturating_sub(u32::from(self.expects_company()));
        }
        let is_forgotten = would_have_waited || self.frames >= usual || age >= MEMORY;
        self.usual = if is_forgotten { (self.frames, 0) } else { (usual, age + 1) };
        self.rhythm.note(self.frames);
        let proof = HABIT.saturating_add(self.wariness);
        let habit = Some(self.usual.0).filter(|usual| *usual > 1 && self.streak >= proof);
        self.foreseen = habit.or_else(|| self.rhythm.next(proof)).filter(|frames| *frames > 1).unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frames in each packet of a burst whose frames are so far apart, and those that are left for a poll to send.
    fn packets(burst: &mut Burst, frames: u32, gap: Seconds) -> (Vec<u32>, u32) {
        let (mut packets, mut waiting, mut now) = (Vec::new(), 0, burst.last_sent + 1.0);
        for _ in 0..frames {
            (now, waiting) = (now + gap, waiting + 1);
            if !burst.takes_quickly(0) && burst.hold(now, 0, true).is_none() {
                packets.push(std::mem::take(&mut waiting));
                burst.note_sent(now);
            }
        }
        assert_eq!(burst.end(now + gap), waiting > 0);
        (packets, waiting)
    }

    fn bursts_until_merged(burst: &mut Burst) -> usize {
        let unmerged = std::iter::repeat_with(|| packets(burst, 5, 1e-6)).take_while(|it| *it == (vec![1; 5], 0));
        unmerged.take(1000).count()
    }

    #[test]
    fn with_no_habit_only_long_bursts_are_merged() {
        let burst = &mut Burst::default();
        assert_eq!(packets(burst, 32, 1e-6), (vec![1; 32], 0));
        assert_eq!(packets(burst, 100, 1e-6), (vec![1; 32], 68));
        assert_eq!(packets(burst, 90, 1e-6), (vec![1; 2], 88));
    }

    #[test]
    fn long_bursts_of_many_lengths_before_computations_become_no_habit() {
        let burst = &mut Burst::default();
        for frames in (0..25).map(|turn| 200 - turn % 3 * 30 - turn) {
            let now = burst.last_sent + 1.0;
            for _ in 0..frames {
                if !burst.takes_quickly(0) && burst.hold(now, 0, true).is_none() {
                    burst.note_sent(now);
                }
            }
            burst.end(now + 300e-6);
            assert!(!burst.expects_company());
        }
    }

    #[test]
    fn a_burst_that_keeps_coming_goes_as_one_packet_and_each_costly_mistake_makes_that_rarer() {
        let burst = &mut Burst::default();
        for (lessons, gap) in [(4, 100e-6), (29, 1.0), (277, 1.0)] {
            assert_eq!(bursts_until_merged(burst), lessons);
            assert_eq!(packets(burst, 5, 1e-6), (vec![5], 0));
            assert_eq!(packets(burst, 1, gap), (vec![], 1));
        }
    }

    #[test]
    fn shorter_bursts_between_them_wait_for_a_prompt_poll_or_else_are_foretold() {
        let round = |burst: &mut Burst, gap| [packets(burst, 5, 1e-6), packets(burst, 2, 1e-6), packets(burst, 1, gap)];
        let (prompt, late) = (&mut Burst::default(), &mut Burst::default());
        for _ in 0..3 {
            round(prompt, 1e-6);
            assert_eq!(round(late, 100e-6), [(vec![1; 5], 0), (vec![1; 2], 0), (vec![1], 0)]);
        }
        assert_eq!(round(late, 100e-6), [(vec![5], 0), (vec![2], 0), (vec![1], 0)]);
        assert_eq!(round(prompt, 1e-6), [(vec![5], 0), (vec![], 2), (vec![], 1)]);
        let held = std::iter::repeat_with(|| packets(prompt, 1, 1e-6)).take_while(|(_, waiting)| *waiting == 1);
        assert_eq!(held.take(1000).count() as u32, MEMORY - 1);
    }

    #[test]
    fn frames_that_come_apart_stop_waiting_for_each_other() {
        let burst = &mut Burst::default();
        bursts_until_merged(burst);
        packets(burst, 5, 50e-6);
        assert_eq!(packets(burst, 5, 50e-6), (vec![1; 5], 0));
    }
}
