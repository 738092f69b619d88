//! Lays out a chart of counts over time, which a template draws as SVG.

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use super::filters::number;

/// The side of the square in which the paths are drawn. The page stretches it.
const SIDE: f64 = 1000.0;

pub type Point = (DateTime<Utc>, u64);

/// How a line is drawn. Each has dashes of its own, so that colour is not needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stroke {
    Main,
    Second,
    Dead,
    Forecast,
}

pub struct Series {
    pub label: &'static str,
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
    label: &'static str,
    stroke: Stroke,
    path: String,
}

impl Chart {
    /// It reaches at least to the count `least_top`. `None` if the points span no time.
    pub fn new(description: String, least_top: u64, series: &[Series]) -> Option<Self> {
        let points = || series.iter().flat_map(|it| &it.points);
        let (start, end) = (points().map(|it| it.0).min()?, points().map(|it| it.0).max()?);
        let length = Some(end - start).filter(|it| *it > TimeDelta::zero())?;
        let top = round_top(points().map(|it| it.1).max()?.max(least_top));
        let place = |(at, count): &Point| {
            let x = (*at - start).as_seconds_f64() / length.as_seconds_f64();
            format!("{:.0} {:.0}", SIDE * x, SIDE * (1.0 - *count as f64 / top as f64))
        };
        let line = |it: &Series| Line {
            label: it.label,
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
            counts: [top, top / 2, 0].map(number),
            times: [first, middle, last + " UTC"],
            lines: series.iter().filter(|it| !it.points.is_empty()).map(line).collect(),
        })
    }
}

/// The next even count with at most two significant digits, so that its half is round too.
fn round_top(count: u64) -> u64 {
    let step = 2 * 10u64.pow(count.max(1).ilog10().saturating_sub(1));
    count.max(1).div_ceil(step).saturating_mul(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_and_its_half_are_round() {
        assert_eq!([0, 7, 95, 1234, 50_000].map(round_top), [2, 8, 96, 1400, 50_000]);
    }

    #[test]
    fn points_fill_the_square_and_one_instant_makes_no_chart() {
        let at = |seconds| DateTime::from_timestamp(seconds, 0).unwrap();
        let chart = |points| {
            Chart::new(String::new(), 10, &[Series { label: "", stroke: Stroke::Main, points }])
        };
        let drawn = chart(vec![(at(0), 0), (at(15), 5), (at(60), 10)]).unwrap();
        assert_eq!(drawn.lines[0].path, "M0 1000L250 500L1000 0");
        assert!(chart(vec![(at(5), 1)]).is_none() && chart(Vec::new()).is_none());
    }
}
