//! A picture of each product: its network, and the tree in which it is contracted.

use std::fmt::Write;

use super::cost::count;
use super::{Product, Program};
use crate::order::Partial;
use crate::types::{join, volume};

type Point = [f64; 2];

const MARGIN: f64 = 40.0;
const HEADING: f64 = 50.0;
/// Larger networks are drawn without names, which would cover everything.
const NAMED: usize = 40;

impl Program {
    /// An SVG picture of each product of tensors in the source: its network, and its contraction tree.
    ///
    /// A line is thicker the larger its label or tensor, and a step is redder the more of the cost it takes.
    pub fn svg(&self) -> String {
        let side = |product: &Product| 220.0 + 45.0 * (product.network.tensors.len() as f64).sqrt();
        let (mut body, mut top, mut width) = (String::new(), 0.0, 400f64);
        for product in &self.origin.products {
            let mut panel = Panel { product, side: side(product), svg: String::new() };
            panel.draw();
            let _ = writeln!(body, "<g transform='translate(0 {top:.0})'>\n{}</g>", panel.svg);
            (top, width) = (top + HEADING + panel.side, width.max(2.4 * panel.side));
        }
        if body.is_empty() {
            (body, top) =
                ("<text x='200' y='30'>The program has no product of tensors.</text>\n".into(), HEADING);
        }
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width:.0}' height='{top:.0}' viewBox='0 0 {width:.0} {top:.0}' \
             font-family='sans-serif' font-size='12' text-anchor='middle'>\n\
             <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
        )
    }
}

/// The network in a square of this `side`, and the tree to its right.
struct Panel<'a> {
    product: &'a Product,
    side: f64,
    svg: String,
}

impl Panel<'_> {
    fn is_named(&self) -> bool {
        self.product.network.tensors.len() <= NAMED
    }

    fn size(&self, labels: impl IntoIterator<Item = usize>) -> f64 {
        volume(labels.into_iter().map(|label| self.product.network.extents[label]))
    }

    fn draw(&mut self) {
        let (mut partial, mut costs) = (Partial::new(&self.product.network), Vec::new());
        for pair in &self.product.order {
            let mut labels = pair.map(|tensor| partial.labels[tensor].clone()).concat();
            labels.sort_unstable();
            labels.dedup();
            costs.push(self.size(labels));
            partial.contract(*pair);
        }
        let sizes: Vec<f64> = partial.labels.iter().map(|labels| self.size(labels.clone())).collect();
        let largest = sizes[self.product.network.tensors.len()..].iter().copied().fold(0.0, f64::max);
        let heading = format!(
            "{} tensors · {} multiply-adds · largest result {} elements",
            costs.len() + 1,
            count(costs.iter().sum()),
            count(largest)
        );
        self.text([1.2 * self.side, 28.0], &heading, "font-size='15'");
        self.network();
        self.tree(&costs, &sizes);
    }

    /// Each label is a point of the layout too, joined to the tensors that have it.
    fn network(&mut self) {
        let Product { network, label_names, tensor_names, .. } = self.product;
        let n = network.tensors.len();
        let mut labels: Vec<usize> = network.tensors.concat();
        labels.sort_unstable();
        labels.dedup();
        let point = |label: &usize| n + labels.partition_point(|other| other < label);
        let edges: Vec<[usize; 2]> = (0..n)
            .flat_map(|tensor| network.tensors[tensor].iter().map(move |label| [tensor, point(label)]))
            .collect();
        let at = fit(layout(n + labels.len(), &edges), self.side);
        for [tensor, joint] in &edges {
            let label = labels[joint - n];
            let colour = if network.output.contains(&label) { "#2a9d8f" } else { "#8d99ae" };
            self.line(&[at[*tensor], at[*joint]], colour, 0.8 + 0.4 * self.size([label]).max(1.0).log2());
        }
        for (label, at) in labels.iter().zip(&at[n..]).filter(|_| n <= NAMED / 2) {
            let text = format!("{}={}", label_names[*label], network.extents[*label]);
            self.text(
                [at[0], at[1] + 4.0],
                &text,
                "font-size='11' fill='#444' stroke='white' stroke-width='4' paint-order='stroke'",
            );
        }
        for (name, at) in tensor_names.iter().zip(at) {
            self.dot(at, if self.is_named() { 13.0 } else { 3.5 }, "#cfe0f3", name);
            if self.is_named() {
                self.text([at[0], at[1] + 4.0], name, "");
            }
        }
    }

    fn tree(&mut self, costs: &[f64], sizes: &[f64]) {
        let (order, n) = (&self.product.order, costs.len() + 1);
        let (mut leaves, mut open) = (Vec::new(), vec![sizes.len() - 1]);
        while let Some(tensor) = open.pop() {
            if tensor < n { leaves.push(tensor) } else { open.extend(order[tensor - n].iter().rev()) }
        }
        // First in leaves across and steps up, then in pixels.
        let mut at = vec![[0.0; 2]; n];
        leaves.iter().enumerate().for_each(|(place, tensor)| at[*tensor][0] = place as f64);
        order
            .iter()
            .for_each(|[a, b]| at.push([(at[*a][0] + at[*b][0]) / 2.0, at[*a][1].max(at[*b][1]) + 1.0]));
        let (across, up) = (
            (1.4 * self.side - 2.0 * MARGIN) / (n - 1) as f64,
            (self.side - 2.0 * MARGIN) / at[at.len() - 1][1],
        );
        at.iter_mut().for_each(|[x, y]| {
            (*x, *y) = (self.side + MARGIN + *x * across, HEADING + self.side - MARGIN - *y * up)
        });

        let (most, largest) =
            (costs.iter().copied().fold(1.0, f64::max), sizes.iter().copied().fold(2.0, f64::max));
        for (k, tensor) in order.iter().enumerate().flat_map(|(k, pair)| pair.map(|tensor| (k, tensor))) {
            let width =
                0.6 + if self.is_named() { 5.0 } else { 2.5 } * sizes[tensor].max(1.0).ln() / largest.ln();
            self.line(&[at[tensor], [at[tensor][0], at[n + k][1]], at[n + k]], "#8d99ae", width);
        }
        for (k, cost) in costs.iter().enumerate() {
            let heat = (1.0 + (cost / most).log10() / 3.0).clamp(0.0, 1.0);
            let colour = format!(
                "rgb({:.0},{:.0},{:.0})",
                250.0 - 40.0 * heat,
                235.0 - 195.0 * heat,
                170.0 - 130.0 * heat
            );
            let about =
                format!("step {}: {} multiply-adds, {} elements", k + 1, count(*cost), count(sizes[n + k]));
            self.dot(at[n + k], if self.is_named() { 7.0 } else { 2.0 + 2.5 * heat }, &colour, &about);
            if n <= NAMED / 4 {
                self.text([at[n + k][0], at[n + k][1] + 21.0], &count(*cost), "font-size='11' fill='#444'");
            }
        }
        for (name, at) in self.product.tensor_names.iter().zip(&at).filter(|_| n <= NAMED) {
            self.text([at[0], at[1] + 16.0], name, "");
        }
    }

    fn line(&mut self, points: &[Point], colour: &str, width: f64) {
        let points = join(points.iter().map(|[x, y]| format!("{x:.1},{y:.1}")), " ");
        let _ = writeln!(
            self.svg,
            "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='{width:.1}' stroke-linecap='round'/>"
        );
    }

    fn dot(&mut self, [x, y]: Point, radius: f64, colour: &str, title: &str) {
        let title = escape(title);
        let _ = writeln!(
            self.svg,
            "<circle cx='{x:.1}' cy='{y:.1}' r='{radius:.1}' fill='{colour}' stroke='#456' stroke-width='0.7'><title>{title}</title></circle>"
        );
    }

    fn text(&mut self, [x, y]: Point, text: &str, style: &str) {
        let _ = writeln!(self.svg, "<text x='{x:.1}' y='{y:.1}' {style}>{}</text>", escape(text));
    }
}

