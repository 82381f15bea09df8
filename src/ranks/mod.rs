//! Several processes that divide the slices of a program among them.

#[cfg_attr(feature = "mpi", path = "mpi.rs")]
#[cfg_attr(not(feature = "mpi"), path = "alone.rs")]
mod world;

use std::hash::{BuildHasher, Hash, Hasher};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use foldhash::quality::FixedState;

use self::world::World;
use crate::ir::{Apart, Exchange, Op, Program};
use crate::order::Team;
use crate::runtime::{Engine, Executable, check_count, check_operands};
use crate::tensor::{AsOperand, Operand, Tensor};
use crate::{DType, Device, Error, Notation, OperandType, Options, Result};

/// The processes that `mpirun` or `srun` has started, or else this one alone. More than one need the feature `mpi`.
///
/// ```
/// use tensorhlo::{AsOperand, Engine, Notation, Options, Ranks, ndarray::array};
///
/// Ranks::job(|ranks| {
///     let x = array![3.0, 4.0];
///     let (notation, types) = (Notation::parse("x[i]*x[i]")?, [("x", x.as_operand()?.ty())]);
///     let program = ranks.program(&notation, &types, &Options::default())?;
///     let results = ranks.run(&program, Engine::Direct, &[&x])?;
///     assert_eq!(results[0].item::<f64>()?, 25.0);
///     Ok(())
/// })?;
/// # Ok::<(), tensorhlo::Error>(())
/// ```
pub struct Ranks(Option<Rc<World>>);

enum Work {
    Own(Box<Executable>),
    /// With the operand that each result is made of.
    Exchange(Exchange, Vec<usize>),
}

impl Ranks {
    /// Calls `work` on each rank. Among several, an error or a panic on one is printed there and ends them all.
    pub fn job<R>(work: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        let ranks = Self(World::join()?.filter(|world| world.count > 1).map(Rc::new));
        let Some(world) = &ranks.0 else {
            // Each of them would do all the work, and write the same file.
            return match launched() {
                Some(count @ 2..) => {
                    Err(Error::Argument(format!("this is one of {count} MPI ranks, but {}", world::ALONE)))
                }
                _ => work(&ranks),
            };
        };
        let whole = || work(&ranks).and_then(|result| agree(world, 0, 0).map(|()| result));
        let message = match catch_unwind(AssertUnwindSafe(whole)) {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it has panicked".into(),
        };
        let _ = std::io::stderr()
            .write_all(format!("error: rank {} of {}: {message}\n", world.rank, world.count).as_bytes());
        world.abort()
    }

