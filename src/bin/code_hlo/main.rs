//! `code_hlo`: print, run, plan or time a program in index notation.

mod arguments;
mod bench;
mod operands;
mod progress;
mod report;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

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
    // Random data is not Hermitian.
    (options.numbers, options.hermitian_part) = (operands.numbers(), operands.has_random());
    let types = operands.types()?;
    let types: Vec<_> = types.iter().map(|(name, ty)| (name.as_str(), ty.clone())).collect();
    let target = job.flags.target.map_or(Target::Cpu, Into::into);
    // The library's own choice for the CPU target is to call its kernels directly.
    let engine = if job.command == Command::Bench && target == Target::Cpu {
        Engine::Direct
    } else {
        Engine::Pjrt(target)
    };
    if matches!(job.command, Command::Run | Command::Bench) && notation.cuts_by_value(&types, &options)? {
        let destination = |results| report::Destination::new(job.flags.output.as_deref(), results);
        destination(notation.results().len())?;
        let named = Vec::from_iter(types.iter().map(|(name, _)| *name).zip(operands.load()?));
        let run = || engine.scope(|| notation.run(&named, &options));
        if job.command == Command::Bench {
            return Ok(report::timing(&bench::measure(Duration::ZERO, run)?, None, job.flags.json, out)?);
        }
        let results = progress::show(None, run)?;
        return destination(results.len())?.write(&results, out);
    }
    let program = notation.program(&types, &options)?;
    match job.command {
        Command::Print => {
            let module = || {
                let module = program.stablehlo(job.flags.target.map_or(Target::Portable, Into::into))?;
                job.flags.tables.iter().try_for_each(|path| report::tables(&module, path)).map(|()| module)
            };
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
            let destination = report::Destination::new(job.flags.output.as_deref(), program.results().len())?;
            let (executable, operands) = (program.load(engine)?, operands.load()?);
            // Only the CPU target's kernels count their work.
            let work = (target == Target::Cpu).then(|| executable.multiply_adds());
            let results = progress::show(work, || executable.run(&operands))?;
            destination
                .write(&Vec::from_iter(program.results().map(|(name, _)| name.into()).zip(results)), out)?;
        }
        Command::Bench => {
            // Loading comes first, because it refuses what is too large before any data is made.
            let start = Instant::now();
            let (executable, loading) = (program.load(engine)?, start.elapsed());
            let operands = operands.load()?;
            let timing = bench::measure(loading, || executable.run(&operands))?;
            report::timing(&timing, Some(&program.cost()), job.flags.json, out)?;
        }
    }
    Ok(())
}
