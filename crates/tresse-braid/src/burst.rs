//! When a frame that could go at once had better wait for the next ones, since a packet costs much more than a frame.
//!
//! A *burst* is a run of frames to one peer, each hard on the last. Its first packets go at once, and further frames wait.
//! But where the last bursts were equally long, as those of a halo exchange are, all wait for the last one.

use tresse_rail::wire::Seconds;

const PACKETS_AT_ONCE: u32 = 2;
const GAP: Seconds = 10e-6;
/// Frames that wait go with the next poll, when there are this many bytes of them, or after this long.
const MOST_HELD: usize = 48 << 10;
pub(crate) const USUAL_HOLD: Seconds = 150e-6;
/// Setting an alarm costs nearly as much as a packet. One that should never ring is set so late that it serves many bursts.
const FORESEEN_HOLD: Seconds = 1e-3;
/// A burst's length is foreseen once it has been the same this often.
const HABIT: u32 = 4;
/// When frames have waited long for company, so many more are asked for. Each burst that goes as foreseen takes one off.
const MISTAKE: u32 = 256;

#[derive(Default)]
pub(crate) struct Burst {
    frames: u32,
    packets: u32,
    last_sent: Seconds,
    held_since: Option<Seconds>,
    /// The frames of the last burst, and how many bursts in a row have had that many.
    usual: (u32, u32),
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
        self.check_hold(now);
        self.frames += 1;
        let time = match self.frames.cmp(&self.foreseen) {
            _ if !may_hold || waiting_bytes >= MOST_HELD => None,
            std::cmp::Ordering::Less => Some(FORESEEN_HOLD),
            std::cmp::Ordering::Equal => None,
            std::cmp::Ordering::Greater => (self.packets >= PACKETS_AT_ONCE).then_some(USUAL_HOLD),
        };
        self.held_since = time.map(|_| now);
        time
    }

    fn check_hold(&mut self, now: Seconds) {
        let is_long = |since| now - since > GAP * f64::from(self.frames + 1);
        if self.frames < self.foreseen && self.held_since.is_some_and(is_long) {
            (self.foreseen, self.usual.1, self.wariness) = (0, 0, self.wariness.saturating_add(MISTAKE));
        }
    }

    pub fn note_sent(&mut self, now: Seconds) {
        (self.packets, self.last_sent) = (PACKETS_AT_ONCE.min(self.packets + 1), now);
    }

    /// For when the program has gone on to something else. Returns whether frames were waiting.
    #[inline]
    pub fn end(&mut self, now: Seconds) -> bool {
        if self.is_under_way() {
            self.check_hold(now);
            self.wariness = self.wariness.saturating_sub(u32::from(self.frames == self.foreseen));
            let repeats = if self.frames == self.usual.0 { self.usual.1.saturating_add(1) } else { 1 };
            let is_habit = self.frames > 1 && repeats >= HABIT.saturating_add(self.wariness);
            self.foreseen = if is_habit { self.frames } else { 0 };
            (self.usual, self.frames, self.packets) = ((self.frames, repeats), 0, 0);
        }
        self.held_since.take().is_some()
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
        let unmerged = std::iter::repeat_with(|| packets(burst, 5, 1e-6)).take_while(|it| *it == (vec![1, 1], 3));
        unmerged.take(1000).count()
    }

    #[test]
    fn a_burst_that_keeps_coming_goes_as_one_packet_and_each_costly_mistake_makes_that_rarer() {
        let burst = &mut Burst::default();
        for (lessons, gap) in [(4, 1e-6), (4, 100e-6), (260, 100e-6), (514, 1e-6)] {
            assert_eq!(bursts_until_merged(burst), lessons);
            assert_eq!(packets(burst, 5, 1e-6), (vec![5], 0));
            assert_eq!(packets(burst, 1, gap), (vec![], 1));
        }
    }

    #[test]
    fn frames_that_come_apart_stop_waiting_for_each_other() {
        let burst = &mut Burst::default();
        bursts_until_merged(burst);
        packets(burst, 5, 50e-6);
        assert_eq!(packets(burst, 5, 50e-6), (vec![1; 5], 0));
    }
}
