//! Factorizations: what each is called, and how the labels of its targets split its argument into a matrix.

use indexmap::IndexSet;

use crate::Diagnostic;
use crate::ast::*;

type Result<T> = std::result::Result<T, Diagnostic>;

/// `targets := method(arguments; settings)`
#[derive(Clone, Debug)]
pub struct Factorization {
    /// What is computed.
    pub method: Method,
    /// Where its name stands.
    pub span: Span,
    /// The whole statement, from its first target on.
    pub statement: Span,
    /// The matrix, and for `solve` the right side. Each is a statement whose labels are its rows, then its columns.
    pub arguments: Vec<Statement>,
    /// How many labels make the rows.
    pub rows: usize,
    /// In the written order.
    pub targets: Vec<Target>,
    /// Each at most once. The value is a literal or a scalar operand.
    pub settings: Vec<(Setting, Expr)>,
}

/// A name on the left of a factorization.
#[derive(Clone, Debug)]
pub struct Target {
    /// What is defined.
    pub name: Name,
    /// What it receives.
    pub part: Part,
    /// For each of its axes as the part has them, the place where that was written.
    pub places: Vec<usize>,
    /// How many of its labels stand before the `;`, if there is one.
    pub split: Option<usize>,
}

/// A result of a factorization. The *bond* is the new label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The rows, then the bond.
    Left,
    /// A diagonal tensor; with one label, a vector.
    Values,
    /// The bond, then the columns.
    Right,
    /// The norm of the values that were dropped.
    Error,
    /// The rows, then the columns; for `solve`, the columns of both arguments.
    Whole,
}

macro_rules! named {
    ($(#[$doc:meta])* $kind:ident { $($variant:ident $name:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum $kind {
            $($variant),*
        }

        impl $kind {
            pub(crate) const NAMES: &[&str] = &[$($name),*];

            /// As it is written.
            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }

            /// The one that is written so.
            pub fn named(name: &str) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|known| known.name() == name)
            }
        }
    };
}

named! {
    /// The functions of a matrix.
    Method {
        Svd "svd", SvdFull "svd_full", SvdVals "svd_vals", Eigh "eigh", EighVals "eigh_vals", Eig "eig",
        EigVals "eig_vals", Qr "qr", QrFull "qr_full", Lq "lq", LqFull "lq_full", Polar "polar",
        RightPolar "right_polar", LeftNull "left_null", RightNull "right_null", Inverse "inverse", Solve "solve",
        Expm "expm", Sqrtm "sqrtm"
    }
}

named! {
    /// What may follow the arguments.
    Setting {
        Rank "rank", MinRank "minrank", Lowest "lowest", Highest "highest", Atol "atol", Rtol "rtol",
        MaxError "maxerror", P "p", Multiplets "multiplets", Broadening "broadening", Space "space"
    }
}

impl Method {
    /// Its targets, by example, and the parts that they receive.
    fn form(self) -> (&'static str, &'static [Part]) {
        use Part::*;
        match self {
            Self::Svd | Self::SvdFull => ("U[a,k], S[k,l], V[l,b]", &[Left, Values, Right]),
            Self::Eigh | Self::Eig => ("D[k,l], V[a,k]", &[Values, Left]),
            Self::SvdVals | Self::EighVals | Self::EigVals => ("s[k]", &[Values]),
            Self::Qr | Self::QrFull | Self::Lq | Self::LqFull | Self::Polar | Self::RightPolar => {
                ("X[a,k], Y[k,b]", &[Left, Right])
            }
            Self::LeftNull => ("N[a,k]", &[Left]),
            Self::RightNull => ("N[k,b]", &[Right]),
            Self::Inverse | Self::Expm | Self::Sqrtm => ("X[a,b]", &[Whole]),
            Self::Solve => ("X[b,c]", &[Whole]),
        }
    }

    /// True if it has values, and may drop some.
    pub fn truncates(self) -> bool {
        self != Self::SvdFull && self.form().1.contains(&Part::Values)
    }

    /// True if its rows and columns must be alike.
    pub fn is_square(self) -> bool {
        use Method::*;
        matches!(self, Eigh | EighVals | Eig | EigVals | Inverse | Expm | Sqrtm)
    }

