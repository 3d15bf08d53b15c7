//! Estimates π by the midpoint rule, each rank taking a share of the strips.

use convoy::Op;

const STRIPS: usize = 10_000_000;

fn main() {
    convoy::run(|world| {
        let height = |strip| 4.0 / (1.0 + ((strip as f64 + 0.5) / STRIPS as f64).powi(2));
        let mut sum = [(world.rank()..STRIPS).step_by(world.size()).map(height).sum::<f64>()];
        world.reduce(&mut sum, Op::SUM, 0)?;
        if world.rank() == 0 {
            println!("{} ranks find that pi is {:.10}", world.size(), sum[0] / STRIPS as f64);
        }
        Ok(())
    });
}
