//! Improving a tree piece by piece: large pieces by annealing, small ones exactly. Neither makes it dearer.

use fastrand::Rng;

use super::anneal::{self, MAX_LEAVES};
use super::piece::Piece;
use super::tree::Tree;
use super::{Work, exact};

/// Anneals from the temperature `hot`. A tree that is too large for one piece is taken where it is dearest.
pub(super) fn anneal(tree: &mut Tree, hot: f64, budget: Work, rng: &mut Rng) {
    let end = tree.work + budget;
    let pieces = tree.steps().start.div_ceil(MAX_LEAVES) as Work;
    let turns = 2 * pieces - 1;
    for turn in 0..turns {
        if tree.work >= end {
            return;
        }
        let top = if pieces == 1 { tree.root() } else { above_dear_step(tree, rng) };
        let piece = Piece::new(tree, top, MAX_LEAVES, 1.0, rng);
        let share = end.saturating_sub(tree.work) / (turns - turn);
        let order = anneal::search(&piece, hot, share, rng, &mut tree.work);
        piece.replace(tree, &order);
    }
}

/// Solves small pieces exactly, the dearest first, and larger ones once that stops helping.
pub(super) fn reconfigure(tree: &mut Tree, budget: Work, rng: &mut Rng) {
    let end = tree.work + budget;
    let mut size = 6;
    loop {
        let before = tree.cost();
        let mut steps: Vec<usize> =
            tree.steps().filter(|step| tree.nodes[*step].cost > before - 20.0).collect();
        steps.sort_by(|a, b| tree.nodes[*b].cost.total_cmp(&tree.nodes[*a].cost));
        tree.work += 50 * tree.steps().len() as Work;
        for top in steps {
            if tree.work >= end {
                return;
            }
            let piece = Piece::new(tree, top, size, f64::from(rng.u8(1..8)), rng);
            if let Some(order) = exact::improve(&piece, &mut tree.work) {
                piece.replace(tree, &order);
            }
        }
        if tree.cost() > before - 1e-3 {
            size = (size + 1).min(12);
        }
    }
}

/// The top of a piece around a step that is drawn with a bias to the dear ones.
fn above_dear_step(tree: &mut Tree, rng: &mut Rng) -> usize {
    let mut parents = vec![tree.root(); tree.nodes.len()];
    let (mut top, mut highest) = (tree.root(), f64::NEG_INFINITY);
    for step in tree.steps() {
        tree.nodes[step].children.into_iter().flatten().for_each(|child| parents[child] = step);
        // Gumbel noise draws each step in proportion to its cost.
        let score = tree.nodes[step].cost - (-rng.f64().ln()).log2();
        if score > highest {
            (top, highest) = (step, score);
        }
    }
    tree.work += 30 * tree.steps().len() as Work;
    (0..MAX_LEAVES / 3).fold(top, |node, _| parents[node])
}
