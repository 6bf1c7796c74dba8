//! Programs for the simulator, which check every byte that they receive.

use crate::{Engine, Fabric, Fault, Link, Strategies, World};
use std::collections::VecDeque;
use tresse_braid::Service;
use tresse_engine::{ANY, ContextId, Destination, OperationId, Selector};
use tresse_layout::Buffer;
use tresse_rail::Peer;
use tresse_rail::wire::Seconds;

/// More than a strategy sees at once.
pub const CONTEXTS: usize = 100;
/// Past the end of each receive's buffer, bytes that must stay as they are.
const GUARD: [u8; 32] = [0xa5; 32];

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: usize,
    pub to: usize,
    /// Below [`CONTEXTS`].
    pub context: usize,
    pub len: usize,
    pub is_synchronous: bool,
    /// When it is sent, and when its receive is posted, from the start. None goes before an earlier one of its rank.
    pub moments: [Seconds; 2],
}

impl Message {
    pub fn new(from: usize, to: usize, context: usize, len: usize) -> Self {
        Self { from, to, context, len, is_synchronous: false, moments: [0.0; 2] }
    }
}

#[derive(Default)]
struct Program {
    /// Indices of the messages that it has yet to send, and to post a receive for.
    unstarted: [VecDeque<usize>; 2],
    /// Each with its message, and its buffer.
    running: Vec<(OperationId, usize, Buffer)>,
}

/// Messages that are received with any tag, so that the tags show their order.
pub struct Traffic {
    pub world: World,
    contexts: Vec<ContextId>,
    /// Each message is a stretch of this.
    noise: Vec<u8>,
    /// Whether messages are compared with what was sent.
    pub checks_bytes: bool,
}

impl Traffic {
    pub fn new(mut world: World) -> Self {
        let open = |engine: &mut Engine| (0..CONTEXTS).filter_map(|_| engine.open_context()).collect();
        let contexts = world.engines.iter_mut().map(open).collect::<Vec<_>>().swap_remove(0);
        Self { world, contexts, noise: Vec::new(), checks_bytes: true }
    }

    pub fn set_service(&mut self, from: usize, to: usize, context: usize, service: Service) {
        self.world.engines[from].rail().set_service(Peer(to as u32), self.contexts[context].flow(), Some(service));
    }

    /// Returns when each message was received, from the start.
    pub fn deliver(&mut self, messages: &[Message]) -> Result<Vec<Seconds>, String> {
        let Self { world, contexts, noise, checks_bytes } = self;
        noise.resize(messages.iter().map(|message| message.len).max().unwrap_or(0) + 256, 0);
        fastrand::Rng::with_seed(1).fill(noise);
        let source = Buffer::from_bytes(noise).map_err(|_| "out of memory")?;
        let sink = Buffer::scratch(noise.len()).map_err(|_| "out of memory")?;
        let mut programs: Vec<Program> = world.engines.iter().map(|_| Program::default()).collect();
        let (start, mut received, mut fault) = (world.now(), vec![0.0; messages.len()], None);
        for (index, message) in messages.iter().enumerate() {
            for (side, rank) in [message.from, message.to].into_iter().enumerate() {
                programs[rank].unstarted[side].push_back(index);
                world.wake(rank, start + message.moments[side]);
            }
        }
        let result = world.run(start + 60.0, |rank, engine, now| {
            let Program { unstarted, running } = &mut programs[rank];
            for (side, queue) in unstarted.iter_mut().enumerate() {
                while let Some(index) = queue.pop_front_if(|index| start + messages[*index].moments[side] <= now) {
                    let Message { from, to, context, len, is_synchronous, .. } = messages[index];
                    let (context, selector) = (contexts[context], Selector { source: from as u32, tag: index as u32 });
                    let (to, data) = (Destination { peer: Peer(to as u32), context }, source.slice(index % 256, len));
                    if side == 0 && !is_synchronous && engine.try_send(to, selector, &data) {
                        continue;
                    }
                    let own = || Buffer::scratch(len + GUARD.len()).expect("there is memory");
                    let buffer = if !*checks_bytes { sink.clone() } else { own() };
                    buffer.write(len, &GUARD);
                    let started = match side {
                        0 if *checks_bytes => {
                            buffer.copy_from(&data);
                            engine.send(to, selector, buffer.slice(0, len), is_synchronous)
                        }
                        0 => engine.send(to, selector, data, is_synchronous),
                        _ => engine.receive(context, Selector { tag: ANY, ..selector }, buffer.slice(0, len)),
                    };
                    running.push((started.expect("there are few operations"), index, buffer));
                }
            }
            running.retain(|(operation, index, buffer)| {
                let (Message { to, len, .. }, Ok(Some(&outcome))) = (messages[*index], engine.outcome(*operation))
                else {
                    return true;
                };
                engine.release(*operation);
                if rank == to {
                    received[*index] = now - start;
                    let bytes = if *checks_bytes { buffer.to_vec() } else { Vec::new() };
                    assert!(bytes.is_empty() || bytes[len..] == GUARD, "message {index} was written past its buffer");
                    let is_right = bytes.is_empty() || bytes[..len] == noise[index % 256..][..len];
                    if (outcome.selector.tag as usize, outcome.len, is_right) != (*index, len, true) {
                        fault.get_or_insert(format!(
                            "message {index} of {len} bytes came as {outcome:?}; bytes right: {is_right}"
                        ));
                    }
                } else if *checks_bytes {
                    // A sender may reuse its buffer at once.
                    buffer.write(0, &vec![0; len]);
                }
                false
            });
            running.is_empty() && unstarted.iter().all(VecDeque::is_empty)
        });
        fault.map_or(result, Err).map(|()| received)
    }

