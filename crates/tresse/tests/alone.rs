//! Checks that hold at any number of ranks. Cargo runs them as a job of one; the command's tests run this same program as
//! larger jobs, one check at a time.

use std::sync::Mutex;
use tresse::{Channel, Communicator, ErrorKind::*, Handlers, Operator, Procedure, Remote, Service};

/// A communicator of the check's own, and the ranks before and after this one.
fn ring() -> (Communicator, usize, usize) {
    static SESSION: Mutex<()> = Mutex::new(());

    let _alone = SESSION.lock();
    let world = tresse::init().unwrap();
    let (rank, size) = (world.rank(), world.size());
    (world, (rank + size - 1) % size, (rank + 1) % size)
}

#[test]
fn collectives_give_what_a_loop_gives() {
    let (world, ..) = ring();
    let (rank, size) = (world.rank(), world.size());
    let of = |rank: usize| (0..5000).map(move |index| (rank * 7 + index) as i64);
    let mine: Vec<i64> = of(rank).collect();
    let sum = |ranks: usize| {
        (0..5000).map(|index| (0..ranks).map(|rank| (rank * 7 + index) as i64).sum()).collect::<Vec<i64>>()
    };
    assert_eq!(world.start_all_reduce(mine.clone(), Operator::Sum).unwrap().wait().unwrap(), sum(size));
    assert_eq!(world.reduce(&mine, Operator::Maximum, 0).unwrap(), (rank == 0).then(|| of(size - 1).collect()));
    let mut running = mine.clone();
    world.scan(&mut running, Operator::Sum).unwrap();
    assert_eq!(running, sum(rank + 1));
    let (all, mut piece) = (world.all_gather(&mine).unwrap(), vec![0; 5000]);
    assert!(all.iter().copied().eq((0..size).flat_map(of)));
    world.scatter(&all, &mut piece, size - 1).unwrap();
    assert_eq!((piece, world.all_to_all(&all).unwrap()), (mine.clone(), mine.repeat(size)));
    assert!(world.start_broadcast(mine, 0).unwrap().wait().unwrap().into_iter().eq(of(0)));
    let half = world.split(rank as u16 % 2, -(rank as i32)).unwrap();
    assert_eq!(half.rank(), (size - 1 - rank) / 2);
}

#[test]
fn mistakes_are_values() {
    let (world, before, after) = ring();
    assert_eq!(world.send(&[0_u8], world.size(), 0).unwrap_err().kind(), Argument);
    assert_eq!(world.send(&[0_u8], 0, 1 << 31).unwrap_err().kind(), Argument);
    assert_eq!(world.all_reduce(&mut [1.0], Operator::BitOr).unwrap_err().kind(), Argument);
    let unknown = Service { strategy: Some("quickest".into()), ..Service::default() };
    assert!(world.set_service(&unknown).unwrap_err().to_string().contains("choose one of default"));
    (0..2).for_each(|_| world.send(&[1_u8; 6], after, 0).unwrap());
    assert_eq!(world.receive(&mut [0_u8; 5], before, 0).unwrap_err().kind(), Truncated);
    assert_eq!(world.receive(&mut [0_u32; 2], before, 0).unwrap_err().kind(), Mismatch);
}

#[test]
fn a_dropped_receive_takes_nothing_and_a_dropped_send_still_arrives() {
    let (world, before, after) = ring();
    drop(world.start_receive(vec![0_u64; 1 << 17], None, None).unwrap());
    world.barrier().unwrap();
    drop(world.start_send(vec![7_u64; 1 << 17], after, 3).unwrap());
    let (data, envelope) = world.receive_vec::<u64>(None, None).unwrap();
    assert_eq!((data, envelope.source, envelope.tag), (vec![7; 1 << 17], before, 3));
    world.barrier().unwrap();
}

#[test]
fn a_future_that_sleeps_on_one_thread_is_woken_by_a_send_from_another() {
    let (world, before, after) = ring();
    let receive = world.start_receive(vec![0_u16; 9], before, 0).unwrap();
    let sleeper = std::thread::spawn(|| futures_executor::block_on(receive));
    std::thread::sleep(std::time::Duration::from_millis(50));
    world.send(&[1_u16, 2], after, 0).unwrap();
    assert_eq!(sleeper.join().unwrap().unwrap().0, [1, 2]);
}

#[test]
fn unpacking_that_does_not_match_is_an_error_and_frees_the_sender() {
    let (world, before, after) = ring();
    let (channel, body) = (Channel::open(&world, &Service::default()).unwrap(), vec![5_u32; 1 << 18]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..3).for_each(|_| channel.begin_packing(after).unwrap().safer(&[1_u64]).cheaper(&body).end().unwrap())
        });
        let mut wrong = channel.begin_unpacking(before).unwrap();
        assert_eq!(wrong.express(&mut [0_u32]).unwrap_err().kind(), Mismatch);
        assert_eq!(wrong.express(&mut [0_u32; 2]).unwrap_err().kind(), Mismatch);
        drop(wrong);
        assert_eq!(channel.begin_unpacking(before).unwrap().end().unwrap_err().kind(), Mismatch);
        let (mut right, mut copy) = (channel.begin_unpacking(before).unwrap(), vec![0_u32; 1 << 18]);
        right.express(&mut [0_u64]).and_then(|()| right.express(&mut copy)).unwrap();
        assert_eq!(right.express(&mut [0_u8]).unwrap_err().kind(), Mismatch);
        assert!(right.end().is_ok() && copy == body);
    });
}

#[test]
fn a_handlers_panic_is_its_callers_error_and_finish_waits_for_chains_of_calls() {
    const DIVIDE: Procedure<u32, u32> = Procedure::new("divide");
    const PASS: Procedure<u32, ()> = Procedure::new("pass");
    static PASSED: Mutex<u32> = Mutex::new(0);
    let (world, _, after) = ring();
    let handlers = Handlers::new().with(DIVIDE, |_, by| 12 / by).with(PASS, move |context, left| {
        *PASSED.lock().unwrap() += 1;
        left.checked_sub(1).into_iter().for_each(|left| context.remote.notify(after, PASS, &left).unwrap());
    });
    let remote = Remote::start(&world, handlers).unwrap();
    let error = remote.call(after, DIVIDE, &0).unwrap_err();
    assert!(error.kind() == Remote && error.to_string().contains("panicked: attempt to divide by zero"), "{error}");
    assert_eq!(remote.call(after, DIVIDE, &4), Ok(3));
    assert!(
        remote
            .call(after, Procedure::<(), ()>::new("absent"), &())
            .unwrap_err()
            .to_string()
            .contains("no handler named")
    );
    let object = remote.export(5);
    assert_eq!((*remote.release(object).unwrap(), remote.resolve(object).is_err()), (5, true));
    remote.notify(after, PASS, &19).and_then(|()| remote.finish()).unwrap();
    assert_eq!(*PASSED.lock().unwrap(), 20);
}

#[test]
#[ignore = "it needs two hosts, and does nothing on one"]
fn a_channel_tied_to_eth1() {
    let (world, _, after) = ring();
    let tied = |rail: &str| Channel::open(&world, &Service { rails: vec![rail.into()], ..Service::default() });
    assert_eq!(tied("eth7").is_err(), world.size() > 1);
    let (channel, mut body) = (tied("eth1").unwrap(), vec![3_u8; 1 << 15]);
    for _ in 0..200 {
        channel.begin_packing(after).unwrap().cheaper(&body).end().unwrap();
        channel.begin_unpacking(None).unwrap().express(&mut body).unwrap();
    }
}
