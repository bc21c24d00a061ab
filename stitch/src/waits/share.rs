//! Divides a task's waits among the tasks that it waited for.

use std::ops::Range;

/// The part of each life that counts: all that lies outside `waits`, and inside them an equal share
/// with the others that lived at that moment.
pub fn of_branches(waits: &[Range<u64>], lives: &[Range<u64>]) -> Vec<f64> {
    if lives.len() < 2 {
        return vec![1.0; lives.len()];
    }
    let edges = |spans: &[Range<u64>], step: [i64; 2]| {
        let spans = spans.iter().filter(|span| !span.is_empty());
        Vec::from_iter(spans.flat_map(|span| [(span.start, step), (span.end, step.map(|it| -it))]))
    };
    let mut edges = [edges(waits, [1, 0]), edges(lives, [0, 1])].concat();
    edges.sort_unstable();

    // What a task that had lived all along would have lost to the others by each edge.
    let (mut lost, mut waiting, mut living) = (Vec::<(u64, f64)>::new(), 0, 0);
    for (time, [wait, life]) in edges {
        let (before, sum) = lost.last().copied().unwrap_or((time, 0.0));
        let rate = if waiting > 0 && living > 1 {
            1.0 - 1.0 / living as f64
        } else {
            0.0
        };
        lost.push((time, sum + rate * (time - before) as f64));
        (waiting, living) = (waiting + wait, living + life);
    }
    let lost_by = |time| lost[lost.partition_point(|edge| edge.0 < time)].1;
    let share = |life: &Range<u64>| match life.is_empty() {
        true => 1.0,
        false => 1.0 - (lost_by(life.end) - lost_by(life.start)) / (life.end - life.start) as f64,
    };
    lives.iter().map(share).collect()
}