    fn takes(self, setting: Setting) -> bool {
        use Method::*;
        match (self, setting) {
            (LeftNull | RightNull, _) => matches!(setting, Setting::Atol | Setting::Rtol | Setting::P),
            (SvdFull | Polar | RightPolar, _) => setting == Setting::Broadening,
            _ => self.truncates(),
        }
    }

    pub(crate) fn find(name: &Name) -> Result<Self> {
        Self::named(&name.text).ok_or_else(|| {
            let help = format!("the factorizations are {}", Self::NAMES.join(", "));
            Diagnostic::new(format!("unknown factorization `{}`", name.text)).at(&name.span).help(help)
        })
    }

    /// The setting of this name, if this method takes it.
    pub(crate) fn setting(self, name: &Name) -> Result<Setting> {
        Setting::named(&name.text).filter(|setting| self.takes(*setting)).ok_or_else(|| {
            let taken =
                Setting::NAMES.iter().filter(|name| Setting::named(name).is_some_and(|s| self.takes(s)));
            let help = match Vec::from_iter(taken.copied()).join(", ") {
                none if none.is_empty() => "it has no settings".into(),
                names => format!("its settings are {names}"),
            };
            Diagnostic::new(format!("`{}` has no setting `{}`", self.name(), name.text))
                .at(&name.span)
                .help(help)
        })
    }
}

/// A factorization as it is written. The labels of its arguments are resolved.
pub(crate) struct Written<'a> {
    pub method: Method,
    pub span: &'a Span,
    pub arguments: &'a [Expr],
    pub targets: &'a [(Name, Option<Indices>)],
    pub names: &'a IndexSet<String>,
}

/// The labels of each argument, how many of them are rows, and the targets.
pub(crate) type Split = (Vec<Vec<Label>>, usize, Vec<Target>);

