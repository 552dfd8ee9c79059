//! The results, as Markdown on standard output, in the form that docs/performance.md has them.

pub fn header(title: &str) {
    println!("\n### {title}\n\n| Measure | Result | Target | Met |\n|---|---|---|---|");
}

pub fn row(measure: &str, result: &str, target: &str, met: bool) {
    println!("| {measure} | {result} | {target} | {} |", if met { "yes" } else { "**no**" });
}

/// A figure that has no target.
pub fn note(measure: &str, result: &str) {
    println!("| {measure} | {result} | | |");
}

pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}
