//! What MPI means, checked by programs that know the right answers.

use crate::harness::*;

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
fn messages_arrive_from_more_peers_than_a_rank_watches() {
    passes(&mut job(20, &[&Toolchain::Tresse.build("point_to_point.c")]));
}

#[test]
fn collectives_agree_with_a_reference_in_each_abi() {
    passes_in_each_abi("collectives.c", &[2, 3]);
}

#[test]
fn collectives_agree_with_a_reference_for_any_number_of_ranks() {
    for ranks in [1, 4, 7, 9, 17, 37] {
        passes(&mut job(ranks, &[&Toolchain::Tresse.build("collectives.c"), &ranks.to_string()]));
    }
}

#[test]
fn communicators_topologies_attributes_and_datatypes_behave() {
    passes_in_each_abi("objects.c", &[1, 2, 6]);
}

#[test]
fn threads_communicate_at_once() {
    passes_in_each_abi("threads.c", &[1, 3]);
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
