//! An MLIR module of one function, and its two printed forms.

use std::fmt;

use indexmap::IndexSet;

use crate::ir::{Location, Program};
use crate::types::{DType, Number, Type, join};

/// A StableHLO module. `Display` prints it in the usual form.
#[derive(Clone, Debug)]
pub struct Module {
    /// For the reader: the names of operands and results, and what a tool must supply.
    heading: String,
    arguments: Vec<Ssa>,
    body: Block,
    results: Vec<Ssa>,
    /// Each argument of several elements gives its memory to the result in the same place.
    is_in_place: bool,
}

/// The operations of a function or of a loop's body.
#[derive(Clone, Debug, Default)]
pub(super) struct Block {
    /// Keeps its names apart from those of the blocks around it.
    prefix: String,
    /// The number of results of each operation, and its text in the usual and in the generic form.
    operations: IndexSet<(usize, [String; 2])>,
    locations: Vec<Location>,
    /// That of the operations to come.
    pub location: Location,
    /// Each matrix routine carries the text of its statement, for the message if it fails.
    pub names_statements: bool,
    /// Data that `main` takes after the operands. Only a function's own block has any.
    tables: IndexSet<(Type, Vec<u8>)>,
}

const USUAL: usize = 0;
const GENERIC: usize = 1;

/// A value in a module.
#[derive(Clone, Debug)]
pub(super) struct Ssa {
    name: String,
    pub ty: Type,
    /// The elements are `i1`, whatever `ty` says.
    pub is_mask: bool,
}

impl Module {
    /// `lower` is given the arguments of `program`, which have these `types`, and returns its results.
    pub(super) fn new(
        program: &Program,
        types: impl Iterator<Item = Type>,
        lower: impl FnOnce(&mut Block, &[Ssa]) -> Vec<Ssa>,
    ) -> Self {
        let mut body = Block::default();
        let mut arguments = body.arguments(types);
        let mut operands = join(program.operands().map(|(name, _)| name.escape_debug()), ", ");
        let names = join(program.results().map(|(name, _)| name.escape_debug()), ", ");
        let results = lower(&mut body, &arguments);
        for (number, (ty, _)) in body.tables.iter().enumerate() {
            arguments.push(table(number, ty));
            operands += &format!("{}table{number}", if operands.is_empty() { "" } else { ", " });
        }
        let mut heading = format!("({operands}) -> ({names})");
        if let targets @ [_, ..] = &body.targets()[..] {
            heading += &format!("\n  // needs the custom calls {}", targets.join(", "));
        }
        Self { heading, arguments, body, results, is_in_place: false }
    }

    pub(super) fn in_place(self) -> Self {
        Self { is_in_place: true, ..self }
    }

    pub(crate) fn table_data(&self) -> impl Iterator<Item = (&Type, &[u8])> {
        self.body.tables.iter().map(|(ty, bytes)| (ty, &bytes[..]))
    }

    pub(crate) fn has_custom_call(&self) -> bool {
        !self.body.targets().is_empty()
    }

    /// The generic form, which MLIR tools read without knowing the StableHLO dialect. On the portable target, each
    /// operation has the location of its labels in the source.
    pub fn generic(&self) -> String {
        let signature = format!("({}) -> ({})", types(&self.arguments), types(&self.results));
        let region = self.body.region(&self.arguments, "func.return", &self.results, GENERIC);
        let function = format!(
            "\"func.func\"() <{{function_type = {signature}, sym_name = \"main\"}}> ({region}) : () -> ()"
        );
        format!("\"builtin.module\"() ({{\n  // {}\n{}}}) : () -> ()\n", self.heading, indent(&function))
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let results = types(&self.results);
        let returned = if self.results.len() == 1 { results.clone() } else { format!("({results})") };
        writeln!(f, "module {{\n  // {}", self.heading)?;
        let parameter = |(k, x): (usize, &Ssa)| {
            let alias =
                (self.is_in_place && x.ty.len() > 1).then(|| format!(" {{tf.aliasing_output = {k} : i32}}"));
            parameters(std::slice::from_ref(x)) + &alias.unwrap_or_default()
        };
        writeln!(
            f,
            "  func.func @main({}) -> {returned} {{",
            join(self.arguments.iter().enumerate().map(parameter), ", ")
        )?;
        f.write_str(&indent(&indent(&self.body.lines(USUAL))))?;
        writeln!(f, "    return {} : {results}\n  }}\n}}", join(&self.results, ", "))
    }
}

