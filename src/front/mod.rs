//! From source text and operand types to the IR.

mod derivatives;
mod diagonal;
mod expression;
mod factorization;
mod factors;
mod functions;
mod numbers;
mod product;
mod settings;
mod site;
mod staged;
mod stages;
mod statement;
mod symmetric;

use std::io::Read;
use std::sync::Arc;

use tensorhlo_grammar::{self as ast, Diagnostic, Einsum, Factorization, Item};

pub(crate) use self::settings::Known;
pub(crate) use self::stages::{Stages, Wanted};

use self::derivatives::{COTANGENT, TANGENT};
pub use self::site::Site;
pub(crate) use self::staged::Staged;
use crate::cache::Cache;
use crate::ir::{Program, Source};
use crate::role::OperandType;
use crate::truncation::Truncation;
use crate::types::{DType, Kind, Number};
use crate::{Error, Result};

/// A parsed program. It becomes a [`Program`] once the types of its operands are known.
///
/// ```
/// use tensorhlo::{Notation, Options, Target, Type};
///
/// let notation = Notation::parse("y[i] := A[i,j] * x[j]")?;
/// let (a, x): (Type, Type) = ("f64[2,3]".parse()?, "f64[3]".parse()?);
/// let program = notation.program(&[("A", a.into()), ("x", x.into())], &Options::default())?;
/// assert!(program.stablehlo(Target::Portable)?.to_string().contains("dot_general"));
/// # Ok::<(), tensorhlo::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Notation {
    source: Arc<Source>,
    form: Form,
}

#[derive(Clone, Debug)]
enum Form {
    Statements(ast::Program),
    Einsum(Einsum),
}

impl Form {
    fn items(&self) -> &[Item] {
        if let Self::Statements(program) = self { &program.items } else { &[] }
    }

    fn factorizations(&self) -> impl Iterator<Item = &Factorization> {
        self.items()
            .iter()
            .filter_map(|item| if let Item::Factorization(own) = item { Some(own) } else { None })
    }
}

/// How a program is built.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The contraction order, in opt_einsum's format. It applies to each product of as many tensors as it joins.
    pub path: Option<Vec<Vec<usize>>>,
    /// The effort to spend on the order of each large product: about this long on two cores. The same effort
    /// always finds the same order. By default it follows the cost of the product.
    pub search_seconds: Option<f64>,
    /// The bytes that intermediates may take at once. A program that needs more is computed in slices.
    /// [`Program::load`] does the same with the machine's memory as the limit.
    pub memory_limit: Option<u64>,
    /// Carries decimal exponents apart, for values that no float can hold. Each result `x` then has a largest
    /// magnitude of 1, and is followed by the scalar `x_log10`. A tensor has one exponent, and it is an error if
    /// elements too small for that may decide a result.
    pub split_exponent: bool,
    /// Adds the result `grad_A` for each operand named here, or for all if the list is empty. The cotangent of a
    /// result `C` is the operand `cotangent_C`; if there is none for any result, it is all ones.
    pub grad: Option<Vec<String>>,
    /// Adds the result `jvp_C` for each result `C`, gradients included: its tangent, when the operands named here
    /// move (all, if the list is empty). The tangent of `A` is the operand `tangent_A`, or likewise all ones.
    pub jvp: Option<Vec<String>>,
    /// For [`Notation::program`], the values of the operands that settings name, such as the `D` of `rank=D`.
    pub numbers: Vec<(String, Number)>,
    /// `eigh` takes the Hermitian part of any matrix, instead of refusing one that is not Hermitian.
    pub hermitian_part: bool,
    /// The same, but only for matrices that are computed from these operands.
    pub hermitian_part_from: Vec<String>,
}

impl Options {
    fn is_derivative(&self) -> bool {
        self.grad.is_some() || self.jvp.is_some()
    }

    /// True if it needs all stages as one program.
    pub(crate) fn reworks_whole(&self) -> bool {
        self.is_derivative() || self.split_exponent
    }
}

impl Known for (&[(&str, OperandType)], &Options) {
    fn ty(&self, name: &str) -> Option<OperandType> {
        Some(self.0.iter().find(|(own, _)| ast::normalize(own) == name)?.1.clone())
    }

