//! What MPI means, checked by programs that know the right answers.

use crate::harness::*;
use rustix::thread::sched_getcpu;

fn passes_in_each_abi(source: &str, sizes: &[usize]) {
    for toolchain in ONE_OF_EACH_ABI {
        sizes.iter().for_each(|ranks| passes(&mut job(*ranks, &[&toolchain.build(source)])));
    }
}

#[test]
fn messages_of_every_mode_arrive_whole_and_in_order() {
    passes_in_each_abi("point_to_point.c", &[1, 2, 5]);
}

#[test]
fn ranks_that_are_away_or_choose_differently_still_meet() {
    passes(&mut job(2, &[&Toolchain::Tresse.build("uneven.c")]));
}

#[test]
fn messages_arrive_from_more_peers_than_a_rank_watches() {
    passes(&mut job(20, &[&Toolchain::Tresse.build("point_to_point.c")]));
}

#[test]
fn collectives_agree_with_a_reference_in_each_abi() {
    passes_in_each_abi("collectives.c", &[2, 3]);
}

#[test]
fn collectives_agree_with_a_reference_for_any_number_of_ranks() {
    for ranks in [1, 4, 7, 9, 17, 37, 75] {
        passes(&mut job(ranks, &[&Toolchain::Tresse.build("collectives.c"), &ranks.to_string()]));
    }
}

#[test]
fn liberties_that_the_peers_allow_do_what_they_mean() {
    let program = Toolchain::Tresse.build("liberties.c");
    for (ranks, rails) in [("2", "shm"), ("5", "shm"), ("35", "shm"), ("4", "tcp")] {
        passes(&mut isolated(&[TRESSE, "run", "--rails", rails, "-n", ranks, &program, rails]));
    }
}

#[test]
fn ranks_that_share_one_core_meet_and_move_long_data() {
    let core = sched_getcpu().to_string();
    for (source, ranks) in
        [("crowd.c", "3"), ("crowd.c", "5"), ("collectives.c", "2"), ("collectives.c", "5"), ("long_reductions.c", "4")]
    {
        passes(&mut isolated(&["taskset", "-c", &core, TRESSE, "run", "-n", ranks, &Toolchain::Tresse.build(source)]));
    }
}

/// There waits sleep in place of yielding, so each thing that is waited for must also wake.
#[test]
fn ranks_are_right_on_a_core_that_another_program_never_gives_up() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut only = rustix::thread::CpuSet::new();
    only.set(sched_getcpu());
    let [crowd, windows, threads] = ["crowd.c", "windows.c", "threads.c"].map(|source| Toolchain::Tresse.build(source));
    rustix::thread::sched_setaffinity(None, &only).unwrap();
    let jobs = std::thread::spawn(move || {
        for (program, rails) in
            [(&crowd, "shm"), (&windows, "shm"), (&windows, "tcp"), (&threads, "shm"), (&threads, "tcp")]
        {
            passes(&mut isolated(&[TRESSE, "run", "--rails", rails, "-n", "3", program]));
        }
    });
    while !jobs.is_finished() {
        std::hint::spin_loop();
    }
    rustix::thread::sched_setaffinity(None, &allowed).unwrap();
    jobs.join().unwrap();
}

#[test]
fn long_reductions_and_scans_keep_the_order_of_ranks_in_any_layout() {
    let program = Toolchain::Tresse.build("long_reductions.c");
    for (rails, ranks) in [("shm", "3"), ("shm", "9"), ("tcp", "4")] {
        passes(&mut isolated(&[TRESSE, "run", "--rails", rails, "-n", ranks, &program]));
    }
}

#[test]
fn communicators_topologies_attributes_and_datatypes_behave() {
    passes_in_each_abi("objects.c", &[1, 2, 6]);
    passes(&mut job(70, &[&Toolchain::Tresse.build("objects.c")]));
}

#[test]
fn windows_of_every_kind_work_and_a_passive_target_needs_no_call() {
    passes_in_each_abi("windows.c", &[1, 4]);
    let place = directory();
    for rails in ["shm", "tcp"] {
        let words = [TRESSE, "run", "--rails", rails, "-n", "3", &Toolchain::Tresse.build("windows.c"), "done"];
        passes(isolated(&words).current_dir(&place));
    }
}