impl Block {
    /// Appends an operation, unless an equal one is there already, and returns its results.
    pub fn push(&mut self, texts: [String; 2], results: &[Type]) -> Vec<Ssa> {
        let (number, is_new) = self.operations.insert_full((results.len(), texts));
        self.locations.extend(is_new.then(|| self.location.clone()));
        let name = format!("%{}{number}", self.prefix);
        let name = |i| if results.len() == 1 { name.clone() } else { format!("{name}#{i}") };
        results
            .iter()
            .enumerate()
            .map(|(i, ty)| Ssa { name: name(i), ty: ty.clone(), is_mask: false })
            .collect()
    }

    /// An argument that always has these elements. XLA would be slow to compile them as a constant.
    pub fn table(&mut self, ty: Type, elements: impl Iterator<Item = Number>) -> Ssa {
        let mut bytes = Vec::with_capacity(ty.byte_len());
        elements.for_each(|number| {
            bytes.extend_from_slice(&bytemuck::bytes_of(&ty.dtype.cell(number))[..ty.dtype.size()])
        });
        table(self.tables.insert_full((ty.clone(), bytes)).0, &ty)
    }

    /// A region of an operation of this block, in both forms. `build` is given its arguments, and returns its results.
    pub fn nested(&self, types: &[Type], build: impl FnOnce(&mut Self, &[Ssa]) -> Vec<Ssa>) -> [String; 2] {
        let mut inner = Self {
            prefix: format!("{}r", self.prefix),
            names_statements: self.names_statements,
            ..Self::default()
        };
        let arguments = inner.arguments(types.iter().cloned());
        let results = build(&mut inner, &arguments);
        assert!(inner.tables.is_empty(), "block operations are never sliced");
        [USUAL, GENERIC].map(|form| inner.region(&arguments, "stablehlo.return", &results, form))
    }

    /// Of its custom calls, also within loops.
    fn targets(&self) -> Vec<&str> {
        let calls = self.operations.iter().flat_map(|(_, texts)| texts[USUAL].split("custom_call @").skip(1));
        IndexSet::<_>::from_iter(calls.filter_map(|call| call.split('(').next())).into_iter().collect()
    }

    fn arguments(&self, types: impl Iterator<Item = Type>) -> Vec<Ssa> {
        types
            .enumerate()
            .map(|(i, ty)| Ssa { name: format!("%{}arg{i}", self.prefix), ty, is_mask: false })
            .collect()
    }

    fn lines(&self, form: usize) -> String {
        let line = |(i, (count, texts)): (usize, &(usize, [String; 2]))| {
            let count = if *count == 1 { String::new() } else { format!(":{count}") };
            let location = if form == GENERIC { location(&self.locations[i]) } else { String::new() };
            format!("%{}{i}{count} = {}{location}\n", self.prefix, texts[form])
        };
        self.operations.iter().enumerate().map(line).collect()
    }

    fn region(&self, arguments: &[Ssa], terminator: &str, results: &[Ssa], form: usize) -> String {
        let label =
            if arguments.is_empty() { String::new() } else { format!("^bb0({}):\n", parameters(arguments)) };
        let end = format!("\"{terminator}\"({}) : ({}) -> ()", join(results, ", "), types(results));
        format!("{{\n{label}{}}}", indent(&(self.lines(form) + &end)))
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

fn table(number: usize, ty: &Type) -> Ssa {
    Ssa { name: format!("%table{number}"), ty: ty.clone(), is_mask: false }
}

fn location(location: &Location) -> String {
    let word = |(word, file, [line, column]): (&str, Option<&str>, [usize; 2])| {
        format!("{}({}:{line}:{column})", quoted(word), quoted(file.unwrap_or("<notation>")))
    };
    match &Vec::from_iter(location.words().map(word))[..] {
        [] => String::new(),
        [only] => format!(" loc({only})"),
        several => format!(" loc(fused[{}])", several.join(", ")),
    }
}

/// A string literal of MLIR.
fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        _ if c.is_control() || c == '"' || c == '\\' => {
            join(c.to_string().bytes().map(|byte| format!("\\{byte:02X}")), "")
        }
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escaped)))
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

fn parameters(values: &[Ssa]) -> String {
    join(values.iter().map(|value| format!("{value}: {}", value.mlir_type())), ", ")
}

pub(super) fn types<'a>(values: impl IntoIterator<Item = &'a Ssa>) -> String {
    join(values.into_iter().map(Ssa::mlir_type), ", ")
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
