//! Perfetto's own format: a track for each thread, a slice for each call, a flow for each message and an instant for
//! each packet. The messages below are the parts of its `trace.proto` that are used.

use crate::{Action, Describe, Event, Trace};
use anyhow::Result;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{io::Write, path::Path};

const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;
const INSTANT: u32 = 3;
/// The thread number of a rank's track of packets.
const PACKETS: u32 = u32::MAX;

#[derive(Message)]
struct Packets {
    #[prost(message, repeated, tag = 1)]
    packet: Vec<TracePacket>,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = 8)]
    timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = 11)]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = 60)]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    uuid: u64,
    #[prost(string, tag = 2)]
    name: String,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = 4)]
    debug_annotations: Vec<DebugAnnotation>,
    #[prost(uint32, tag = 9)]
    kind: u32,
    #[prost(uint64, tag = 11)]
    track_uuid: u64,
    #[prost(string, tag = 23)]
    name: String,
    #[prost(fixed64, repeated, packed = "false", tag = 47)]
    flow_ids: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = 48)]
    terminating_flow_ids: Vec<u64>,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(string, tag = 6)]
    string_value: String,
    #[prost(string, tag = 10)]
    name: String,
}

fn note(name: &str, value: impl ToString) -> DebugAnnotation {
    DebugAnnotation { name: name.into(), string_value: value.to_string() }
}

pub fn perfetto(directory: &Path, out: &mut dyn Write, progress: &dyn Fn(f64), describe: Describe) -> Result<()> {
    let (mut tracks, mut places) = (FxHashSet::default(), FxHashMap::default());
    let blank = || TracePacket { trusted_packet_sequence_id: 1, ..TracePacket::default() };
    let written = Trace::open(directory)?.read(progress, |event, catalogue| {
        let (rank, thread) = match event {
            Event::Call(call) => (call.rank, call.thread),
            Event::Packet { rank, .. } => (*rank, PACKETS),
        };
        let (uuid, mut packet) = (u64::from(rank + 1) << 32 | u64::from(thread), Vec::new());
        if tracks.insert(uuid) {
            let (digits, host) = (catalogue.size.to_string().len(), &catalogue.hosts[rank as usize]);
            let name = match thread {
                0 => format!("rank {rank:0digits$} on {host}"),
                PACKETS => format!("rank {rank:0digits$} packets"),
                _ => format!("rank {rank:0digits$} thread {thread}"),
            };
            packet.push(TracePacket { track_descriptor: Some(TrackDescriptor { uuid, name }), ..blank() });
        }
        let of_kind = |kind| TrackEvent { kind, track_uuid: uuid, ..TrackEvent::default() };
        let mut add =
            |time, event| packet.push(TracePacket { timestamp: Some(time), track_event: Some(event), ..blank() });
        match event {
            Event::Call(call) => {
                let site = &catalogue.sites.all[call.site as usize];
                let (mut begin, mut end) =
                    (TrackEvent { name: site.function.clone(), ..of_kind(SLICE_BEGIN) }, of_kind(SLICE_END));
                let place = places.entry(call.site).or_insert_with(|| site.place(describe));
                begin.debug_annotations.push(note("site", place));
                for action in &call.actions {
                    match *action {
                        Action::Send { message, .. } => begin.flow_ids.push(u64::from(message) + 1),
                        Action::Received { message, .. } => end.terminating_flow_ids.push(u64::from(message) + 1),
                        _ => {}
                    }
                }
                if let Some((comm, bytes)) = call.actions.iter().find_map(Action::data) {
                    begin
                        .debug_annotations
                        .extend([note("communicator", catalogue.comm_name(comm)), note("bytes", bytes)]);
                }
                begin.debug_annotations.extend((call.file_bytes > 0).then(|| note("bytes", call.file_bytes)));
                add(call.start, begin);
                add(call.end, end);
            }
            Event::Packet { time, packet, .. } => {
                let figures = [
                    ("to", packet.peer.into()),
                    ("bytes", packet.bytes.into()),
                    ("frames", packet.frames.into()),
                    ("waited_ns", packet.waited),
                ];
                let flags = [note("resent", packet.is_resent), note("forwarded", packet.is_forwarded)];
                let debug_annotations =
                    figures.map(|(name, value)| note(name, value)).into_iter().chain(flags).collect();
                add(
                    *time,
                    TrackEvent {
                        name: catalogue.rails.all[packet.rail as usize].clone(),
                        debug_annotations,
                        ..of_kind(INSTANT)
                    },
                );
            }
        }
        Ok(out.write_all(&Packets { packet }.encode_to_vec())?)
    });
    written.map(drop)
}
