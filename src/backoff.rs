//! Retry delays.

use std::time::Duration;

/// The wait after `failures` in a row: it doubles from 100 ms up to `longest`, less up to a quarter
/// at random, so that what failed together does not come back together.
pub fn delay(failures: u32, longest: Duration) -> Duration {
    let doubled = Duration::from_millis(100) * (1 << failures.saturating_sub(1).min(20));
    with_jitter(doubled.min(longest))
}

/// The longest wait between retries of a request to a cluster that answers.
pub const RECONNECT: Duration = Duration::from_secs(5);

/// The wait before a cluster that has been failing for `outage` is tried again. It is a fifth of that,
/// from 100 ms up to 30 s, so a short outage ends soon after its cause and a long one costs little.
pub fn reconnect_delay(outage: Duration) -> Duration {
    with_jitter((outage / 5).clamp(Duration::from_millis(100), Duration::from_secs(30)))
}

/// `wait`, less up to a quarter at random.
pub fn with_jitter(wait: Duration) -> Duration {
    wait.mul_f64(1.0 - fastrand::f64() / 4.0)
}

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