#[test]
fn a_neighbors_own_memory_is_reached_even_while_it_is_stopped_and_no_lock_starves() {
    let (program, confine) = (Toolchain::Tresse.build("neighbors.c"), Toolchain::Tresse.build("forbid.c"));
    let core = sched_getcpu().to_string();
    let on_one_core = |words: &[&str]| isolated(&[&["taskset", "-c", &core, TRESSE, "run", "-n", "4"], words].concat());
    passes(&mut on_one_core(&[&program]));
    passes(&mut on_one_core(&[&confine, "write", &program, "refused"]));
    passes(on_one_core(&[&program, "refused"]).env("TRESSE_SINGLE_COPY", "off"));
    passes(&mut job(2, &[&program, "with a core each"]));
}

#[test]
fn allocated_memory_in_a_window_is_mapped_by_neighbors_unless_a_thread_may_write_there() {
    let program = Toolchain::Tresse.build("allocated.c");
    passes(&mut job(3, &[&program]));
    passes(&mut job(2, &[&program, "thread"]));
    passes(job(2, &[&program, "thread"]).env("TRESSE_HUGE_PAGES", "off"));
}

#[test]
fn files_are_byte_for_byte_those_that_mpich_writes() {
    let written = |mut command: std::process::Command| {
        let place = directory();
        succeed(command.current_dir(&place));
        ["interleaved", "ordered"].map(|name| std::fs::read(place.path().join(name)).unwrap())
    };
    let theirs = written(isolated(&["mpiexec.mpich", "-n", "2", &Toolchain::Mpich4.build("files.c")]));
    for toolchain in ONE_OF_EACH_ABI {
        assert!(written(job(2, &[&toolchain.build("files.c")])) == theirs, "{toolchain:?}");
    }
    let place = directory();
    passes(job(5, &[&Toolchain::Tresse.build("files.c")]).current_dir(place.path()));
}

#[test]
fn jobs_spawn_and_meet_and_sessions_partitions_and_tools_work() {
    for (toolchain, ranks, rails) in
        [(Toolchain::Tresse, "1", "shm,tcp"), (Toolchain::Mpich4, "3", "shm,tcp"), (Toolchain::Tresse, "2", "tcp")]
    {
        let (place, words) = (directory(), [TRESSE, "run", "--rails", rails, "-n", ranks, &toolchain.build("jobs.c")]);
        passes(isolated(&words).env("TRESSE_NAME_DIR", place.path()));
    }
}

#[test]
fn each_familys_f08_module_works() {
    for toolchain in ONE_OF_EACH_ABI {
        // An executable that is not position-independent has its own address for each function that it imports.
        let flags: &[&str] =
            if toolchain == Toolchain::OpenMpi4 { &["-no-pie", "-fno-pie"] } else { &["-DWITH_LARGE_COUNTS"] };
        passes(&mut job(3, &[&toolchain.build_with("modern.F90", flags)]));
    }
}

#[test]
fn threads_communicate_at_once() {
    passes_in_each_abi("threads.c", &[1, 3]);
}

/// PT-Scotch 7 has such threads under programs that only call `MPI_Init`.
#[test]
fn threads_that_were_never_announced_communicate_at_once_too() {
    let program = Toolchain::OpenMpi4.build("threads.c");
    for (ranks, rails) in [("1", "shm"), ("2", "shm"), ("5", "shm"), ("2", "tcp")] {
        passes(&mut isolated(&[TRESSE, "run", "--rails", rails, "-n", ranks, &program, "unannounced"]));
    }
}

#[test]
fn a_bad_argument_gets_its_class_and_words_that_name_it() {
    passes_in_each_abi("bad_arguments.c", &[2]);
}

#[test]
fn small_messages_need_no_allocation_and_no_system_call() {
    for toolchain in ONE_OF_EACH_ABI {
        let place = directory();
        passes(job(2, &[&toolchain.build("fast_path.c")]).current_dir(&place));
    }
}

/// The count does not depend on the machine's load, as a time would.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_small_message_takes_few_instructions() {
    const MOST: u64 = 550;
    let (place, program) = (directory(), Toolchain::Mpich4.build("to_itself.c"));
    let instructions = |messages: &str| -> u64 {
        let words =
            ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=counts", &program, messages];
        passes(job(1, &words).current_dir(&place));
        let counts = std::fs::read_to_string(place.path().join("counts")).unwrap();
        counts.split_whitespace().last().unwrap().parse().unwrap()
    };
    let each = (instructions("128000") - instructions("64000")) / 64000;
    assert!((30..=MOST).contains(&each), "a send, its receive and their waits take {each} instructions");
}
