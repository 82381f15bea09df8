//! An order that absorbs one tensor after another, from one end of the network to the other.
//!
//! This is nearly the best order for a lattice or a circuit, and one that greedy steps and annealing rarely
//! find.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

use super::{Network, Order, Work, bits, greedy};

pub(super) fn search(network: &Network, rng: &mut Rng, work: &mut Work) -> Order {
    let (n, bits, holders) = (network.tensors.len(), network.bits(), network.holders());
    let passes = 1 << rng.u32(0..9);
    let mut places = places(network, &holders, rng);
    smooth(network, &holders, &bits, &mut places, passes);
    let legs: usize = network.tensors.iter().map(|labels| labels.len() + 1).sum();
    *work += legs as Work * (150 + 3 * passes);
    let mut line: Vec<usize> = (0..n).collect();
    line.sort_by(|a, b| places[*a].total_cmp(&places[*b]));

    // A tensor's score is how much it would grow the front, plus a random weight times its rank in the line.
    let size = |labels: &Vec<usize>| labels.iter().map(|label| bits[*label]).sum();
    let mut scores: Vec<f64> = network.tensors.iter().map(size).collect();
    let slope = scores.iter().sum::<f64>() / (n as f64).powi(2) * (8.0 * rng.f64() - 3.0).exp2();
    line.iter().enumerate().for_each(|(rank, tensor)| scores[*tensor] += slope * rank as f64);
    absorb(network, &holders, &bits, &line, scores)
}

/// Grows each component from its first tensor in `line`, always by the neighbour with the lowest score.
fn absorb(
    network: &Network,
    holders: &[Vec<usize>],
    bits: &[f64],
    line: &[usize],
    mut scores: Vec<f64>,
) -> Order {
    let mut waiting: Vec<usize> = holders.iter().map(Vec::len).collect();
    network.output.iter().for_each(|label| waiting[*label] = usize::MAX);
    let (mut met, mut absorbed) = (vec![false; holders.len()], vec![false; line.len()]);
    let (mut order, mut components) = (Order::new(), Vec::new());
    for &start in line {
        let (mut front, mut product, mut size) = (BinaryHeap::from([Reverse((0, start))]), None, 0.0);
        while let Some(Reverse((_, tensor))) = front.pop() {
            if !first_time(&mut absorbed[tensor]) {
                continue;
            }
            product = Some(product.map_or(tensor, |product| {
                order.push([product, tensor]);
                line.len() + order.len() - 1
            }));
            for &label in &network.tensors[tensor] {
                waiting[label] -= 1;
                let (opened, closed) = (first_time(&mut met[label]), waiting[label] == 0);
                size += (f64::from(opened) - f64::from(closed)) * bits[label];
                // A label that is in the front costs the others nothing, and its last holder takes it out.
                let changes = u8::from(opened) + u8::from(waiting[label] == 1);
                if changes > 0 {
                    for &other in holders[label].iter().filter(|other| !absorbed[**other]) {
                        scores[other] -= f64::from(changes) * bits[label];
                        front.push(Reverse((bits::key(scores[other]), other)));
                    }
                }
            }
        }
        components.extend(product.map(|product| (product, size)));
    }
    greedy::join_components(&mut order, line.len(), components);
    order
}

/// A label on most tensors says nothing about where they are.
fn is_local(holders: &[usize], network: &Network) -> bool {
    (2..=network.tensors.len() / 2).contains(&holders.len())
}

/// A rough coordinate for each tensor: its distance from a random tensor or from an end of the network, or
/// the difference of the distances from two ends, which runs along an axis of a lattice.
fn places(network: &Network, holders: &[Vec<usize>], rng: &mut Rng) -> Vec<f64> {
    let mut places: Vec<f64> = network.tensors.iter().map(|_| rng.f64()).collect();
    let (signs, from_end) = match rng.u8(..4) {
        0 => (&[1.0][..], false),
        1 => (&[1.0][..], true),
        _ => (&[1.0, -1.0][..], true),
    };
    for sign in signs {
        let mut starts: Vec<usize> = (0..places.len()).collect();
        rng.shuffle(&mut starts);
        if from_end {
            starts = walk(network, holders, &starts).into_iter().rev().map(|(tensor, _)| tensor).collect();
        }
        for (tensor, distance) in walk(network, holders, &starts) {
            places[tensor] += sign * distance;
        }
    }
    places
}

/// Every tensor, breadth first, with its distance from the first of `starts` in its component.
fn walk(network: &Network, holders: &[Vec<usize>], starts: &[usize]) -> Vec<(usize, f64)> {
    let mut seen = vec![false; starts.len()];
    let mut crossed: Vec<bool> = holders.iter().map(|holders| !is_local(holders, network)).collect();
    let (mut reached, mut next) = (Vec::new(), 0);
    for &start in starts {
        if first_time(&mut seen[start]) {
            reached.push((start, 0.0));
        }
        while let Some(&(tensor, distance)) = reached.get(next) {
            next += 1;
            for &label in network.tensors[tensor].iter().filter(|label| first_time(&mut crossed[**label])) {
                let new = holders[label].iter().filter(|other| first_time(&mut seen[**other]));
                reached.extend(new.map(|other| (*other, distance + 1.0)));
            }
        }
    }
    reached
}

fn first_time(mark: &mut bool) -> bool {
    !std::mem::replace(mark, true)
}

/// Moves each tensor to the mean of its neighbours, which straightens the front and turns it across the
/// network's longest direction.
fn smooth(network: &Network, holders: &[Vec<usize>], bits: &[f64], places: &mut [f64], passes: Work) {
    let mut centres = vec![0.0; holders.len()];
    for _ in 0..passes {
        for (centre, holders) in centres.iter_mut().zip(holders) {
            *centre = holders.iter().map(|tensor| places[*tensor]).sum::<f64>() / holders.len().max(1) as f64;
        }
        for (place, labels) in places.iter_mut().zip(&network.tensors) {
            let (mut sum, mut weight) = (0.0, 0.0);
            for &label in labels.iter().filter(|label| is_local(&holders[**label], network)) {
                sum += bits[label] * centres[label];
                weight += bits[label];
            }
            if weight > 0.0 {
                *place = sum / weight;
            }
        }
    }
}
