//! The command line.

use std::io::Write;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{CommandFactory, Parser, ValueEnum, ValueHint};

use crate::Failure;

/// In place of a file, this means the standard input or output.
pub const STANDARD_STREAM: &str = "-";

const USAGE: &str = "code_hlo       SOURCE OPERAND...  [--emit FORM]            print the module
       code_hlo run   SOURCE OPERAND...  [-o OUT.npy|OUT.npz]     run it
       code_hlo plan  SOURCE OPERAND...  [--json] [--svg FILE]    show order, cost and memory
       code_hlo bench SOURCE OPERAND...  [--json]                 time it
       code_hlo devices                                           list the devices
       code_hlo --completions SHELL                               print a script for a shell";

const FORMS: &str = "\
SOURCE   'C[i,j] := A[i,k]*B[k,j]'  |  -f program.tensor  |  --einsum=ik,kj->ij
OPERAND  A=f64[5,5]  |  A=a.npy  |  alpha=2.5  |  beta=1/3  |  data.npz (binds its arrays by name)
         With --einsum they come in order and without names. A bare type gets random data.
         A file may be a pipe, and - is the standard input or output.
         The types are f16 bf16 f32 f64 c64 c128 i32 i64.";

const COMMANDS: [(&str, Command); 4] = [
    ("run", Command::Run),
    ("plan", Command::Plan),
    ("bench", Command::Bench),
    ("devices", Command::Devices),
];

/// Compiles tensor index notation to StableHLO, and runs it.
#[derive(Parser)]
#[command(name = "code_hlo", version, override_usage = USAGE, after_help = FORMS, arg_required_else_help = true)]
pub struct Flags {
    /// The command, the source and the operands
    #[arg(hide = true, allow_negative_numbers = true, value_hint = ValueHint::FilePath)]
    words: Vec<String>,
    /// Read the program from a file
    #[arg(short, long, value_name = "FILE", conflicts_with = "einsum")]
    pub file: Option<PathBuf>,
    /// Take the program from a NumPy einsum string
    #[arg(long, value_name = "STRING", allow_hyphen_values = true)]
    pub einsum: Option<String>,
    /// What to print [default: stablehlo]
    #[arg(long, value_name = "FORM")]
    pub emit: Option<Emit>,
    /// Write the results to a file instead of printing them
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
    /// Plain StableHLO, or calls into the CPU kernels [default: portable to print, cpu to run]
    #[arg(long)]
    pub target: Option<Target>,
    /// Where to run: cpu, gpu, gpu:1, several as in gpu:0,1 or gpu:all, or the path of a PJRT plugin
    #[arg(long, default_value = "cpu")]
    pub device: String,
    /// The contraction order in opt_einsum's format, such as '[[0,1],[0,1]]'
    #[arg(long)]
    pub path: Option<Path>,
    /// The effort to spend on the order of each large product [default: by its cost]
    #[arg(long, value_name = "S", value_parser = seconds)]
    pub search_seconds: Option<f64>,
    /// Compute in slices, so that intermediates stay below this, such as 2GiB [default: what the machine has]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
    pub memory_limit: Option<u64>,
    /// Carry exponents apart: each result X comes with X_log10, and stands for X * 10^X_log10
    #[arg(long)]
    pub split_exponent: bool,
    /// Add the gradients grad_A, … for these operands [default: all]
    #[arg(long, value_name = "A,B", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    pub grad: Option<Vec<String>>,
    /// The cotangent for --grad: an .npy, an .npz with one for each result, or a type [default: all ones]
    #[arg(long, value_name = "FILE", requires = "grad", allow_negative_numbers = true)]
    pub cotangent: Option<String>,
    /// Add the tangents jvp_C, … when these operands move along the operands tangent_A, … [default: all, along ones]
    #[arg(long, value_name = "A,B", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    pub jvp: Option<Vec<String>>,
    /// Write the tables that a printed module of symmetric tensors takes after its operands
    #[arg(long, value_name = "FILE.npz")]
    pub tables: Option<PathBuf>,
    /// Draw each network and its contraction tree
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Print the script that completes this command in a shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<clap_complete::Shell>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Print,
    Run,
    Plan,
    Bench,
    Devices,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Emit {
    Stablehlo,
    Generic,
    /// With the feature `mlir`
    Bytecode,
    Ir,
    Notation,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Target {
    Portable,
    Cpu,
}

#[derive(Clone)]
pub struct Path(pub Vec<Vec<usize>>);

pub struct Job {
    pub command: Command,
    /// Empty if a flag gives the program.
    pub source: String,
    pub operands: Vec<String>,
    pub flags: Flags,
}

/// The command is a plain word rather than a clap subcommand, so that options may also come before it.
pub fn parse() -> Result<Job, Failure> {
    let mut flags = Flags::parse();
    if let Some(shell) = flags.completions {
        let (mut command, mut script) = (Flags::command(), Vec::new());
        // As subcommands, the commands are completed too.
        let options = Vec::from_iter(command.get_arguments().cloned());
        command = command.subcommands(COMMANDS.map(|(name, _)| clap::Command::new(name).args(&options)));
        clap_complete::generate(shell, &mut command.disable_help_subcommand(true), "code_hlo", &mut script);
        std::io::stdout().write_all(&script)?;
        std::process::exit(0);
    }
    let mut words = std::mem::take(&mut flags.words).into_iter().peekable();
    let command = COMMANDS
        .into_iter()
        .find(|(name, _)| words.next_if_eq(name).is_some())
        .map_or(Command::Print, |(_, c)| c);
    let is_host =
        tensorhlo::Device::names_host(&flags.device).map_err(|error| Failure::Usage(error.to_string()))?;
    let misplaced = [
        (matches!(flags.target, Some(Target::Cpu)) && !is_host, "--target cpu runs only on --device cpu"),
        (command == Command::Devices && words.peek().is_some(), "`devices` takes no arguments"),
        (flags.emit.is_some() && command != Command::Print, "--emit is for printing, without a command"),
        (flags.tables.is_some() && command != Command::Print, "--tables is for printing, without a command"),
        (flags.svg.is_some() && command != Command::Plan, "--svg goes with `plan`"),
        (flags.output.is_some() && command != Command::Run, "-o goes with `run`"),
        (
            flags.json && !matches!(command, Command::Plan | Command::Bench),
            "--json goes with `plan` and `bench`",
        ),
    ];
    if let Some((_, rule)) = misplaced.into_iter().find(|(broken, _)| *broken) {
        return Err(Failure::Usage(rule.into()));
    }
    let source = if command == Command::Devices || flags.file.is_some() || flags.einsum.is_some() {
        Some(String::new())
    } else {
        words.next()
    };
    let source = source.ok_or_else(|| Failure::Usage(format!("there is no program\n\n{FORMS}")))?;
    Ok(Job { command, source, operands: words.collect(), flags })
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|seconds: &f64| seconds.is_finite() && *seconds >= 0.0)
        .ok_or("not a number of seconds")
}

impl From<Target> for tensorhlo::Target {
    fn from(target: Target) -> Self {
        match target {
            Target::Portable => Self::Portable,
            Target::Cpu => Self::Cpu,
        }
    }
}

impl FromStr for Path {
    type Err = &'static str;

    /// Takes JSON, and also a list of tuples as Python prints it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let json = text.replace(",)", ")").replace('(', "[").replace(')', "]");
        serde_json::from_str(&json).map(Self).map_err(|_| "a path is a list of steps, such as [[0,1],[0,1]]")
    }
}