/// XML has no way to write most control characters.
fn escape(text: &str) -> String {
    let is_unwritable = |c: char| c.is_control() || matches!(c, '\u{FFFE}' | '\u{FFFF}');
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(is_unwritable, "\u{FFFD}")
}

/// Places points so that their distances are near those in the graph, by stochastic descent on the stress.
fn layout(count: usize, edges: &[[usize; 2]]) -> Vec<Point> {
    const ROUNDS: i32 = 40;
    /// Distances are measured from at most this many points, which keeps large networks quick.
    const PIVOTS: usize = 200;
    let mut neighbours = vec![Vec::new(); count];
    edges.iter().for_each(|&[a, b]| [(a, b), (b, a)].into_iter().for_each(|(a, b)| neighbours[a].push(b)));
    let mut springs: Vec<(usize, usize, f64)> = edges.iter().map(|&[a, b]| (a, b, 1.0)).collect();
    for pivot in (0..count).step_by(count.div_ceil(PIVOTS)) {
        let (mut distance, mut queue) = (vec![None; count], std::collections::VecDeque::from([(pivot, 0.0)]));
        while let Some((point, steps)) = queue.pop_front() {
            if distance[point].is_none() {
                distance[point] = Some(steps);
                queue.extend(neighbours[point].iter().map(|next| (*next, steps + 1.0)));
            }
        }
        let apart = distance.iter().flatten().copied().fold(1.0, f64::max) + 2.0;
        springs.extend(
            (0..count)
                .filter(|other| *other != pivot)
                .map(|other| (pivot, other, distance[other].unwrap_or(apart))),
        );
    }
    let mut rng = fastrand::Rng::with_seed(0);
    let mut at: Vec<Point> = (0..count).map(|_| [rng.f64(), rng.f64()]).collect();
    let longest = springs.iter().map(|spring| spring.2).fold(1.0, f64::max);
    for round in 0..ROUNDS {
        let rate = longest.powi(2) * (0.05 / longest.powi(2)).powf(f64::from(round) / f64::from(ROUNDS - 1));
        rng.shuffle(&mut springs);
        for &(a, b, length) in &springs {
            let gap = [0, 1].map(|axis| at[a][axis] - at[b][axis]);
            let pull =
                (rate / length.powi(2)).min(1.0) * (1.0 - length / gap[0].hypot(gap[1]).max(1e-9)) / 2.0;
            (0..2).for_each(|axis| {
                (at[a][axis], at[b][axis]) = (at[a][axis] - pull * gap[axis], at[b][axis] + pull * gap[axis])
            });
        }
    }
    at
}

/// Scales points into the middle of the panel's square.
fn fit(points: Vec<Point>, side: f64) -> Vec<Point> {
    let bounds = [0, 1].map(|axis| {
        points.iter().fold([f64::MAX, f64::MIN], |[low, high], p| [low.min(p[axis]), high.max(p[axis])])
    });
    let scale = (side - 2.0 * MARGIN) / bounds.iter().map(|[low, high]| high - low).fold(1e-9, f64::max);
    let place = |x: f64, [low, high]: [f64; 2]| side / 2.0 + (x - (low + high) / 2.0) * scale;
    points.into_iter().map(|[x, y]| [place(x, bounds[0]), HEADING + place(y, bounds[1])]).collect()
}
