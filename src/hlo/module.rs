//! An MLIR module of one function, and its two printed forms.

use std::fmt::{self, Write};

use indexmap::IndexSet;

use crate::ir::Program;
use crate::types::{DType, Type, join};

/// A StableHLO module. `Display` prints it in the usual form.
#[derive(Clone, Debug)]
pub struct Module {
    /// The names of operands and results, for the reader.
    heading: String,
    arguments: Vec<Ssa>,
    operations: IndexSet<Operation>,
    pub(super) results: Vec<Ssa>,
}

/// A value in a module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ssa {
    name: String,
    pub ty: Type,
    /// The elements are `i1`, whatever `ty` says.
    pub is_mask: bool,
}

/// An operation with one result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Operation {
    pub name: &'static str,
    pub operands: Vec<Ssa>,
    pub result: String,
    /// What follows the name in the usual form, if the operation has one.
    pub usual: Option<String>,
    /// What stands between operands and type in the generic form.
    pub generic: String,
}

impl Module {
    /// A module with the arguments of `program`, and no operations yet.
    pub(super) fn new(program: &Program) -> Self {
        let argument = |(i, (_, ty)): (usize, (_, &Type))| Ssa {
            name: format!("%arg{i}"),
            ty: ty.clone(),
            is_mask: false,
        };
        let operands = join(program.operands().map(|(name, _)| name.escape_debug()), ", ");
        let results = join(program.results().map(|(name, _)| name.escape_debug()), ", ");
        Self {
            heading: format!("({operands}) -> ({results})"),
            arguments: program.operands().enumerate().map(argument).collect(),
            operations: IndexSet::new(),
            results: Vec::new(),
        }
    }

    pub(super) fn argument(&self, index: usize) -> Ssa {
        self.arguments[index].clone()
    }

    /// Appends an operation, unless an equal one is there already.
    pub(super) fn push(&mut self, operation: Operation, ty: Type) -> Ssa {
        let is_mask = operation.result.ends_with("i1>");
        Ssa { name: format!("%{}", self.operations.insert_full(operation).0), ty, is_mask }
    }

    /// The generic form, which MLIR tools read without knowing the StableHLO dialect.
    pub fn generic(&self) -> String {
        let mut text = String::new();
        self.write_generic(&mut text).expect("a string takes any text");
        text
    }

    fn write_generic(&self, f: &mut String) -> fmt::Result {
        let (arguments, results) = (types(&self.arguments), types(&self.results));
        writeln!(f, "\"builtin.module\"() ({{\n  // {}", self.heading)?;
        writeln!(
            f,
            "  \"func.func\"() <{{function_type = ({arguments}) -> ({results}), sym_name = \"main\"}}> ({{"
        )?;
        if !self.arguments.is_empty() {
            writeln!(f, "  ^bb0({}):", self.parameters())?;
        }
        for (i, operation) in self.operations.iter().enumerate() {
            writeln!(f, "    %{i} = {}", operation.generic_form())?;
        }
        writeln!(f, "    \"func.return\"({}) : ({results}) -> ()", join(&self.results, ", "))?;
        writeln!(f, "  }}) : () -> ()\n}}) : () -> ()")
    }

    fn parameters(&self) -> String {
        join(self.arguments.iter().map(|argument| format!("{argument}: {}", argument.mlir_type())), ", ")
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let results = types(&self.results);
        let returned = if self.results.len() == 1 { results.clone() } else { format!("({results})") };
        writeln!(f, "module {{\n  // {}", self.heading)?;
        writeln!(f, "  func.func @main({}) -> {returned} {{", self.parameters())?;
        for (i, operation) in self.operations.iter().enumerate() {
            match &operation.usual {
                Some(usual) => writeln!(f, "    %{i} = stablehlo.{}{usual}", operation.name)?,
                None => writeln!(f, "    %{i} = {}", operation.generic_form())?,
            }
        }
        writeln!(f, "    return {} : {results}\n  }}\n}}", join(&self.results, ", "))
    }
}

impl Operation {
    pub fn signature(&self) -> String {
        format!("({}) -> {}", types(&self.operands), self.result)
    }

    fn generic_form(&self) -> String {
        format!(
            "\"stablehlo.{}\"({}){} : {}",
            self.name,
            join(&self.operands, ", "),
            self.generic,
            self.signature()
        )
    }
}

impl Ssa {
    pub fn mlir_type(&self) -> String {
        if self.is_mask { mask_type(&self.ty.shape) } else { tensor_type(&self.ty) }
    }
}

impl fmt::Display for Ssa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn types(values: &[Ssa]) -> String {
    join(values.iter().map(Ssa::mlir_type), ", ")
}

pub(super) fn tensor_type(ty: &Type) -> String {
    match ty.dtype {
        DType::C64 | DType::C128 => shaped(&ty.shape, &format!("complex<{}>", ty.dtype.real())),
        other => shaped(&ty.shape, &other.to_string()),
    }
}

pub(super) fn mask_type(shape: &[usize]) -> String {
    shaped(shape, "i1")
}

fn shaped(shape: &[usize], element: &str) -> String {
    format!("tensor<{}{element}>", join(shape.iter().map(|extent| format!("{extent}x")), ""))
}
