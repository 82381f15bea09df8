//! `code_hlo`: print, run, plan or time a program in index notation.

mod arguments;
mod bench;
mod operands;
mod progress;
mod report;

use std::io::{self, Write};
use std::process::ExitCode;

use arguments::{Command, Emit, Job};
use operands::Operands;
use tensorhlo::{Engine, Notation, Options, Target};

/// Why the command stops early.
enum Failure {
    /// The command line is wrong.
    Usage(String),
    Failed(tensorhlo::Error),
    Output(io::Error),
}

impl From<tensorhlo::Error> for Failure {
    fn from(error: tensorhlo::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

fn main() -> ExitCode {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let outcome = arguments::parse().and_then(|job| execute(&job, &mut out)).and_then(|()| Ok(out.flush()?));
    let (code, message) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        // The reader has seen enough, as with `| head`.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
        Err(Failure::Output(error)) => (1, format!("cannot write the output: {error}")),
        Err(Failure::Failed(error)) => (1, error.to_string()),
        Err(Failure::Usage(message)) => (2, message),
    };
    let _ = writeln!(io::stderr(), "error: {message}");
    ExitCode::from(code)
}

fn execute(job: &Job, out: &mut impl Write) -> Result<(), Failure> {
    let notation = match (&job.flags.einsum, &job.flags.file) {
        (Some(text), _) => Notation::einsum(text)?,
        (_, Some(path)) => Notation::read(path)?,
        _ => Notation::parse(&job.source)?,
    };
    for name in notation.unreturned() {
        let _ =
            writeln!(io::stderr(), "note: `{name}` is written, but is a result only if `return` names it");
    }
    let mut operands = Operands::find(job, &notation)?;
    let mut options = Options::default();
    options.path = job.flags.path.clone().map(|path| path.0);
    (options.search_seconds, options.memory_limit) = (job.flags.search_seconds, job.flags.memory_limit);
    options.split_exponent = job.flags.split_exponent;
    (options.grad, options.jvp) = (job.flags.grad.clone(), job.flags.jvp.clone());
    let types = operands.types()?;
    let types: Vec<_> = types.iter().map(|(name, ty)| (name.as_str(), ty.clone())).collect();
    let program = notation.program(&types, &options)?;
    match job.command {
        Command::Print => {
            let module = || program.stablehlo(job.flags.target.map_or(Target::Portable, Into::into));
            match job.flags.emit.unwrap_or(Emit::Stablehlo) {
                Emit::Stablehlo => write!(out, "{}", module()?)?,
                Emit::Generic => write!(out, "{}", module()?.generic())?,
                Emit::Ir => write!(out, "{program}")?,
                Emit::Notation => write!(out, "{}", program.notation()?)?,
            }
        }
        Command::Plan => {
            job.flags.svg.iter().try_for_each(|path| program.write_svg(path))?;
            report::plan(&program.cost(), job.flags.json, out)?;
        }
        Command::Run => {
            let destination = report::Destination::new(job.flags.output.as_deref(), &program)?;
            let target = job.flags.target.map_or(Target::Cpu, Into::into);
            let (executable, operands) = (program.load(Engine::Pjrt(target))?, operands.load()?);
            // Only the CPU target's kernels count their work.
            let work = (target == Target::Cpu).then(|| executable.multiply_adds());
            destination.write(&program, &progress::show(work, || executable.run(&operands))?, out)?;
        }
        Command::Bench => {
            // The library's own choice for the CPU target is to call its kernels directly.
            let is_portable = job.flags.target.map(Into::into) == Some(Target::Portable);
            let engine = if is_portable { Engine::Pjrt(Target::Portable) } else { Engine::Direct };
            let timing = bench::measure(|| program.load(engine), || operands.load())?;
            report::timing(&timing, &program.cost(), job.flags.json, out)?;
        }
    }
    Ok(())
}