    /// Has each rank leave as soon as it may, and checks that nothing has come twice.
    pub fn finish(mut self) -> Result<(), String> {
        let mut has_strays = false;
        self.world.run(self.world.now() + 60.0, |_, engine, _| {
            has_strays |= self.contexts.iter().any(|context| engine.probe(*context, Selector::ANY).is_some());
            let is_done = engine.rail().leave();
            if is_done {
                engine.rail().close();
                engine.rail().wire().exit();
            }
            is_done
        })?;
        if has_strays { Err("a message came twice".into()) } else { Ok(()) }
    }
}

/// A few ranks on random rails and gateways, with random traffic and services.
pub fn random_traffic(seed: u64, strategies: Strategies) -> (Traffic, Vec<Message>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (ranks, count) = (random.usize(2..5), strategies().len());
    let mut links = |count: std::ops::Range<usize>| -> Vec<Link> {
        let link = |random: &mut fastrand::Rng| Link {
            rate: 4e6 * 300_f64.powf(random.f64()),
            delay: 3e-3 * random.f64().powi(4),
            jitter: 1e-6 + 3e-3 * random.f64().powi(4),
        };
        (0..random.usize(count)).map(|_| link(&mut random)).collect()
    };
    let fabric = match seed % 5 {
        0 => Fabric::hashed(ranks, &links(2..5)),
        1 => Fabric::rails(ranks, &[]).with_gateways(&links(2..5)).with_gateways(&links(2..4)),
        2 => Fabric::rails(ranks, &links(1..3)).with_gateways(&links(2..4)),
        _ => Fabric::rails(ranks, &links(1..4)),
    };
    let mut traffic = Traffic::new(World::new(fabric, seed, strategies, (seed / 5) as usize % count));
    let (contexts, steps) = if seed % 7 == 6 { (CONTEXTS, 300) } else { (3, 60) };
    let pair = |random: &mut fastrand::Rng| {
        let from = random.usize(..ranks);
        (from, (from + random.usize(1..ranks)) % ranks, random.usize(..contexts))
    };
    for _ in 0..random.usize(..6) {
        let ((from, to, context), strategy) = (pair(&mut random), random.bool().then(|| random.usize(..count)));
        traffic.set_service(
            from,
            to,
            context,
            Service { priority: random.i32(-1..2), share: random.u32(1..5), strategy },
        );
    }
    let span = if random.bool() { 0.001 } else { 1.0 };
    let mut messages = Vec::new();
    for step in 0..steps {
        let (from, to, context) = pair(&mut random);
        let (len, repeats) = match random.u8(..10) {
            0 => (random.usize(64 << 10..1 << 20), 1),
            1..3 => (random.usize(1 << 10..70 << 10), random.usize(1..4)),
            _ => (random.usize(..1100) >> random.u32(..10), random.usize(1..20)),
        };
        let moments = [0, 1].map(|_| span * (f64::from(step) + 5.0 * random.f64()) / f64::from(steps));
        let message = Message { from, to, context, len, is_synchronous: random.u8(..8) == 0, moments };
        messages.extend(std::iter::repeat_n(message, repeats));
    }
    (traffic, messages)
}

/// Runs random traffic while links die, come back and change, and ranks pause. An error names the seed.
pub fn survive(seed: u64, strategies: Strategies) -> Result<(), String> {
    let (mut traffic, messages) = random_traffic(seed, strategies);
    let (world, mut random) = (&mut traffic.world, fastrand::Rng::with_seed(!seed));
    let links = world.network.borrow().fabric.links.len();
    for _ in 0..random.usize(..10) {
        let (moment, link, time) =
            (world.now() + 1.5 * random.f64().powi(3), random.usize(..links), 3.0 * random.f64().powi(2));
        let fault = match random.u8(..6) {
            0 => Fault::Pause(random.usize(..world.engines.len()), time),
            1 => Fault::Throttle(link, 1e6 * 1000_f64.powf(random.f64())),
            2 | 3 => Fault::Break(link),
            _ => Fault::Cut(link),
        };
        world.schedule(moment, fault);
        world.schedule(moment + time, Fault::Mend(link));
    }
    traffic.deliver(&messages).and_then(|_| traffic.finish()).map_err(|error| format!("seed {seed}: {error}"))
}
