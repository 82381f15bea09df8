//! Random expressions, against a direct evaluation that shares no code with the compiler.

use fastrand::Rng;
use tensorhlo::{AsOperand, DType, Engine, Tensor, c128};

use crate::support::{property, run, values, whole};

/// The value of an expression, given the value of each label.
type Meaning = Box<dyn Fn(&mut [usize]) -> c128>;

pub struct Generator<'a> {
    rng: &'a mut Rng,
    dtypes: Vec<DType>,
    /// By label.
    extents: Vec<usize>,
    pub operands: Vec<(String, Tensor)>,
}

impl<'a> Generator<'a> {
    pub fn new(rng: &'a mut Rng, dtypes: &[DType]) -> Self {
        let dtypes = (0..rng.usize(1..=2)).map(|_| dtypes[rng.usize(..dtypes.len())]).collect();
        Self { rng, dtypes, extents: Vec::new(), operands: Vec::new() }
    }

    pub fn operands(&self) -> Vec<(&str, &dyn AsOperand)> {
        self.operands.iter().map(|(name, tensor)| (name.as_str(), tensor as _)).collect()
    }

    /// A statement, and its result.
    pub fn statement(&mut self) -> (String, Vec<c128>) {
        let open: Vec<usize> = (0..self.rng.usize(0..=3)).map(|_| self.label()).collect();
        let (text, meaning) = self.sum(&open, &open, 2);
        let mut result = Vec::new();
        for_each_index(&open, &self.extents, &mut vec![0; self.extents.len()], &mut |at| {
            result.push(meaning(at))
        });
        (format!("R[{}] := {text}", names(&open)), result)
    }

    fn label(&mut self) -> usize {
        self.extents.push(
            [0, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 4, 5][self.rng.usize(..24)],
        );
        self.extents.len() - 1
    }

    /// Terms with the labels `open`, of which the `kept` ones may occur more than once.
    fn sum(&mut self, open: &[usize], kept: &[usize], depth: usize) -> (String, Meaning) {
        let (mut text, mut meaning) = self.term(open, kept, depth);
        for _ in 0..self.rng.usize(0..=depth) {
            let (sign, (term, value)) =
                (if self.rng.bool() { 1.0 } else { -1.0 }, self.term(open, kept, depth));
            text += &format!(" {} {term}", if sign > 0.0 { '+' } else { '-' });
            meaning = Box::new(move |at| meaning(at) + sign * value(at));
        }
        (text, meaning)
    }

    fn term(&mut self, open: &[usize], kept: &[usize], depth: usize) -> (String, Meaning) {
        let paired: Vec<usize> = (0..self.rng.usize(0..=depth)).map(|_| self.label()).collect();
        let bound: Vec<usize> = (0..self.rng.usize(0..5) / 4).map(|_| self.label()).collect();
        let kept = [kept, &bound].concat();
        let mut factors = vec![Vec::new(); self.rng.usize(1..=depth + 2)];
        for &label in open.iter().chain(&bound).chain(&paired) {
            let repeats = if kept.contains(&label) { [1, 1, 1, 2, 3][self.rng.usize(..5)] } else { 1 };
            for _ in 0..if paired.contains(&label) { 2 } else { repeats } {
                let factor = self.rng.usize(..factors.len());
                factors[factor].push(label);
            }
        }
        let mut parts: Vec<_> = factors.into_iter().map(|labels| self.factor(labels, &kept, depth)).collect();
        if parts.len() > 2 && self.rng.bool() {
            let (text, meaning) = product(parts.split_off(parts.len() - 2));
            parts.push((format!("({text})"), meaning));
        }
        for _ in 0..self.rng.usize(0..4) / 2 {
            let scalar = self.scalar();
            parts.insert(self.rng.usize(..=parts.len()), scalar);
        }
        let (text, summand) = product(parts);
        let (summed, extents) = ([&paired[..], &bound].concat(), self.extents.clone());
        let meaning = move |at: &mut [usize]| {
            let mut sum = c128::ZERO;
            for_each_index(&summed, &extents, at, &mut |at| sum += summand(at));
            sum
        };
        (if bound.is_empty() { text } else { format!("sum({}; {text})", names(&bound)) }, Box::new(meaning))
    }

