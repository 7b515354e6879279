//! Which row goes where: at random, by class, by group or by time.

use engine_random::Key;
use std::collections::BTreeSet;

/// What a division respects. Each slice has an entry for each row of the dataset.
#[derive(Clone, Copy)]
pub(crate) enum Keep<'a> {
    Nothing,
    /// Each class has the same share in each split.
    Classes(&'a [u32]),
    /// Rows with the same value stay together. The first split gets each of the classes, if it has room.
    Groups(&'a [f64], Option<&'a [u32]>),
    /// Earlier rows are for training, and rows of the same moment stay together.
    Times(&'a [f64]),
}

pub(crate) fn select(rows: &[u32], places: &[usize], wanted: impl Fn(usize) -> bool) -> Vec<u32> {
    rows.iter().zip(places).filter(|&(_, &place)| wanted(place)).map(|(&row, _)| row).collect()
}

/// The rows to train on and those to hold out.
pub(super) fn cut_fold(rows: &[u32], (fold, folds): (usize, usize), keep: Keep, key: Key) -> [Vec<u32>; 2] {
    if let Keep::Times(_) = keep {
        // The future must not predict the past, so each fold trains on all that comes before it.
        let places = place(rows, &vec![1.0; folds + 1], keep, key);
        return [
            select(rows, &places, |place| place <= fold),
            select(rows, &places, |place| place == fold + 1),
        ];
    }
    let mut places = place(rows, &vec![1.0; folds], keep, key);
    if let Keep::Classes(classes) = keep {
        // Dealing in turn spreads even the rarest class over the folds. A class of one is never held out.
        let mut order: Vec<usize> = (0..rows.len()).collect();
        key.shuffle(&mut order);
        order.sort_by_key(|&index| classes[rows[index] as usize]);
        let mut turn = (0..folds).cycle();
        for class in order.chunk_by(|&a, &b| classes[rows[a] as usize] == classes[rows[b] as usize]) {
            class.iter().for_each(|&index| {
                places[index] = if class.len() > 1 { turn.next().unwrap_or(0) } else { folds }
            });
        }
    }
    [select(rows, &places, |place| place != fold), select(rows, &places, |place| place == fold)]
}

/// Where each of `shares` ends among `total` items.
pub(crate) fn boundaries(shares: &[f64], total: usize) -> Vec<usize> {
    let (whole, mut so_far) = (shares.iter().sum::<f64>(), 0.0);
    let end = |share: &f64| {
        so_far += share;
        (so_far / whole * total as f64).round() as usize
    };
    shares.iter().map(end).collect()
}

/// For each row, the index of its share.
pub(crate) fn place(rows: &[u32], shares: &[f64], keep: Keep, key: Key) -> Vec<usize> {
    match keep {
        Keep::Nothing => place_by_class(rows, shares, |_| 0, key),
        Keep::Classes(classes) => place_by_class(rows, shares, |row| classes[row as usize] as usize, key),
        Keep::Groups(values, classes) => place_runs(rows, shares, values, |runs| {
            key.shuffle(runs);
            // Of folds, none is the one to train on.
            if let Some(classes) = classes.filter(|_| shares.iter().any(|&share| share < shares[0])) {
                bring_classes_first(
                    runs,
                    |index| classes[rows[index] as usize],
                    boundaries(shares, rows.len())[0],
                );
            }
        }),
        Keep::Times(values) => place_runs(rows, shares, values, |_| {}),
    }
}

fn place_by_class(rows: &[u32], shares: &[f64], class: impl Fn(u32) -> usize, key: Key) -> Vec<usize> {
    let mut left = vec![0; rows.iter().map(|&row| class(row) + 1).max().unwrap_or(0)];
    rows.iter().for_each(|&row| left[class(row)] += 1);

    // Rounding is carried from class to class, so that the totals are right too. Small classes go
    // first, because each gives a row to the first split whatever its share.
    let mut by_size: Vec<usize> = (0..left.len()).filter(|&class| left[class] > 0).collect();
    by_size.sort_by_key(|&class| left[class]);
    let mut quotas = vec![Vec::new(); left.len()];
    let (mut seen, mut given) = (0, vec![0; shares.len()]);
    for class in by_size {
        seen += left[class];
        let mut start = 0;
        for (due, given) in boundaries(shares, seen).into_iter().zip(&mut given) {
            let end = due.saturating_sub(*given).clamp(start.max(1), left[class]);
            quotas[class].push(end - start);
            (*given, start) = (*given + end, end);
        }
    }

    // Each row draws one of its class's remaining places.
    let draw = |(index, &row): (usize, &u32)| {
        let (quotas, left) = (&mut quotas[class(row)], &mut left[class(row)]);
        let (mut ticket, mut place) = (key.below(index as u64, *left as u64) as usize, 0);
        while ticket >= quotas[place] {
            ticket -= quotas[place];
            place += 1;
        }
        quotas[place] -= 1;
        *left -= 1;
        place
    };
    rows.iter().enumerate().map(draw).collect()
}

/// Moves to the front each run that brings a new class, unless all of those lie within the first `room` rows.
fn bring_classes_first<'a>(runs: &mut [&'a [usize]], class: impl Fn(usize) -> u32, room: usize) {
    let (mut met, mut placed, mut is_needed) = (BTreeSet::new(), 0, false);
    let mark = |&run: &&'a [usize]| {
        let is_new = run.iter().filter(|&&index| met.insert(class(index))).count() > 0;
        is_needed |= is_new && placed + run.len() / 2 >= room;
        placed += run.len();
        (!is_new, run)
    };
    let mut marked: Vec<_> = runs.iter().map(mark).collect();
    if is_needed {
        marked.sort_by_key(|&(is_known, _)| is_known);
        runs.iter_mut().zip(marked).for_each(|(place, (_, run))| *place = run);
    }
}

