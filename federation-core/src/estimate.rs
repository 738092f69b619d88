//! Estimates a total from a random sample of its parts.

/// With fewer records, or fewer that cost anything, an interval would mislead.
const FEWEST_RECORDS: usize = 10;
const FEWEST_PAYING: usize = 5;
/// The standard normal's 95th percentile.
const Z: f64 = 1.6449;

/// What the records outside a sample add up to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    /// The sample's mean, for each of them.
    pub expected: f64,
    /// A 90% interval, unless the sample is too small to give one.
    pub interval: Option<(f64, f64)>,
}

/// Estimates the sum of `rest` more records, from a `sample` of amounts that are 0 or more.
///
/// The interval is Student's, bent for the sample's skewness by Hall's transformation.
pub fn estimate(sample: &[f64], rest: u64) -> Estimate {
    let (n, rest) = (sample.len() as f64, rest as f64);
    let mean = sample.iter().sum::<f64>() / n.max(1.0);
    let paying = sample.iter().filter(|amount| **amount > 0.0).count();
    let expected = mean * rest;
    if sample.len() < FEWEST_RECORDS || (1..FEWEST_PAYING).contains(&paying) {
        return Estimate { expected, interval: None };
    }
    let moment = |power| sample.iter().map(|amount| (amount - mean).powi(power)).sum::<f64>();
    let deviation = (moment(2) / (n - 1.0)).sqrt();
    if deviation <= mean * 1e-9 {
        return Estimate { expected, interval: Some((expected, expected)) };
    }
    let skewness = n * moment(3) / ((n - 1.0) * (n - 2.0)) / deviation.powi(3);
    // Both the mean and the rest's own luck are unknown.
    let error = deviation * (rest * (rest + n) / n).sqrt();
    let t = Z + (Z.powi(3) + Z) / (4.0 * (n - 1.0));
    let bend = skewness / (6.0 * n.sqrt());
    let bent = |t: f64| match bend.abs() < 1e-9 {
        true => t,
        false => ((1.0 + 6.0 * bend * (t - bend)).cbrt() - 1.0) / (2.0 * bend),
    };
    // The bend only widens it, since a sample may be skewed the other way by chance.
    let (below, above) = (bent(t).max(t), (-bent(-t)).max(t));
    Estimate {
        expected,
        interval: Some(((expected - below * error).max(0.0), expected + above * error)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{RngAlgorithm, TestRng},
    };

    use super::*;

    fn log_normal(random: &mut TestRng, spread: f64) -> f64 {
        let [a, b] = [(); 2].map(|()| 1.0 - f64::from(random.next_u32()) / 2f64.powi(32));
        (spread * (-2.0 * a.ln()).sqrt() * (std::f64::consts::TAU * b).cos()).exp()
    }

    /// A record has a skewed number of pages, whose costs are skewed and share the record's own factor.
    #[test]
    fn the_interval_holds_the_true_cost_of_skewed_batches() {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
        let (mut held, mut widths) = (0, Vec::new());
        for trial in 0..500 {
            let (drawn, spread) =
                ([20, 30, 50, 100, 200][trial % 5], [0.5, 0.75, 1.0, 1.25][trial % 4]);
            let mut record = || {
                let pages = (3.0 * log_normal(&mut random, spread)).ceil() as usize;
                log_normal(&mut random, 0.5)
                    * (0..pages).map(|_| log_normal(&mut random, 1.0)).sum::<f64>()
            };
            let costs: Vec<f64> = (0..1000).map(|_| record()).collect();
            let (sample, rest) = costs.split_at(drawn);
            let (low, high) = estimate(sample, rest.len() as u64).interval.unwrap();
            held += u32::from((low..=high).contains(&rest.iter().sum()));
            widths.push((high - low) / costs.iter().sum::<f64>());
        }
        widths.sort_by(f64::total_cmp);
        println!(
            "it held {held} of 500, with a median width of {:.2} of the true cost",
            widths[250]
        );
        assert!(held >= 425 && widths[250] < 1.0);
    }

    #[test]
    fn a_sample_that_is_small_or_mostly_free_gives_no_interval() {
        assert_eq!(estimate(&[2.0; 9], 10), Estimate { expected: 20.0, interval: None });
        assert_eq!(estimate(&[[0.0; 50].as_slice(), &[1.0]].concat(), 10).interval, None);
        assert_eq!(estimate(&[2.0; 10], 10).interval, Some((20.0, 20.0)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_interval_has_the_estimate_inside_it(sample in proptest::collection::vec(0.0..1e18, 0..40), rest in 0..1u64 << 40) {
            let Estimate { expected, interval } = estimate(&sample, rest);
            let (low, high) = interval.unwrap_or((0.0, expected));
            prop_assert!(0.0 <= low && low <= expected && expected <= high && high.is_finite());
        }
    }
}
