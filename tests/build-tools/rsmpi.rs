//! A program on rsmpi, the `mpi` crate, for `ci/test-packages`.

use mpi::collective::{SystemOperation, UserOperation};
use mpi::traits::*;

fn main() {
    let universe = mpi::initialize().unwrap();
    let world = universe.world();
    let (rank, size) = (world.rank(), world.size());

    let previous = (rank + size - 1) % size;
    mpi::request::scope(|scope| {
        let send = world.process_at_rank((rank + 1) % size).immediate_send(scope, &rank);
        let (heard, status) = world.any_process().receive_vec::<i32>();
        assert_eq!((heard, status.source_rank()), (vec![previous], previous));
        send.wait();
    });

    let greatest = UserOperation::commutative(|left, right| {
        let (left, right) = (left.downcast::<i32>().unwrap(), right.downcast::<i32>().unwrap());
        left.iter().zip(right).for_each(|(left, right)| *right = *left.max(right));
    });
    let (mut ranks, mut last) = (0, 0);
    world.duplicate().all_reduce_into(&1, &mut ranks, SystemOperation::sum());
    world.all_reduce_into(&rank, &mut last, &greatest);
    if rank == last {
        let version = mpi::environment::library_version().unwrap();
        println!("{}: {ranks} ranks", version.split(' ').next().unwrap());
    }
}
