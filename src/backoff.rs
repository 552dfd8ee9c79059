//! Retry delays.

use std::time::Duration;

/// The wait after `failures` in a row: it doubles from 100 ms up to `longest`, less up to a quarter
/// at random, so that what failed together does not come back together.
pub fn delay(failures: u32, longest: Duration) -> Duration {
    let doubled = Duration::from_millis(100) * (1 << failures.saturating_sub(1).min(20));
    doubled.min(longest).mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// The longest wait before a cluster, a kind or a watch is tried again.
pub const RECONNECT: Duration = Duration::from_secs(5);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_limit_with_jitter() {
        fastrand::seed(1);
        for (failures, most) in [(1, 100), (2, 200), (5, 1600), (9, 5000), (u32::MAX, 5000)] {
            let [a, b] = [(); 2].map(|()| delay(failures, RECONNECT));
            assert!((most * 3 / 4..=most).contains(&a.as_millis()) && a != b, "{failures}: {a:?} {b:?}");
        }
    }
}
