//! The syntax tree.

use std::borrow::Cow;

use indexmap::{IndexMap, IndexSet};

use crate::Factorization;

/// A range of bytes in the source text.
pub type Span = std::ops::Range<usize>;

/// A label's number within its statement. The target's labels come first, in their order.
pub type LabelId = usize;

/// The name of a result that the program does not name.
pub const UNNAMED: &str = "result";

/// The name of the crossing tensor.
pub const CROSSING: &str = "τ";

/// Statements that run in order.
#[derive(Clone, Debug)]
pub struct Program {
    /// At least one.
    pub items: Vec<Item>,
    /// The names after `return`; empty if there is none.
    pub returns: Vec<Name>,
    /// Each use of a name that stands for a number, such as `pi`.
    pub constants: Vec<Name>,
}

/// One line of a program.
#[derive(Clone, Debug)]
#[allow(missing_docs, clippy::large_enum_variant)]
pub enum Item {
    Statement(Statement),
    Factorization(Factorization),
}

/// `target := value`, or one of the other assignments.
#[derive(Clone, Debug)]
pub struct Statement {
    /// What is written.
    pub target: Name,
    /// The target's labels; `None` for a scalar written without brackets.
    pub indices: Option<Indices>,
    /// How it is written.
    pub assign: Assign,
    /// The right side.
    pub value: Expr,
    /// The same with its crossings, if it has any. In `value`, the two ends of each line through one share a label.
    pub crossed: Option<Expr>,
    /// Which macro stands before it.
    pub mode: Mode,
    /// The labels after `order=`, to be summed one after the other.
    pub order: Option<Vec<Label>>,
    /// The text of each [`LabelId`].
    pub label_names: IndexSet<String>,
}

/// How the legs of symmetric tensors may move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Freely.
    #[default]
    Tensor,
    /// `@planar`: they cross only at a `τ`.
    Planar,
    /// `@plansor`: freely for bosons, and else as in `@planar`.
    Plansor,
}

/// The ways to write a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assign {
    /// `:=`, and `=` on a scalar: the name gets a new tensor.
    Define,
    /// `=`: the target keeps its type and shape.
    Overwrite,
    /// `+=`
    Add,
    /// `-=`
    Subtract,
}

/// The name of a tensor or scalar.
#[derive(Clone, Debug)]
pub struct Name {
    /// In the form that [`normalize`](crate::normalize) gives.
    pub text: String,
    /// Where it stands.
    pub span: Span,
}

/// One occurrence of a label.
#[derive(Clone, Debug)]
pub struct Label {
    /// Which label.
    pub id: LabelId,
    /// Where it stands.
    pub span: Span,
}

/// The brackets after a tensor.
#[derive(Clone, Debug)]
pub struct Indices {
    /// One for each axis.
    pub labels: Vec<Label>,
    /// How many labels stand before the `;`, if there is one.
    pub split: Option<usize>,
    /// They were written for the adjoint. With a `split`, the two sides have been exchanged to match the tensor's
    /// axes. Without one they are still as written; see [`Indices::for_codomain`].
    pub is_adjoint: bool,
    /// Brackets included.
    pub span: Span,
}

impl Indices {
    /// The labels in the order of the axes, for a tensor whose first `codomain` axes are its codomain.
    ///
    /// That order is the written one, except for an adjoint without a `;`, whose first labels are the tensor's domain.
    pub fn for_codomain(&self, codomain: usize) -> Cow<'_, Self> {
        if !self.is_adjoint || self.split.is_some() || codomain > self.labels.len() {
            return Cow::Borrowed(self);
        }
        let mut exchanged = self.clone();
        exchanged.labels.rotate_right(codomain);
        exchanged.split = Some(codomain);
        Cow::Owned(exchanged)
    }
}

/// A number in the source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Literal {
    /// `2`
    Integer(i64),
    /// `0.5`
    Real(f64),
    /// `im`
    ImaginaryUnit,
}

/// A tensor-valued expression.
#[derive(Clone, Debug)]
pub struct Expr {
    /// What it computes.
    pub kind: ExprKind,
    /// The labels of its value, sorted by id. Every other label in it is summed.
    pub open: Vec<Label>,
    /// Where it stands.
    pub span: Span,
}

/// The forms of expression.
#[derive(Clone, Debug)]
pub enum ExprKind {
    /// A number.
    Literal(Literal),
    /// A name without brackets.
    Scalar(Name),
    /// `A[i, j]`
    Tensor(Name, Indices),
    /// `conj(x)`
    Conj(Box<Expr>),
    /// `-x`, and a subtracted term.
    Negate(Box<Expr>),
    /// A function, element by element. A divisor is a factor that calls [`Function::Inv`].
    Call(Function, Box<Expr>),
    /// A base, and a scalar exponent.
    Power(Box<[Expr; 2]>),
    /// `tensorscalar(x)`, whose labels are all its own.
    Closed(Box<Expr>),
    /// `x * y * …`. A product among the factors was written in brackets, and is contracted first.
    Product(Vec<Expr>),
    /// `x + y + …`
    Sum(Vec<Expr>),
    /// `sum(k l; x)`
    SumOver(Vec<Label>, Box<Expr>),
    /// `outersum(x + y + …)`: each term is repeated along the labels that it lacks.
    OuterSum(Vec<Expr>),
    /// `antisym(i j, a b; x)`: for each pair in turn, `x` minus `x` with the two labels swapped.
    Antisym(Vec<[Label; 2]>, Box<Expr>),
}

/// The functions of one argument. They are named as in Julia.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Function {
    Inv,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Sinh,
    Cosh,
    Tanh,
    Cis,
    Abs,
    Abs2,
    Sign,
    Real,
    Imag,
}