impl Written<'_> {
    pub fn split(&self) -> Result<Split> {
        if self.arguments.len() != 1 + usize::from(self.method == Method::Solve) {
            return Err(self.misused("has the wrong number of arguments"));
        }
        let open = Vec::from_iter(self.arguments.iter().map(in_written_order));
        let (matrix, others) = (&open[0], &open[open.len() - 1]);
        let parts = self.parts(matrix)?;
        let on = |part: Part| parts.iter().position(|own| *own == part).map(|target| self.labels(target));
        let (rows, columns): (Vec<Label>, Vec<Label>) = match (on(Part::Left), on(Part::Right)) {
            (Some(left), _) => matrix.iter().cloned().partition(|label| has(left, label)),
            (_, Some(right)) => matrix.iter().cloned().partition(|label| !has(right, label)),
            _ if self.method == Method::Solve => matrix.iter().cloned().partition(|label| has(others, label)),
            _ => self.split_by_semicolon(matrix)?,
        };
        let rest = Vec::from_iter(others.iter().filter(|label| !has(matrix, label)).cloned());
        let target = |(number, part): (usize, &Part)| {
            let (own, bond_first) = match part {
                Part::Left => (rows.clone(), false),
                Part::Right => (columns.clone(), true),
                Part::Whole if self.method == Method::Solve => ([&columns[..], &rest].concat(), false),
                Part::Whole => ([&rows[..], &columns].concat(), false),
                Part::Values | Part::Error => (Vec::new(), false),
            };
            let mut places = self.places(number, *part, &own, &open.concat())?;
            let labels = self.labels(number);
            if bond_first {
                places.rotate_right(1);
            } else if *part == Part::Values
                && on(Part::Left).is_some_and(|left| has(left, &labels[labels.len() - 1]))
            {
                places.reverse();
            }
            let (name, indices) = &self.targets[number];
            Ok(Target {
                name: name.clone(),
                part: *part,
                places,
                split: indices.as_ref().and_then(|own| own.split),
            })
        };
        let targets = parts.iter().enumerate().map(target).collect::<Result<_>>()?;
        let labels =
            [&columns, &rest].into_iter().take(open.len()).map(|columns| [&rows[..], columns].concat());
        Ok((labels.collect(), rows.len(), targets))
    }

    fn labels(&self, target: usize) -> &[Label] {
        self.targets[target].1.as_ref().map_or(&[], |indices| &indices.labels)
    }

    /// What each target receives.
    fn parts(&self, matrix: &[Label]) -> Result<Vec<Part>> {
        let has_error = self.method.truncates() && self.labels(self.targets.len() - 1).is_empty();
        let mut parts = match (self.method, self.targets.len() - usize::from(has_error)) {
            (Method::Eigh | Method::Eig, 3) => Method::Svd.form().1.to_vec(),
            (Method::Eigh | Method::Eig, 2) if self.labels(0).iter().any(|label| has(matrix, label)) => {
                vec![Part::Left, Part::Values]
            }
            (method, count) if count == method.form().1.len() => method.form().1.to_vec(),
            _ => return Err(self.misused("has the wrong number of targets")),
        };
        parts.extend(has_error.then_some(Part::Error));
        Ok(parts)
    }

    /// Where the target has each of `own`, and then its new labels.
    fn places(&self, target: usize, part: Part, own: &[Label], old: &[Label]) -> Result<Vec<usize>> {
        let (name, labels) = (&self.targets[target].0, self.labels(target));
        let about = |label: &Label, fault: &str| {
            Diagnostic::new(format!("label `{}` {fault} `{}`", self.names[label.id], name.text))
                .at(&label.span)
        };
        for (place, label) in labels.iter().enumerate() {
            if has(&labels[..place], label) {
                return Err(about(label, "stands twice on"));
            }
            if has(old, label) && !has(own, label) {
                return Err(about(label, "of the argument cannot also stand on").help(self.example()));
            }
        }
        let place = |label: &Label| {
            let missing =
                || about(label, "is missing from").note(&name.span, "it belongs here").help(self.example());
            labels.iter().position(|other| other.id == label.id).ok_or_else(missing)
        };
        let mut places = own.iter().map(place).collect::<Result<Vec<_>>>()?;
        places.extend((0..labels.len()).filter(|place| !has(own, &labels[*place])));
        let (allowed, words) = match part {
            Part::Left | Part::Right => (1..=1, "one new label"),
            Part::Values if self.method == Method::SvdFull => (2..=2, "two new labels"),
            Part::Values => (1..=2, "two new labels, or one for a vector"),
            Part::Error | Part::Whole => (0..=0, "no new label"),
        };
        if !allowed.contains(&(labels.len() - own.len())) {
            return Err(Diagnostic::new(format!("`{}` must have {words}", name.text))
                .at(&name.span)
                .help(self.example()));
        }
        Ok(places)
    }

    /// Where no target tells the rows from the columns.
    fn split_by_semicolon(&self, matrix: &[Label]) -> Result<(Vec<Label>, Vec<Label>)> {
        let mut written = Vec::new();
        self.arguments[0].walk(&mut |expr| {
            if let ExprKind::Tensor(_, indices) = &expr.kind {
                written.push(indices);
            }
        });
        let fits = |indices: &&Indices| {
            indices.labels.len() == matrix.len() && matrix.iter().all(|l| has(&indices.labels, l))
        };
        let mut sides = written.into_iter().chain(&self.targets[0].1).filter(fits);
        let is_halved = matrix.len() == 2 || self.method.is_square() && matrix.len().is_multiple_of(2);
        let (rows, columns) = match sides.find_map(|indices| Some(indices.labels.split_at(indices.split?))) {
            Some(sides) => sides,
            None if is_halved => matrix.split_at(matrix.len() / 2),
            None => {
                let fault = Diagnostic::new(format!(
                    "`{}` cannot tell the rows from the columns",
                    self.method.name()
                ));
                return Err(fault
                    .at(&self.arguments[0].span)
                    .help("put a `;` between them, as in `A[a b; c]`"));
            }
        };
        Ok((rows.into(), columns.into()))
    }

    fn example(&self) -> String {
        let second = if self.method == Method::Solve { ", B[a,c]" } else { "" };
        format!("its form is `{} := {}(A[a,b]{second})`", self.method.form().0, self.method.name())
    }

    fn misused(&self, fault: &str) -> Diagnostic {
        Diagnostic::new(format!("`{}` {fault}", self.method.name())).at(self.span).help(self.example())
    }
}

fn has(labels: &[Label], label: &Label) -> bool {
    labels.iter().any(|own| own.id == label.id)
}

/// The open labels of `expr`, in the order of the first tensors that have them.
fn in_written_order(expr: &Expr) -> Vec<Label> {
    let mut labels = Vec::new();
    expr.walk(&mut |part| {
        if let ExprKind::Tensor(_, indices) = &part.kind {
            for label in indices.labels.iter().filter(|label| has(&expr.open, label)) {
                labels.extend((!has(&labels, label)).then(|| label.clone()));
            }
        }
    });
    labels
}