    fn factor(&mut self, mut labels: Vec<usize>, kept: &[usize], depth: usize) -> (String, Meaning) {
        self.rng.shuffle(&mut labels);
        let distinct = (0..labels.len()).all(|i| !labels[..i].contains(&labels[i]));
        let (text, meaning) = if depth == 2 && distinct && self.rng.u8(..5) == 0 {
            // Two terms, so that the brackets hold a sum and its labels count once outside.
            let [(a, first), (b, second)] = [(); 2].map(|()| self.term(&labels, kept, depth - 1));
            (format!("({a} + {b})"), Box::new(move |at: &mut [usize]| first(at) + second(at)) as Meaning)
        } else {
            let (name, meaning) = self.operand(&labels);
            (format!("{name}[{}]", names(&labels)), meaning)
        };
        match self.rng.u8(..8) {
            0 | 1 => (format!("conj({text})"), Box::new(move |at| meaning(at).conj())),
            2 => (format!("-{text}"), Box::new(move |at| -meaning(at))),
            _ => (text, meaning),
        }
    }

    /// A new operand, or at times one that is there already.
    fn operand(&mut self, labels: &[usize]) -> (String, Meaning) {
        let shape: Vec<usize> = labels.iter().map(|label| self.extents[*label]).collect();
        let old =
            self.operands.iter().position(|(_, tensor)| tensor.shape() == shape).filter(|_| self.rng.bool());
        if old.is_none() {
            let dtype = self.dtypes[self.rng.usize(..self.dtypes.len())];
            self.operands.push((format!("T{}", self.operands.len()), whole(self.rng, dtype, &shape)));
        }
        let (name, tensor) = &self.operands[old.unwrap_or(self.operands.len() - 1)];
        let (data, labels) = (values(tensor), labels.to_vec());
        (
            name.clone(),
            Box::new(move |at| data[labels.iter().zip(&shape).fold(0, |i, (label, n)| i * n + at[*label])]),
        )
    }

    fn scalar(&mut self) -> (String, Meaning) {
        let literals = [
            ("2", 2.0, 0.0),
            ("0.5", 0.5, 0.0),
            ("(3/2)", 1.5, 0.0),
            ("im", 0.0, 1.0),
            ("(1 - 2im)", 1.0, -2.0),
        ];
        match literals.get(self.rng.usize(..8)) {
            Some(&(text, re, im)) => (text.into(), Box::new(move |_| c128::new(re, im))),
            None => self.operand(&[]),
        }
    }
}

fn product(factors: Vec<(String, Meaning)>) -> (String, Meaning) {
    let (texts, meanings): (Vec<_>, Vec<_>) = factors.into_iter().unzip();
    (texts.join(" * "), Box::new(move |at| meanings.iter().map(|meaning| meaning(at)).product()))
}

fn names(labels: &[usize]) -> String {
    labels.iter().map(|label| format!("i{label}")).collect::<Vec<_>>().join(",")
}

fn for_each_index(
    labels: &[usize],
    extents: &[usize],
    at: &mut [usize],
    visit: &mut dyn FnMut(&mut [usize]),
) {
    let Some((&label, rest)) = labels.split_first() else { return visit(at) };
    for i in 0..extents[label] {
        at[label] = i;
        for_each_index(rest, extents, at, visit);
    }
}

pub fn agree(cases: u32, engines: &[Engine]) {
    property(cases, |rng| {
        let mut generator =
            Generator::new(rng, &[DType::I32, DType::I64, DType::F32, DType::F64, DType::C64, DType::C128]);
        let (source, expected) = generator.statement();
        let operands = generator.operands();
        let results: Vec<Tensor> = engines.iter().map(|engine| run(&source, &operands, *engine)).collect();
        for (result, engine) in results.iter().zip(engines) {
            assert_eq!(result.ty(), results[0].ty());
            assert_eq!(values(result), expected, "{engine:?}: {source} with {:?}", generator.operands);
        }
    });
}

#[test]
fn the_interpreter_and_the_kernels_give_the_meaning() {
    agree(1500, &[Engine::Interpreter, Engine::Direct]);
}

#[test]
fn both_targets_give_the_meaning_through_pjrt() {
    agree(200, &Engine::ALL);
}