impl Function {
    /// Every function.
    pub const ALL: [Self; 16] = {
        use Function::*;
        [Inv, Sqrt, Exp, Log, Sin, Cos, Tan, Sinh, Cosh, Tanh, Cis, Abs, Abs2, Sign, Real, Imag]
    };

    /// As it is written.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The one that is written so.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|function| function.name() == name)
    }
}

impl Expr {
    pub(crate) fn new(kind: ExprKind, span: Span) -> Self {
        Self { kind, open: Vec::new(), span }
    }

    /// The expressions directly inside this one.
    pub fn children(&self) -> &[Expr] {
        use ExprKind::*;
        match &self.kind {
            Literal(_) | Scalar(_) | Tensor(..) => &[],
            Conj(x) | Negate(x) | Call(_, x) | Closed(x) | SumOver(_, x) | Antisym(_, x) => {
                std::slice::from_ref(x)
            }
            Product(parts) | Sum(parts) | OuterSum(parts) => parts,
            Power(parts) => &parts[..],
        }
    }

    pub(crate) fn children_mut(&mut self) -> &mut [Expr] {
        use ExprKind::*;
        match &mut self.kind {
            Literal(_) | Scalar(_) | Tensor(..) => &mut [],
            Conj(x) | Negate(x) | Call(_, x) | Closed(x) | SumOver(_, x) | Antisym(_, x) => {
                std::slice::from_mut(x)
            }
            Product(parts) | Sum(parts) | OuterSum(parts) => parts,
            Power(parts) => &mut parts[..],
        }
    }

    /// The terms of a sum, or else this expression alone.
    pub(crate) fn terms_mut(&mut self) -> &mut [Expr] {
        if matches!(self.kind, ExprKind::Sum(_)) { self.children_mut() } else { std::slice::from_mut(self) }
    }

    /// Calls `visit` on this expression and on all within it, from left to right.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.children().iter().for_each(|child| child.walk(visit));
    }

    /// The name that this expression reads, if it is a plain operand.
    pub fn name(&self) -> Option<&Name> {
        match &self.kind {
            ExprKind::Scalar(name) | ExprKind::Tensor(name, _) => Some(name),
            _ => None,
        }
    }
}

/// A name that a program takes from its caller.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Its first occurrence.
    pub name: Name,
    /// False if it is first the target of `=`, which can do without an old value.
    pub required: bool,
    /// True if `=`, `+=` or `-=` writes to it.
    pub updated: bool,
}

impl Item {
    /// The names that it writes.
    pub fn targets(&self) -> Vec<&Name> {
        match self {
            Self::Statement(statement) => vec![&statement.target],
            Self::Factorization(factorization) => {
                factorization.targets.iter().map(|target| &target.name).collect()
            }
        }
    }

    /// How it writes them.
    pub fn assign(&self) -> Assign {
        if let Self::Statement(statement) = self { statement.assign } else { Assign::Define }
    }

    /// The names on its right side, from left to right.
    pub fn reads(&self) -> Vec<&Name> {
        let values = match self {
            Self::Statement(statement) => vec![&statement.value],
            Self::Factorization(Factorization { arguments, settings, .. }) => arguments
                .iter()
                .map(|argument| &argument.value)
                .chain(settings.iter().map(|(_, value)| value))
                .collect(),
        };
        let mut names = Vec::new();
        values.into_iter().for_each(|value| value.walk(&mut |expr| names.extend(expr.name())));
        names
    }
}

impl Program {
    /// The names that are used before they are defined, in order of first use.
    pub fn operands(&self) -> Vec<Operand> {
        let mut operands = IndexMap::<&str, Operand>::new();
        let mut defined = IndexSet::<&str>::new();
        let operand = |name: &Name, required| Operand { name: name.clone(), required, updated: false };
        for item in &self.items {
            for name in item.reads().into_iter().filter(|name| !defined.contains(&*name.text)) {
                operands.entry(&name.text).or_insert_with(|| operand(name, true));
            }
            for target in item.targets() {
                if item.assign() == Assign::Define {
                    defined.insert(&target.text);
                } else if !defined.contains(&*target.text) {
                    let required = item.assign() != Assign::Overwrite;
                    operands.entry(&target.text).or_insert_with(|| operand(target, required)).updated = true;
                }
            }
        }
        for name in self.returns.iter().filter(|name| !defined.contains(&*name.text)) {
            operands.entry(&name.text).or_insert_with(|| operand(name, true));
        }
        operands.into_values().collect()
    }

    /// True if some statement reads `τ` as a crossing.
    pub fn has_crossing(&self) -> bool {
        self.items.iter().any(|item| match item {
            Item::Statement(statement) => statement.crossed.is_some(),
            Item::Factorization(factorization) => {
                factorization.arguments.iter().any(|argument| argument.crossed.is_some())
            }
        })
    }

    /// The names after `return`, or else the targets of the last line.
    pub fn results(&self) -> Vec<&Name> {
        match self.items.last() {
            Some(last) if self.returns.is_empty() => last.targets(),
            _ => self.returns.iter().collect(),
        }
    }

    /// As [`Program::results`], but none if the program ends by writing to an operand and has no `return`.
    pub fn new_results(&self) -> Vec<&Name> {
        let results = self.results();
        let defines = |item: &Item| {
            item.assign() == Assign::Define
                && item.targets().iter().any(|target| target.text == results[0].text)
        };
        if self.returns.is_empty() && !self.items.iter().any(defines) { Vec::new() } else { results }
    }
}
