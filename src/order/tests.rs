use fastrand::Rng;

use super::piece::Piece;
use super::tree::Tree;
use super::{Network, Order, Partial, anneal, cost, exact, greedy, search, sweep};

/// `labels` lists the holders and the extent of each label. Those on one tensor are open, and so are `open`.
fn network(n: usize, labels: impl IntoIterator<Item = (Vec<usize>, usize)>, open: &[usize]) -> Network {
    let mut network = Network { tensors: vec![Vec::new(); n], output: Vec::new(), extents: Vec::new() };
    for (label, (holders, extent)) in labels.into_iter().enumerate() {
        holders.iter().for_each(|tensor| network.tensors[*tensor].push(label));
        network.extents.push(extent);
        if holders.len() == 1 || open.contains(&label) {
            network.output.push(label);
        }
    }
    network
}

/// Has hyperedges, batch labels and extents of 1, and often scalars and several components.
fn random(n: usize, rng: &mut Rng) -> Network {
    let count = rng.usize(n / 2..=2 * n);
    let label = |_| {
        let holders = [1, 2, 2, 2, 2, 3, 4][rng.usize(..7)];
        (rng.choose_multiple(0..n, holders), rng.usize(1..=6))
    };
    network(n, (0..count).map(label), &[0])
}

fn chain(extents: &[usize]) -> Network {
    let tensors = (1..extents.len()).map(|i| vec![i - 1, i]).collect();
    Network { tensors, output: vec![0, extents.len() - 1], extents: extents.to_vec() }
}

fn lattice(rows: usize, columns: usize, extent: usize) -> Network {
    let n = rows * columns;
    let across = (1..n).filter(|i| i % columns != 0).map(|i| vec![i - 1, i]);
    let down = (columns..n).map(|i| vec![i - columns, i]);
    network(n, across.chain(down).map(|holders| (holders, extent)), &[])
}

fn assert_valid(network: &Network, order: &Order) {
    let n = network.tensors.len();
    assert_eq!(order.len(), n.saturating_sub(1));
    let mut used = vec![false; n + order.len()];
    for (k, pair) in order.iter().enumerate() {
        for &tensor in pair {
            assert!(tensor < n + k && !std::mem::replace(&mut used[tensor], true), "{order:?}");
        }
    }
}

fn searched_cost(network: &Network, seconds: Option<f64>) -> f64 {
    let order = search(network, seconds);
    assert_valid(network, &order);
    cost(network, &order)
}

/// Tries every pair at every step.
fn brute_force(network: &Network) -> f64 {
    let n = network.tensors.len();
    let starting_with = |pair: [usize; 2]| {
        let mut partial = Partial::new(network);
        partial.contract(pair);
        let rest = (0..=n).filter(|tensor| !pair.contains(tensor));
        let tensors = rest.map(|tensor| partial.labels[tensor].clone()).collect();
        cost(network, &partial.order) + brute_force(&Network { tensors, ..network.clone() })
    };
    (0..n).flat_map(|j| (0..j).map(move |i| [i, j])).map(starting_with).reduce(f64::min).unwrap_or(0.0)
}

#[test]
fn exact_search_equals_brute_force() {
    let mut rng = Rng::with_seed(1);
    for (n, count) in [(2, 5), (3, 30), (4, 60), (5, 60), (6, 10), (7, 1)] {
        for _ in 0..count {
            let network = random(n, &mut rng);
            assert_eq!(searched_cost(&network, None), brute_force(&network), "{network:?}");
        }
    }
}

#[test]
fn pruning_loses_nothing() {
    let mut rng = Rng::with_seed(2);
    for n in (7..=10).cycle().take(40) {
        let network = random(n, &mut rng);
        let holders = network.holders();
        let labels = |set: usize| -> Vec<usize> {
            let kept = |label: &usize| {
                let inside = holders[*label].iter().filter(|tensor| set >> **tensor & 1 != 0).count();
                inside > 0 && (inside < holders[*label].len() || network.output.contains(label))
            };
            (0..holders.len()).filter(kept).collect()
        };
        let masks: Vec<u32> = (0..1 << n).map(|set| labels(set).iter().map(|l| 1 << l).sum()).collect();
        let size = |mask: u32| -> f64 {
            (0..holders.len()).filter(|label| mask >> label & 1 != 0).map(|l| network.weight(l)).product()
        };
        let mut best = vec![0.0; 1 << n];
        for set in 1..1usize << n {
            let subsets =
                std::iter::successors(Some(set), |part| Some((part - 1) & set).filter(|p| *p > set ^ p));
            let total = |part: usize| best[part] + best[set ^ part] + size(masks[part] | masks[set ^ part]);
            best[set] = subsets.skip(1).map(total).reduce(f64::min).unwrap_or(0.0);
        }
        assert_eq!(searched_cost(&network, None), best[(1 << n) - 1], "{network:?}");
    }
}

