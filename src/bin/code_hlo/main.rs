//! `code_hlo`: print, run, plan or time a program in index notation.

mod arguments;
mod bench;
mod operands;
mod output;
mod progress;
mod report;

use std::fmt;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use arguments::{Command, Emit, Job, STANDARD_STREAM};
use operands::Operands;
use output::Destination;
use tensorhlo::{Device, Engine, Error, Notation, Options, Ranks, Target, Tensor};

/// XLA's time to compile grows with the square of the calls, so for more than these `run` calls the kernels itself.
const LONG: usize = 500;

/// Why the command stops early.
enum Failure {
    /// The command line is wrong.
    Usage(String),
    Failed(Error),
    Output(io::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Usage(message) => f.write_str(message),
            Self::Failed(error) => error.fmt(f),
            Self::Output(error) => write!(f, "cannot write the output: {error}"),
        }
    }
}

fn main() -> ExitCode {
    quieten_plugins();
    match arguments::parse().and_then(|job| perform(&job)) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as with `| head`.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(failure) => {
            let _ = writeln!(io::stderr(), "error: {failure}");
            ExitCode::from(if let Failure::Usage(_) = failure { 2 } else { 1 })
        }
    }
}

/// The GPU plugins would log their progress. Their warnings stay.
#[allow(unsafe_code)]
fn quieten_plugins() {
    const LEVEL: &str = "TF_CPP_MIN_LOG_LEVEL";
    if std::env::var_os(LEVEL).is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(LEVEL, "1") };
    }
}

fn perform(job: &Job) -> Result<(), Failure> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let mut whole = |ranks: Option<&Ranks>| execute(job, ranks, &mut out).and_then(|()| Ok(out.flush()?));
    match job.command {
        Command::Run => Ranks::job(|ranks| match whole(Some(ranks)) {
            // Whatever has gone wrong, the others must not wait for this one.
            Err(failure) if ranks.count() > 1 => Err(Error::Execution(failure.to_string())),
            outcome => Ok(outcome),
        })?,
        _ => whole(None),
    }
}