/// Places whole runs of equal values, in rising order or as `arrange` leaves them.
fn place_runs(rows: &[u32], shares: &[f64], values: &[f64], arrange: impl Fn(&mut [&[usize]])) -> Vec<usize> {
    let value = |index: &usize| values[rows[*index] as usize];
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by(|a, b| value(a).total_cmp(&value(b)));
    let mut runs: Vec<&[usize]> = order.chunk_by(|a, b| value(a) == value(b)).collect();
    arrange(&mut runs);
    let ends = boundaries(shares, rows.len());
    let (mut places, mut place, mut placed) = (vec![0; rows.len()], 0, 0);
    for (index, run) in runs.iter().enumerate() {
        // One step at a time, and early if runs are scarce, so that no share is passed over.
        let shares_after = shares.len() - 1 - place;
        if index > 0
            && shares_after > 0
            && (placed + run.len() / 2 >= ends[place] || runs.len() - index <= shares_after)
        {
            place += 1;
        }
        run.iter().for_each(|&index| places[index] = place);
        placed += run.len();
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows with values of very different frequencies.
    fn skewed(key: Key) -> (Vec<u32>, Vec<u32>) {
        let rows: Vec<u32> = (0..200 + key.below(0, 300) as u32).collect();
        let values = rows
            .iter()
            .map(|&row| key.at(1).below(row.into(), 1 + key.at(2).below(row.into(), 30)) as u32)
            .collect();
        (rows, values)
    }

    #[test]
    fn stratified_splits_have_exact_totals_fair_classes_and_every_class_in_train() {
        for key in (0..100).map(Key::new) {
            let (rows, classes) = skewed(key);
            let places = place(&rows, &[0.6, 0.15, 0.25], Keep::Classes(&classes), key);
            let train = select(&rows, &places, |place| place == 0);
            assert_eq!(train.len(), (rows.len() as f64 * 0.6).round() as usize);
            for class in &classes {
                let count =
                    |rows: &[u32]| rows.iter().filter(|&&row| classes[row as usize] == *class).count() as f64;
                assert!(count(&train) >= 1.0 && (count(&train) - 0.6 * count(&rows)).abs() < 3.0);
            }
        }
    }

    #[test]
    fn groups_stay_whole_and_times_stay_in_order() {
        for key in (0..100).map(Key::new) {
            let (rows, values) = skewed(key);
            let values: Vec<f64> = values.into_iter().map(f64::from).collect();
            let by_group = place(&rows, &[0.8, 0.1, 0.1], Keep::Groups(&values, None), key);
            let by_time = place(&rows, &[0.8, 0.1, 0.1], Keep::Times(&values), key);
            assert!((0..3).all(|place| by_group.contains(&place) && by_time.contains(&place)));
            for (a, b) in (0..rows.len()).zip((0..rows.len()).rev()) {
                assert!(values[a] != values[b] || by_group[a] == by_group[b]);
                assert!(values[a] > values[b] || by_time[a] <= by_time[b]);
            }
        }
    }

    #[test]
    fn groups_give_train_every_class() {
        let rows: Vec<u32> = (0..600).collect();
        let groups = Vec::from_iter(rows.iter().map(|row| f64::from(row / 10)));
        let classes = Vec::from_iter(rows.iter().map(|row| if row % 60 == 0 { 2 + row } else { row % 2 }));
        for key in (0..100).map(Key::new) {
            let places = place(&rows, &[0.7, 0.15, 0.15], Keep::Groups(&groups, Some(&classes)), key);
            assert!(places.iter().step_by(60).all(|&place| place == 0));
            assert_eq!(
                [0, 1, 2].map(|split| select(&rows, &places, |place| place == split).len()),
                [420, 90, 90]
            );
        }
    }

    #[test]
    fn folds_hold_each_row_out_once_and_train_on_every_class() {
        for key in (0..30).map(Key::new) {
            let (rows, classes) = skewed(key);
            let mut held_out = vec![0; rows.len()];
            for fold in 0..5 {
                let [train, validation] = cut_fold(&rows, (fold, 5), Keep::Classes(&classes), key);
                assert_eq!(train.len() + validation.len(), rows.len());
                assert!(classes.iter().all(|class| train.iter().any(|&row| classes[row as usize] == *class)));
                validation.iter().for_each(|&row| held_out[row as usize] += 1);
            }
            let alone = |row: usize| classes.iter().filter(|&&class| class == classes[row]).count() == 1;
            assert!((0..rows.len()).all(|row| held_out[row] == usize::from(!alone(row))));
        }
    }
}