    fn number(&self, name: &str) -> Option<Number> {
        Some(self.1.numbers.iter().find(|(own, _)| ast::normalize(own) == name)?.1)
    }
}

/// Which values a program returns.
#[derive(Clone, Copy)]
pub(crate) enum Outputs {
    /// The names after `return`, or else the targets of the last line.
    Results,
    /// As `tensor!` needs them: the results that are new, then every operand that was written.
    ResultsAndUpdates,
}

impl Notation {
    /// Parses index notation, such as `C[i,j] := A[i,k] * B[k,j]`.
    pub fn parse(text: &str) -> Result<Self> {
        Self::new(text, None, ast::parse(text).map(Form::Statements))
    }

    /// For text that the library has written, which would tell a user nothing if a factorization in it fails.
    pub(crate) fn internal(text: &str) -> Result<Self> {
        Ok(Self { source: Source::new(text, None, Vec::new()), ..Self::parse(text)? })
    }

    /// For such text that is made again and again.
    pub(crate) fn cached(text: &str) -> Result<Arc<Self>> {
        static KNOWN: Cache<Notation, String> = Cache::new();
        KNOWN.get(text).map_or_else(|| Ok(KNOWN.put(text.into(), Self::internal(text)?, 0)), Ok)
    }

    /// Parses an einsum string with NumPy's meaning, such as `ik,kj->ij`.
    pub fn einsum(text: &str) -> Result<Self> {
        Self::new(text, None, Einsum::parse(text).map(Form::Einsum))
    }

    /// Parses the index notation in a file, which errors then name.
    pub fn read(path: impl AsRef<std::path::Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = |file: std::fs::File| std::io::read_to_string(file.take(2 * ast::MAX_SOURCE as u64));
        let text = std::fs::File::open(path).and_then(read).map_err(crate::files::in_file(path))?;
        Self::new(&text, Some(path.display().to_string()), ast::parse(&text).map(Form::Statements))
    }

    fn new(text: &str, file: Option<String>, form: Result<Form, Diagnostic>) -> Result<Self> {
        let form = form.map_err(|fault| Error::Notation(fault.render(text, file.as_deref())))?;
        let statements = form.factorizations().map(|own| own.statement.clone()).collect();
        Ok(Self { source: Source::new(text, file, statements), form })
    }

    /// True if the program names this operand, or takes its name for a constant such as `pi`. An einsum string names none.
    pub fn names(&self, operand: &str) -> bool {
        let name = ast::normalize(operand);
        let Form::Statements(program) = &self.form else { return false };
        program.operands().iter().any(|own| own.name.text == name)
            || program.constants.iter().any(|constant| constant.text == name)
            || name == ast::CROSSING && program.has_crossing()
    }

    /// The operands that the program writes to, but does not return.
    pub fn unreturned(&self) -> Vec<String> {
        let Form::Statements(program) = &self.form else { return Vec::new() };
        let is_lost = |operand: &ast::Operand| {
            operand.updated && operand.required && !self.results().contains(&&*operand.name.text)
        };
        program.operands().into_iter().filter(is_lost).map(|operand| operand.name.text).collect()
    }

    /// The names of the results, without any derivatives.
    pub fn results(&self) -> Vec<&str> {
        match &self.form {
            Form::Statements(program) => program.results().iter().map(|name| &*name.text).collect(),
            Form::Einsum(_) => vec![ast::UNNAMED],
        }
    }

    /// Checks the shapes, orders the products and builds the IR.
    ///
    /// The program takes its operands in the order given here. An einsum string matches them by position, and
    /// uses the names in errors only.
    pub fn program(&self, operands: &[(&str, OperandType)], options: &Options) -> Result<Program> {
        let stages = Stages { truncations: &self.truncations(&(operands, options))?, ..Stages::default() };
        Ok(self.lower(operands, options, Outputs::Results, stages)?.finished().into_owned())
    }

