//! Each test starts a job of this very program, whose ranks run that test's body.
//!
//! The launcher is that of `CONVOY_PREFIX`, or else of `make PROFILE=dev`.

use std::process::Command;

use convoy::{Comm, Op};

type Body = fn(&Comm<'_>) -> Result<(), Box<dyn std::error::Error>>;

/// Past the eager limits.
const LONG: usize = 100_000;

/// In a rank it never returns. In the test it returns the job's status and standard error.
fn job(options: &str, body: Body) -> (i32, String) {
    if std::env::var_os("CONVOY_RANK").is_some() {
        convoy::run(body);
        eprintln!("passed");
        std::process::exit(0);
    }
    let built = concat!(env!("CARGO_MANIFEST_DIR"), "/../../build/dev");
    let prefix = std::env::var("CONVOY_PREFIX").unwrap_or(built.into());
    let output = Command::new(format!("{prefix}/bin/convoy"))
        .args("run --timeout 120 --mca btl_tcp_if_include lo".split(' ').chain(options.split(' ')))
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
        .output()
        .expect("the launcher is built");
    (output.status.code().unwrap(), String::from_utf8_lossy(&output.stderr).into())
}

#[track_caller]
fn passes(body: Body) {
    let ways = [
        (2, "--mca btl sm"),
        (5, "--mca btl tcp"),
        (3, "--check"),
        (3, "--mca mpi_async_progress 1"),
    ];
    for (ranks, options) in ways {
        assert_eq!(
            job(&format!("-n {ranks} {options}"), body),
            (0, "passed\n".repeat(ranks)),
            "{options}"
        );
    }
}

#[track_caller]
fn ends(status: i32, complaint: &str, body: Body) {
    let outcome = job("-n 2", body);
    assert!(outcome.0 == status && outcome.1.contains(complaint), "{outcome:?}");
}

fn neighbours(comm: &Comm<'_>) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}

#[test]
fn messages_go_round_a_ring() {
    passes(|world| {
        let (next, previous) = neighbours(world);
        for len in [0, 1, LONG] {
            let (ours, theirs) = (vec![world.rank(); len], vec![previous; len]);
            let mut buffer = vec![9; len + 1];
            let status = world.send_receive(&ours, next, &mut buffer, previous, 1)?;
            assert_eq!(
                (status.source, status.tag, &buffer[..status.len]),
                (previous, 1, &theirs[..])
            );

            let send = world.isend(ours, next, 2)?;
            assert_eq!(world.receive_vec::<usize>(previous, None)?.data, theirs);
            let receive = world.ireceive(buffer, None, 3)?;
            world.send(&send.wait()?, next, 3)?;
            let message = receive.wait()?;
            assert_eq!((message.source, message.tag, message.data), (previous, 3, theirs));
        }
        Ok(())
    });
}

#[test]
fn collectives_move_each_part_to_its_place() {
    passes(|world| {
        let (rank, size, root) = (world.rank(), world.size(), 1);
        let (ranks, mut all, mut part) = (Vec::from_iter(0..size), vec![9; size], [rank]);
        world.broadcast(&mut part, root)?;
        assert_eq!(part, [root]);
        assert_eq!(world.ibroadcast(vec![rank; LONG], root)?.wait()?, [root; LONG]);
        world.gather(&[rank], &mut all, root)?;
        assert_eq!(all == ranks, rank == root);
        world.scatter(&all, &mut part, root)?;
        assert_eq!(part, [rank]);
        world.allgather(&part, &mut all)?;
        assert_eq!(all, ranks);
        world.alltoall(&Vec::from_iter((0..size).map(|to| 10 * rank + to)), &mut all)?;
        assert!(all.into_iter().eq((0..size).map(|from| 10 * from + rank)));

        let stairs = Vec::from_iter((0..size).flat_map(|rank| vec![rank; rank]));
        let mut all = vec![9; stairs.len()];
        world.allgatherv(&vec![rank; rank], &mut all, &ranks)?;
        assert_eq!(all, stairs);
        let mut own = vec![9; rank * size];
        world.alltoallv(&stairs, &ranks, &mut own, &vec![rank; size])?;
        assert_eq!(own, vec![rank; rank * size]);
        world.ibarrier()?.wait()?;
        Ok(world.barrier()?)
    });
}

#[test]
fn reductions_take_predefined_operations_and_closures() {
    passes(|world| {
        let (rank, size) = (world.rank(), world.size());
        let ours = rank as i16 - 1;
        let theirs = || -1..size as i16 - 1;
        for (op, expected) in [
            (Op::SUM, theirs().sum()),
            (Op::PRODUCT, 0),
            (Op::MIN, -1),
            (Op::MAX, size as i16 - 2),
            (Op::AND, 0),
            (Op::OR, -1),
            (Op::XOR, theirs().fold(0, |all, one| all ^ one)),
        ] {
            assert_eq!(world.iallreduce(vec![ours; 3], op)?.wait()?, [expected; 3]);
        }
        let mut data = vec![0.5; LONG];
        world.reduce(&mut data, Op::SUM, 1)?;
        assert_eq!(data, vec![if rank == 1 { size as f32 / 2.0 } else { 0.5 }; LONG]);

        // A number and its power of ten, joined digit to digit, which does not commute.
        let join = Op::new(|[left, scale]: [u128; 2], [right, by]| [left * by + right, scale * by]);
        let digits = |last: usize| (1..=last as u128).fold(0, |all, digit| 10 * all + digit);
        let (mut all, mut below) = (vec![[rank as u128 + 1, 10]; 10_000], [[rank as u128 + 1, 10]]);
        world.allreduce(&mut all, join.clone())?;
        world.scan(&mut below, join)?;
        assert!(all.iter().all(|it| it[0] == digits(size)) && below[0][0] == digits(rank + 1));
        Ok(())
    });
}

#[test]
fn communicators_keep_their_messages_apart() {
    passes(|world| {
        let (rank, size) = (world.rank(), world.size());
        let half = world.split(rank % 2, size - rank)?;
        assert_eq!((half.rank(), world.split_by_host()?.size()), ((size - 1 - rank) / 2, size));

        let ((next, previous), copy) = (neighbours(world), world.duplicate()?);
        let (receive, send) = (copy.ireceive(vec![0], None, None)?, world.isend(vec![1], next, 0)?);
        copy.send(&[2], next, 0)?;
        drop(copy);
        assert_eq!(receive.wait()?.data, [2]);
        assert_eq!(world.receive_vec::<i32>(previous, 0)?.data, send.wait()?);
        Ok(())
    });
}

#[test]
fn a_request_that_is_forgotten_or_dropped_harms_no_memory() {
    passes(|world| {
        let (next, previous) = neighbours(world);
        std::mem::forget(world.ireceive(vec![0u64; LONG], previous, 0)?);
        std::mem::forget(world.isend(vec![1u64; LONG], next, 1)?);
        drop(world.ireceive(vec![0u64; LONG], previous, 2)?);
        // These would take the place of any of those buffers that had been freed.
        let canaries = vec![vec![7u64; LONG]; 3];
        world.barrier()?;

        world.send(&vec![0u64; LONG], next, 0)?;
        assert_eq!(world.receive_vec::<u64>(previous, 1)?.data, [1; LONG]);
        let send = world.isend(vec![2u64; LONG], next, 2)?;
        assert_eq!(world.receive_vec::<u64>(previous, 2)?.data, [2; LONG]);
        drop(send);
        assert!(canaries.iter().flatten().all(|&word| word == 7));
        Ok(())
    });
}

#[test]
fn mistakes_are_errors() {
    passes(|world| {
        let (rank, size) = (world.rank(), world.size());
        let class = |result: convoy::Result<()>| result.unwrap_err().class();
        assert_eq!(class(world.send(&[0], size, 0)), "MPI_ERR_RANK");
        assert_eq!(class(world.send(&[0], 0, u32::MAX)), "MPI_ERR_TAG");
        assert_eq!(class(world.broadcast(&mut [0], size)), "MPI_ERR_ROOT");
        assert_eq!(class(world.allgather(&[0], &mut [0])), "MPI_ERR_COUNT");
        assert_eq!(class(world.alltoall(&[0; 7], &mut [0; 7])), "MPI_ERR_COUNT");
        assert_eq!(
            class(world.allgatherv(&[0], &mut [0], &vec![usize::MAX; size])),
            "MPI_ERR_COUNT"
        );
        assert_eq!(class(world.split(usize::MAX, 0).map(drop)), "MPI_ERR_ARG");
        assert_eq!(class(convoy::set_parameter("btl", "tcp")), "MPI_ERR_ARG");
        assert_eq!(class(convoy::Counter::new("absent").map(drop)), "MPI_ERR_ARG");
        world.send(&[0u8; 3], rank, 0)?;
        assert_eq!(class(world.receive_vec::<u16>(rank, 0).map(drop)), "MPI_ERR_TYPE");
        assert_eq!(class(world.receive(&mut [0u8; 2], rank, 0).map(drop)), "MPI_ERR_TRUNCATE");
        Ok(())
    });
}

#[test]
fn an_error_ends_the_job() {
    ends(1, "MPI_Send: there is no rank 9", |world| {
        Ok(if world.rank() == 1 { world.send(&[0], 9, 0) } else { world.barrier() }?)
    });
}

#[test]
fn a_panic_ends_the_job_though_a_request_is_pending() {
    ends(101, "rank 1 on", |world| {
        let _never_received = world.isend(vec![0u64; LONG], 0, 0)?;
        assert_eq!(world.rank(), 0);
        Ok(world.barrier()?)
    });
}

#[test]
fn a_panic_in_a_reduction_ends_the_job() {
    ends(101, "closure panicked", |world| Ok(world.allreduce(&mut [0], Op::new(|_, _| panic!()))?));
}

#[test]
fn ranks_that_disagree_on_a_length_are_told() {
    ends(1, "MPI_Bcast: ", |world| Ok(world.broadcast(&mut vec![0; 1 + world.rank()], 0)?));
}

#[test]
fn a_deadlock_is_reported() {
    ends(35, "in MPI_Recv\n      receiving from rank 0 with tag 4 on MPI_COMM_WORLD", |world| {
        world.receive(&mut [0], 0, 4)?;
        Ok(())
    });
}

#[test]
fn survivors_recover() {
    let (status, errors) = job("-n 4 --with-ft ulfm", |world| {
        if world.rank() == 1 {
            std::process::abort();
        }
        assert!(
            ["MPIX_ERR_PROC_FAILED", "MPIX_ERR_REVOKED"]
                .contains(&world.barrier().unwrap_err().class())
        );
        world.revoke();
        let mut flag = !(1 << world.rank());
        assert_eq!(world.agree(&mut flag).unwrap_err().class(), "MPIX_ERR_PROC_FAILED");
        assert!(flag == !0b1101 && world.is_revoked());
        assert_eq!((world.failed(), world.acknowledge(4)), (vec![1], vec![1]));
        world.agree(&mut flag)?;
        let mut sum = [1];
        world.shrink()?.allreduce(&mut sum, Op::SUM)?;
        assert_eq!(sum, [3]);
        Ok(())
    });
    assert_eq!((status, errors.matches("passed").count()), (0, 3), "{errors}");
}