    /// The number of this process. Rank 0 is the one to write results.
    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, |world| world.rank)
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(1, |world| world.count)
    }

    /// As parsing `text` into a [`Device`], except that the ranks of a machine deal out its GPUs if it is just `gpu`.
    pub fn device(&self, text: &str) -> Result<Device> {
        match &self.0 {
            Some(world) if text == "gpu" => Device::gpu(world.local_rank % Device::gpu_count()?),
            _ => text.parse(),
        }
    }

    /// As [`Notation::program`], but the ranks share the search for an order. Each must pass the same arguments.
    pub fn program(
        &self,
        notation: &Notation,
        operands: &[(&str, OperandType)],
        options: &Options,
    ) -> Result<Program> {
        let Some(world) = self.0.clone() else { return notation.program(operands, options) };
        let types = crate::types::join(operands.iter().map(|(name, ty)| format!("{name}={ty}")), " ");
        let mut rest = options.clone();
        let numbers = fingerprint(format!("{:?}", std::mem::take(&mut rest.numbers)));
        agree(&world, fingerprint(format!("{} {types} {rest:?}", notation.text())), numbers)?;
        let (member, size) = (world.rank, world.count);
        Team { member, size, complete: Box::new(move |lists| completed(&world, lists)) }
            .scope(|| notation.program(operands, options))
    }

    /// Runs `program`, with the slices dealt out among the ranks. It is cut into more of them if that saves time.
    ///
    /// Each rank must pass the same program and operands, which is checked, and gets the whole results.
    pub fn run(&self, program: &Program, engine: Engine, operands: &[impl AsOperand]) -> Result<Vec<Tensor>> {
        let Some(world) = &self.0 else { return program.load(engine)?.run(operands) };
        let (device, operands) = (engine.device(), Operand::all(operands.iter().map(AsOperand::as_operand))?);
        check_count(program.inputs.len(), &operands)?;
        check_operands(&operands, program.operands(), &program.origin.operands)?;
        let stored = operands
            .iter()
            .zip(program.operands())
            .map(|(operand, (name, ty))| operand.stored_on(operand.device(), name, ty));
        let (stored, mut data) = (stored.collect::<Result<Vec<_>>>()?, FixedState::default().build_hasher());
        stored.iter().try_for_each(|x| x.to(Device::CPU)?.bytes().map(|bytes| bytes.hash(&mut data)))?;
        agree(world, fingerprint(program), data.finish())?;

        // The ranks of a machine share its memory, and all must make the same slices.
        let own = device.memory() / if device == Device::CPU { world.local_count as f64 } else { 1.0 };
        let shared = program.fitted(device, world.range(own as u64)[0] as f64)?.shared_by(world.count);
        agree(world, fingerprint(&shared), 0)?;
        let segments = shared.part_of(world.rank, world.count).segments(Op::exchange).try_map(
            |(side, part)| match side {
                Some(Apart::Exchange(how)) => Ok(Work::Exchange(how, part.exchanged())),
                _ => part.load(engine).map(Box::new).map(Work::Own),
            },
        )?;
        let results = segments.run(stored, |work, operands| match work {
            Work::Own(executable) => executable.run(&operands),
            Work::Exchange(how, sources) => {
                sources.iter().map(|k| exchanged(world, *how, &operands[*k])).collect()
            }
        })?;
        let finished = |(k, x): (usize, &Tensor)| Ok(x.to(device)?.in_role(&program.origin.role(k)));
        let results = results.iter().enumerate().map(finished).collect::<Result<_>>()?;
        match &program.origin.exponents {
            Some(exponents) => exponents.vouch_for(results, |probe| self.run(probe, engine, &operands)),
            None => Ok(results),
        }
    }
}

/// How many processes a launcher says that it has started: Open MPI's, MPICH's or Slurm's.
fn launched() -> Option<usize> {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let by_pmix = || number("PMIX_RANK").map(|_| number("SLURM_STEP_NUM_TASKS").unwrap_or(1));
    number("OMPI_COMM_WORLD_SIZE").or_else(|| number("PMI_SIZE")).or_else(by_pmix)
}

fn fingerprint(text: impl ToString) -> u64 {
    FixedState::default().hash_one(text.to_string())
}

/// Each rank comes here before any exchange and at its end, so one that has gone another way is found out.
fn agree(world: &World, plan: u64, operands: u64) -> Result<()> {
    let what = match [plan, operands].map(|own| world.range(own)) {
        [[0, most], _] if most > 0 => "one has finished, while another has more to run",
        [[least, most], _] if least != most => {
            "they have different plans; each needs the same build, program and options"
        }
        [_, [least, most]] if least != most => "they have different operands",
        _ => return Ok(()),
    };
    Err(Error::Argument(format!("the ranks disagree: {what}")))
}

/// Each list is empty on all ranks but one, so their sum has them all.
fn completed(world: &World, lists: Vec<Vec<u64>>) -> Vec<Vec<u64>> {
    let longest = world.range(lists.iter().map(Vec::len).max().unwrap_or(0) as u64)[1] as usize;
    let padded = |list: Vec<u64>| list.into_iter().chain(std::iter::repeat(0)).take(longest);
    let mut table = Vec::from_iter(lists.into_iter().flat_map(padded));
    world.exchange(Exchange::Sum, DType::I64, bytemuck::cast_slice_mut(&mut table));
    table.chunks(longest).map(Into::into).collect()
}

fn exchanged(world: &World, how: Exchange, x: &Tensor) -> Result<Tensor> {
    let cast = |x: &Tensor, dtype| {
        if x.dtype() == dtype { Ok(x.clone()) } else { Engine::Direct.scope(|| x.cast(dtype)) }
    };
    // MPI has no floats of 16 bits.
    let wide = cast(&x.to(Device::CPU)?, if x.dtype().size() == 2 { DType::F32 } else { x.dtype() })?;
    let mut all = crate::tensor::allocate(wide.ty())?;
    all.copy_from_slice(wide.bytes()?);
    world.exchange(how, wide.dtype().real(), &mut all);
    cast(&Tensor::from_buffer(wide.ty().clone(), all), x.dtype())
}
