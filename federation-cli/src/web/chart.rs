//! Lays out a chart of counts or costs over time, which a template draws as SVG.

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use crate::text::{amount, number};

/// The side of the square in which the paths are drawn. The page stretches it.
const SIDE: f64 = 1000.0;

pub type Point = (DateTime<Utc>, f64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Jobs,
    Cost,
}

/// How a line is drawn. Each has dashes of its own, so that colour is not needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stroke {
    Main,
    Second,
    Third,
    Fourth,
    Dead,
    Forecast,
}

pub struct Series {
    pub label: String,
    pub stroke: Stroke,
    pub points: Vec<Point>,
}

#[derive(Debug, Serialize)]
pub struct Chart {
    /// What it shows, for someone who cannot see it.
    description: String,
    /// The labels of the axes, from the top and from the left.
    counts: [String; 3],
    times: [String; 3],
    lines: Vec<Line>,
}

#[derive(Debug, Serialize)]
struct Line {
    label: String,
    stroke: Stroke,
    path: String,
}

impl Chart {
    /// It reaches at least to `least_top`. `None` if the points span no time.
    pub fn new(description: String, unit: Unit, least_top: f64, series: &[Series]) -> Option<Self> {
        let points = || series.iter().flat_map(|it| &it.points);
        let (start, end) = (points().map(|it| it.0).min()?, points().map(|it| it.0).max()?);
        let length = Some(end - start).filter(|it| *it > TimeDelta::zero())?;
        let top = round_top(points().map(|it| it.1).fold(least_top, f64::max), unit);
        let place = |(at, count): &Point| {
            let x = (*at - start).as_seconds_f64() / length.as_seconds_f64();
            format!("{:.0} {:.0}", SIDE * x, SIDE * (1.0 - count / top))
        };
        let line = |it: &Series| Line {
            label: it.label.clone(),
            stroke: it.stroke,
            path: format!("M{}", it.points.iter().map(place).collect::<Vec<_>>().join("L")),
        };
        let format = match length.num_minutes() {
            _ if Utc::now() - start > TimeDelta::hours(20) => "%b %-d %H:%M",
            ..5 => "%H:%M:%S",
            5..1200 => "%H:%M",
            _ => "%b %-d %H:%M",
        };
        let [first, middle, last] =
            [start, start + length / 2, end].map(|at| at.format(format).to_string());
        Some(Self {
            description,
            counts: [top, top / 2.0, 0.0]
                .map(|it| if unit == Unit::Jobs { number(it as u64) } else { amount(it) }),
            times: [first, middle, last + " UTC"],
            lines: series.iter().filter(|it| !it.points.is_empty()).map(line).collect(),
        })
    }
}

/// The next even figure with at most two significant digits, so that its half is round too.
fn round_top(most: f64, unit: Unit) -> f64 {
    let most = most.max(if unit == Unit::Jobs { 1.0 } else { 1e-9 });
    let step = 2.0 * 10f64.powf(most.log10().floor() - 1.0);
    let step = if unit == Unit::Jobs { step.max(2.0) } else { step };
    (most / step).ceil() * step
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_and_its_half_are_round() {
        assert_eq!(
            [0, 7, 95, 1234, 50_000].map(|it| round_top(it.into(), Unit::Jobs) as u64),
            [2, 8, 96, 1400, 50_000]
        );
        assert_eq!(amount(round_top(0.0123, Unit::Cost)), "0.014");
    }

    #[test]
    fn points_fill_the_square_and_one_instant_makes_no_chart() {
        let at = |seconds| DateTime::from_timestamp(seconds, 0).unwrap();
        let chart = |points| {
            Chart::new(
                String::new(),
                Unit::Jobs,
                10.0,
                &[Series { label: String::new(), stroke: Stroke::Main, points }],
            )
        };
        let drawn = chart(vec![(at(0), 0.0), (at(15), 5.0), (at(60), 10.0)]).unwrap();
        assert_eq!(drawn.lines[0].path, "M0 1000L250 500L1000 0");
        assert!(chart(vec![(at(5), 1.0)]).is_none() && chart(Vec::new()).is_none());
    }
}
