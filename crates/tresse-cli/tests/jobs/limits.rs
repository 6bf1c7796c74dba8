//! Tight places and large sizes.

use crate::harness::*;

#[test]
fn large_messages_arrive_where_direct_copies_are_forbidden() {
    let (confine, program) = (Toolchain::Tresse.build("forbid.c"), Toolchain::OpenMpi4.build("point_to_point.c"));
    for calls in ["read", "write", "read,write"] {
        passes(&mut job(3, &[&confine, calls, &program]));
    }
    passes(job(3, &[&program]).env("TRESSE_SINGLE_COPY", "off"));
}

#[test]
fn a_job_needs_no_socket_no_network_and_no_room_in_dev_shm() {
    let (confine, program) = (Toolchain::Tresse.build("forbid.c"), Toolchain::Mpich4.build("collectives.c"));
    let container = "mount -t tmpfs -o size=1m tmpfs /dev/shm && \"$@\" && ls -A /dev/shm";
    let unshare = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-c", container, "sh"];
    passes(&mut job(1, &[&unshare[..], &[&confine, "socket", TRESSE, "run", "-n", "5", &program]].concat()));
}

#[test]
fn short_runs_that_fill_a_disk_give_an_error_and_no_signal() {
    let (place, program) = (directory(), Toolchain::Mpich4.build("files.c"));
    let container = "mount -t tmpfs -o size=1m tmpfs \"$PWD\" && cd \"$PWD\" && \"$0\" full";
    passes(job(1, &["unshare", "--map-root-user", "--mount", "sh", "-c", container, &program]).current_dir(&place));
}

#[test]
fn a_message_above_four_gibibytes_arrives_whole() {
    let program = Toolchain::Mpich4.build("sizes.c");
    passes(&mut job(2, &[&program, "huge"]));
    passes(job(2, &[&program, "huge"]).env("TRESSE_SINGLE_COPY", "off"));
}

#[test]
fn small_sends_do_not_wait_for_their_receives_even_past_the_allowance() {
    passes(&mut job(2, &[&Toolchain::Mpich4.build("sizes.c"), "head-to-head"]));
}

#[test]
fn a_flood_is_held_back_and_does_not_shut_out_other_ranks() {
    for rails in ["shm", "tcp"] {
        passes(job(3, &[&Toolchain::Mpich4.build("sizes.c"), "flood"]).env("TRESSE_RAILS", rails));
    }
}

#[test]
fn thirty_thousand_pending_collectives_end_in_any_order() {
    for rails in ["shm", "tcp"] {
        passes(job(3, &[&Toolchain::Mpich4.build("sizes.c"), "pending-collectives"]).env("TRESSE_RAILS", rails));
    }
}

#[test]
fn synchronous_sends_never_reach_the_limit_of_unreceived_messages() {
    let mut command = job(2, &[&Toolchain::Mpich4.build("sizes.c"), "synchronous-flood"]);
    passes(command.env("TRESSE_UNEXPECTED_LIMIT", "8M"));
}

#[test]
fn a_lack_of_memory_is_explained() {
    for kind in ["requests", "datatypes", "communicators"] {
        let ended = run(&mut job(1, &[&Toolchain::Mpich4.build("sizes.c"), "exhaust", kind]));
        let is_clear = ["no memory is left", "ulimit -v", "rank 0"].iter().all(|words| ended.errors.contains(words));
        assert!(ended.status == Some(39) && is_clear, "{:?}: {}", ended.status, ended.errors);
    }
}

#[test]
fn past_the_limit_of_unreceived_messages_comes_a_clear_error() {
    let mut command = job(2, &[&Toolchain::Mpich4.build("sizes.c"), "head-to-head"]);
    run(command.env("TRESSE_UNEXPECTED_LIMIT", "40M")).failed_with(39, &["40 MiB", "TRESSE_UNEXPECTED_LIMIT"]);
}
