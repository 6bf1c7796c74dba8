"""Reads an exported trace by Perfetto's own definition of its format."""

import sys

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

with open(sys.argv[1], "rb") as file:
    packets = Trace.FromString(file.read()).packet
tracks = {packet.track_descriptor.uuid for packet in packets if packet.HasField("track_descriptor")}
events = [packet.track_event for packet in packets if packet.HasField("track_event")]
begins = [event for event in events if event.type == TrackEvent.TYPE_SLICE_BEGIN]
ends = [event for event in events if event.type == TrackEvent.TYPE_SLICE_END]
assert len(begins) == len(ends) and {event.track_uuid for event in events} == tracks
assert all(event.debug_annotations[0].name == "site" for event in begins)
flows = {flow for event in begins for flow in event.flow_ids}
assert flows == {flow for event in ends for flow in event.terminating_flow_ids}
print(f"{len(tracks)} tracks, {sum(event.name == 'MPI_Allreduce' for event in begins)} reductions, {len(flows)} flows")