#[test]
fn an_outer_product_comes_first_where_that_is_cheapest() {
    let network = network(3, [(vec![0, 2], 2), (vec![1, 2], 2), (vec![2], 100)], &[]);
    assert_eq!(search(&network, None), [[0, 1], [3, 2]]);
}

#[test]
fn matrix_chains_cost_what_the_textbook_says() {
    let mut rng = Rng::with_seed(3);
    for n in [16, 17, 25, 40, 60] {
        let extents: Vec<usize> = (0..=n).map(|_| rng.usize(10..200)).collect();
        let mut best = vec![vec![0; n + 1]; n + 1];
        for (i, k) in (2..=n).flat_map(|length| (0..=n - length).map(move |i| (i, i + length))) {
            let split = |j: usize| best[i][j] + best[j][k] + extents[i] * extents[j] * extents[k];
            best[i][k] = (i + 1..k).map(split).min().unwrap();
        }
        assert_eq!(searched_cost(&chain(&extents), Some(0.02)), best[0][n] as f64, "{extents:?}");
    }
}

#[test]
fn just_above_the_exact_limit_the_search_is_nearly_exact() {
    let mut rng = Rng::with_seed(4);
    for network in [lattice(3, 6, 3), random(17, &mut rng), random(17, &mut rng), random(17, &mut rng)] {
        let least = cost(&network, &exact::search(&network));
        assert!((least..=1.01 * least).contains(&searched_cost(&network, Some(0.01))), "{network:?}");
    }
}

#[test]
fn a_lattice_costs_no_more_than_row_by_row() {
    // The second is too large to be annealed in one piece.
    for (rows, columns) in [(12, 12), (150, 8)] {
        let (network, n) = (lattice(rows, columns, 2), rows * columns);
        let by_rows = (1..n).map(|tensor| [if tensor == 1 { 0 } else { n + tensor - 2 }, tensor]).collect();
        assert!(searched_cost(&network, Some(0.05)) <= cost(&network, &by_rows));
    }
}

#[test]
fn annealing_never_returns_a_dearer_order() {
    // The annealer keeps its own account of costs, so a slip in a rotation would show as a wrong choice.
    let mut rng = Rng::with_seed(5);
    for n in [5, 20, 127, 128, 300, 600] {
        let network = random(n, &mut rng);
        let mut tree = Tree::new(&network, &greedy::search(&network, 1.0, 0.0, &mut rng, &mut 0));
        let (root, before) = (tree.root(), tree.cost());
        let piece = Piece::new(&mut tree, root, n, 0.0, &mut rng);
        let order = anneal::search(&piece, 2.0, 3_000_000, &mut rng, &mut 0);
        let nodes: Vec<usize> = piece.leaves.iter().copied().chain(n..2 * n).collect();
        let order: Order = order.iter().map(|pair| pair.map(|i| nodes[i])).collect();
        assert_valid(&network, &order);
        assert!(cost(&network, &order).log2() <= before + 1e-6);
    }
}

#[test]
fn odd_networks_get_valid_orders() {
    let mut rng = Rng::with_seed(7);
    for n in [1, 2, 3, 9, 17, 40] {
        let mut empty = random(n, &mut rng);
        empty.extents.iter_mut().step_by(3).for_each(|extent| *extent = 0);
        let scalars = network(n, [], &[]);
        let outer = network(n, (0..n).map(|tensor| (vec![tensor], 2)), &[]);
        let [summed, batch] = [&[][..], &[0]].map(|open| network(n, [((0..n).collect(), 5)], open));
        for network in [empty, scalars, outer, summed, batch, chain(&vec![1; n + 1])] {
            assert_valid(&network, &sweep::search(&network, &mut rng, &mut 0));
            for seconds in [Some(0.0), Some(0.003)] {
                assert!(searched_cost(&network, seconds).is_finite());
            }
        }
    }
    assert_valid(&network(0, [], &[]), &search(&network(0, [], &[]), None));
}

#[test]
fn ten_thousand_tensors_with_a_batch_label() {
    let n = 10_000;
    let bonds = (1..n).map(|i| (vec![i - 1, i], 2));
    let network = network(n, std::iter::once(((0..n).collect(), 3)).chain(bonds), &[0]);
    assert!(searched_cost(&network, None) <= 24.0 * n as f64);
}

#[test]
fn costs_beyond_the_range_of_floats_are_still_compared() {
    // Each bond is 20 labels of 60 bits. Zipping the ladder up never needs more than 4 bonds in a step.
    for rows in [4, 20] {
        let holders = lattice(rows, 2, 1).holders().into_iter();
        let mut huge = network(2 * rows, holders.flat_map(|holders| vec![(holders, 1 << 60); 20]), &[]);
        let order = search(&huge, Some(0.02));
        assert_valid(&huge, &order);
        assert!(Tree::new(&huge, &order).cost() < 4.0 * 1200.0 + 6.0);
        assert_eq!(cost(&huge, &order), f64::INFINITY);
        huge.extents.iter_mut().skip(19).step_by(20).for_each(|extent| *extent = 0);
        assert_eq!(cost(&huge, &order), 0.0);
    }
}