    /// True if a truncation depends on the values. Then there is no one [`Program`], and [`Notation::run`] is needed.
    pub fn cuts_by_value(&self, operands: &[(&str, OperandType)], options: &Options) -> Result<bool> {
        let has_symmetry = operands.iter().any(|(_, ty)| matches!(ty, OperandType::Symmetric(..)));
        Ok(self
            .truncations(&(operands, options))?
            .iter()
            .any(|truncation| !truncation.outline().is_fixed(has_symmetry)))
    }

    pub(crate) fn text(&self) -> &str {
        &self.source.text
    }

    /// One for each factorization.
    pub(crate) fn truncations(&self, known: &dyn Known) -> Result<Vec<Truncation>> {
        let mut truncations = Vec::new();
        for (line, item) in self.form.items().iter().enumerate() {
            if let Item::Factorization(own) = item {
                let named =
                    |name: &_| numbers::value_after(&self.source, &self.form.items()[..line], name, known);
                truncations
                    .push(settings::truncation(own, known, named).map_err(|fault| self.error(&fault))?);
            }
        }
        Ok(truncations)
    }

    /// True if the operands' types alone do not tell which program runs.
    pub(crate) fn depends_on_numbers(&self, truncations: &[Truncation], has_symmetry: bool) -> bool {
        self.form.factorizations().flat_map(|own| &own.settings).any(|(_, value)| value.name().is_some())
            || truncations.iter().any(|truncation| !truncation.outline().is_fixed(has_symmetry))
    }

    pub(crate) fn needs_fixed_rank(
        &self,
        factorization: usize,
        truncation: &Truncation,
        place: &str,
    ) -> Error {
        self.error(&stages::needs_fixed_rank(
            self.form.factorizations().nth(factorization).expect("it has a cut"),
            truncation,
            place,
        ))
    }

    fn error(&self, fault: &Diagnostic) -> Error {
        Error::Notation(fault.render(self.text(), self.source.file.as_deref()))
    }

    /// The program keeps its marks, and can be differentiated, unless it is sliced or has its exponents split.
    pub(crate) fn lower(
        &self,
        operands: &[(&str, OperandType)],
        options: &Options,
        outputs: Outputs,
        stages: Stages,
    ) -> Result<Program> {
        let names: Vec<String> = operands.iter().map(|(name, _)| ast::normalize(name)).collect();
        let mut all: Vec<_> = names.iter().zip(operands).map(|(name, (_, ty))| (name.as_str(), ty)).collect();
        let (is_derivative, is_whole) = (options.is_derivative(), stages.wanted == Wanted::Whole);
        // `alpha=2` means a real number if it meets any, and then has a derivative.
        if is_derivative
            && all.iter().any(|(_, ty)| {
                ty.dtype().kind() != Kind::Integer
                    || all.iter().all(|(_, ty)| matches!(ty, OperandType::Number(_)))
            })
        {
            all.iter_mut()
                .filter(|(_, ty)| **ty == OperandType::Number(DType::I64))
                .for_each(|(_, ty)| *ty = &OperandType::Number(DType::F64));
        }
        let is_seed = |name: &str| {
            is_derivative && (name.starts_with(TANGENT) || name.starts_with(COTANGENT)) && !self.names(name)
        };
        // A stage is given the seeds too, and leaves them alone.
        let operands: Vec<_> = all.iter().copied().filter(|(name, _)| !is_whole || !is_seed(name)).collect();
        let lowered = match &self.form {
            Form::Statements(program) => {
                statement::lower(&self.source, program, &operands, options, outputs, stages)
            }
            Form::Einsum(einsum) => {
                let shapes: Vec<_> = operands.iter().map(|(name, ty)| (*name, ty.shape())).collect();
                einsum.program(&shapes).and_then(|program| {
                    statement::lower(&self.source, &program, &operands, options, outputs, stages)
                })
            }
        };
        // Slicing comes after differentiation, so that derivatives obey the limit too.
        let mut program = lowered.map_err(|fault| self.error(&fault))?.simplify();
        if is_derivative && is_whole {
            program = program.differentiate(&all, options)?.simplify();
        }
        if let Some(limit) = options.memory_limit {
            program = program.finished().within(limit as f64)?.into_owned();
        }
        Ok(if options.split_exponent && is_whole { program.finished().split_exponents() } else { program })
    }
}