fn execute(job: &Job, ranks: Option<&Ranks>, out: &mut impl Write) -> Result<(), Failure> {
    if job.command == Command::Devices {
        return Ok(report::devices(out)?);
    }
    let writes = ranks.is_none_or(|ranks| ranks.rank() == 0);
    let notation = match (&job.flags.einsum, &job.flags.file) {
        (Some(text), _) => Notation::einsum(text)?,
        (_, Some(path)) if path == Path::new(STANDARD_STREAM) => {
            // One byte past the limit is enough for the parser to refuse it.
            let text = io::read_to_string(io::stdin().take(tensorhlo_grammar::MAX_SOURCE as u64 + 1));
            Notation::parse(&text.map_err(|cause| Error::File { path: path.clone(), cause })?)?
        }
        (_, Some(path)) => Notation::read(path)?,
        _ => Notation::parse(&job.source)?,
    };
    for name in notation.unreturned().into_iter().filter(|_| writes) {
        let _ =
            writeln!(io::stderr(), "note: `{name}` is written, but is a result only if `return` names it");
    }
    let mut operands = Operands::find(job, &notation)?;
    let mut options = Options::default();
    options.path = job.flags.path.clone().map(|path| path.0);
    (options.search_seconds, options.memory_limit) = (job.flags.search_seconds, job.flags.memory_limit);
    options.split_exponent = job.flags.split_exponent;
    (options.grad, options.jvp) = (job.flags.grad.clone(), job.flags.jvp.clone());
    options.numbers = operands.numbers()?;
    // Random data is not Hermitian.
    options.hermitian_part_from = operands.random();
    let types = operands.types()?;
    let types: Vec<_> = types.iter().map(|(name, ty)| (name.as_str(), ty.clone())).collect();
    let target = job.flags.target.map_or(Target::Cpu, Into::into);
    let device = match ranks {
        Some(ranks) => ranks.device(&job.flags.device)?,
        None if job.command == Command::Bench => job.flags.device.parse()?,
        None => Device::CPU,
    };
    let engine = match job.command {
        _ if device != Device::CPU => Engine::Device(device),
        // The library's own choice for the CPU target is to call its kernels directly.
        Command::Bench if target == Target::Cpu => Engine::Direct,
        _ => Engine::Pjrt(target),
    };
    let destination = |operands: &Operands, results: &[&str]| {
        writes.then(|| Destination::new(job, operands, results)).transpose()
    };
    let side_file = |path: &Option<PathBuf>| {
        path.as_deref().map(|path| output::side_file(job, &operands, path)).transpose()
    };
    let svg = side_file(&job.flags.svg)?;
    let tables = side_file(&job.flags.tables)?;
    if matches!(job.command, Command::Run | Command::Bench) && notation.cuts_by_value(&types, &options)? {
        // Such a program is not known in advance, so it cannot be divided.
        if destination(&operands, &notation.results())?.is_none() {
            return Ok(());
        }
        let named = Vec::from_iter(types.iter().map(|(name, _)| *name).zip(operands.load(device)?));
        let run = || {
            let results = engine.scope(|| notation.run(&named, &options))?;
            results.iter().try_for_each(|(_, result)| result.wait()).map(|()| results)
        };
        if job.command == Command::Bench {
            return Ok(report::timing(&bench::measure(Duration::ZERO, run)?, None, job.flags.json, out)?);
        }
        let results = progress::show(None, run)?;
        let names = Vec::from_iter(results.iter().map(|(name, _)| name.as_str()));
        return destination(&operands, &names)?.map_or(Ok(()), |place| place.write(&results, out));
    }
    let program = match ranks {
        Some(ranks) => ranks.program(&notation, &types, &options),
        None => notation.program(&types, &options),
    }?;
    match job.command {
        Command::Print => {
            let module = || {
                let module = program.stablehlo(job.flags.target.map_or(Target::Portable, Into::into))?;
                tables.iter().try_for_each(|path| report::tables(&module, path)).map(|()| module)
            };
            match job.flags.emit.unwrap_or(Emit::Stablehlo) {
                Emit::Stablehlo => write!(out, "{}", module()?)?,
                Emit::Generic => write!(out, "{}", module()?.generic())?,
                #[cfg(feature = "mlir")]
                Emit::Bytecode => out.write_all(&module()?.bytecode()?)?,
                #[cfg(not(feature = "mlir"))]
                Emit::Bytecode => {
                    return Err(Failure::Usage(
                        "--emit bytecode needs a build with the feature `mlir`".into(),
                    ));
                }
                Emit::Ir => write!(out, "{program}")?,
                Emit::Notation => write!(out, "{}", program.notation()?)?,
            }
        }
        Command::Plan => {
            svg.iter().try_for_each(|path| program.write_svg(path))?;
            report::plan(&program.cost(), job.flags.json, out)?;
        }
        Command::Run => {
            let names = Vec::from_iter(program.results().map(|(name, _)| name));
            let destination = destination(&operands, &names)?;
            let is_long = job.flags.target.is_none() && device == Device::CPU && calls(&program) > LONG;
            let engine = if is_long { Engine::Direct } else { engine };
            let results = match ranks.filter(|ranks| ranks.count() > 1) {
                Some(ranks) => finished(ranks.run(&program, engine, &operands.load(device)?)?)?,
                None => {
                    let (executable, operands) = (program.load(engine)?, operands.load(device)?);
                    // Only the CPU target's kernels count their work.
                    let work = matches!(engine, Engine::Direct | Engine::Pjrt(Target::Cpu))
                        .then(|| executable.multiply_adds());
                    progress::show(work, || finished(executable.run(&operands)?))?
                }
            };
            let named = Vec::from_iter(program.results().map(|(name, _)| name.into()).zip(results));
            destination.map_or(Ok(()), |place| place.write(&named, out))?;
        }
        Command::Bench => {
            // Loading comes first, because it refuses what is too large before any data is made.
            let start = Instant::now();
            let (executable, loading) = (program.load(engine)?, start.elapsed());
            let operands = operands.load(device)?;
            let timing = match device == Device::CPU {
                true => bench::measure(loading, || executable.run(&operands)),
                false => bench::measure(loading, || finished(executable.run(&operands)?)),
            }?;
            report::timing(&timing, Some(&program.cost()), job.flags.json, out)?;
        }
        Command::Devices => unreachable!("it has no program"),
    }
    Ok(())
}

/// About how many kernels it calls: one for each step, and for each further term of a sum.
fn calls(program: &tensorhlo::Program) -> usize {
    program.cost().steps.iter().map(|step| step.operation.split(" + ").count()).sum()
}

fn finished(results: Vec<Tensor>) -> tensorhlo::Result<Vec<Tensor>> {
    results.iter().try_for_each(Tensor::wait).map(|()| results)
}
