//! A program on a device: modules that run there, with a trip to the host for what has no routine there.

use std::sync::{Arc, Mutex};

use super::{Engine, Executable, xla};
use crate::cache::lock;
use crate::device::Place;
use crate::ir::{Apart, Op, Program, RoutineCall, Segments};
use crate::tensor::Checks;
use crate::types::{DType, Type};
use crate::{Device, Module, Result, Tensor, pjrt};

pub(super) struct OnDevice {
    pub device: Device,
    segments: Segments<Work>,
}

enum Work {
    Host(Executable),
    Device(Compiled),
    /// With the operand that each result is made of.
    Exchange(Compiled, Vec<usize>),
}

struct Compiled {
    executable: pjrt::Executable,
    results: Vec<Type>,
    /// The factorizations whose faults come after the results.
    routines: Arc<[RoutineCall]>,
}

impl OnDevice {
    pub fn new(program: &Program, device: Device) -> Result<Self> {
        let place = device.place().expect("the host has an engine of its own");
        let shared = (place.members.len() > 1).then(|| program.shared_by(place.members.len()));
        let needs_host =
            |op: &Op| op.needs_host() || matches!(op, Op::Linalg(_)) && !place.backend.factorizes();
        let segments = shared
            .as_ref()
            .unwrap_or(program)
            .segments(|op| needs_host(op).then_some(Apart::Host).or(op.exchange()));
        let segments = segments.try_map(|(side, part)| match side {
            Some(Apart::Host) => part.load(Engine::Direct).map(Work::Host),
            Some(Apart::Exchange(how)) => {
                let module = (part.for_exchange(how, place.members.len()), Vec::new());
                Ok(Work::Exchange(Compiled::new(&part, module, place)?, part.exchanged()))
            }
            None => Compiled::new(&part, part.for_device(place.members.len())?, place).map(Work::Device),
        })?;
        Ok(Self { device, segments })
    }

    /// The operands are dense, and on the device.
    pub fn run(&self, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let moved = |all: Vec<Tensor>, device| all.iter().map(|x| x.to(device)).collect::<Result<Vec<_>>>();
        let results = self.segments.run(operands, |work, operands| match work {
            Work::Host(executable) => executable.run(&moved(operands, Device::CPU)?),
            Work::Device(compiled) => compiled.start(&moved(operands, self.device)?, self.device),
            Work::Exchange(compiled, sources) => compiled.exchange(
                &moved(sources.iter().map(|k| operands[*k].clone()).collect(), self.device)?,
                self.device,
            ),
        })?;
        moved(results, self.device)
    }
}

impl Compiled {
    fn new(program: &Program, (module, routines): (Module, Vec<RoutineCall>), place: &Place) -> Result<Self> {
        let results = Vec::from_iter(program.results().map(|(_, ty)| ty.clone()));
        let mut returned = results.clone();
        if !routines.is_empty() {
            place.backend.need_solver()?;
            returned.push(Type::new(DType::I32, &[routines.len()]));
        }
        Ok(Self {
            executable: xla::load(&module, place.backend, &place.members, &returned)?,
            results,
            routines: routines.into(),
        })
    }

    /// A member waits for ever for one that has failed, or that is in another exchange. So all must have their
    /// operands first, none allocates, and there is one exchange at a time.
    fn exchange(&self, operands: &[Tensor], device: Device) -> Result<Vec<Tensor>> {
        static TURN: Mutex<()> = Mutex::new(());
        operands.iter().try_for_each(Tensor::wait)?;
        let _turn = lock(&TURN);
        let results = self.start(operands, device)?;
        results.iter().try_for_each(Tensor::wait).map(|()| results)
    }

    fn start(&self, operands: &[Tensor], device: Device) -> Result<Vec<Tensor>> {
        let mut checks = Checks::of(operands)?;
        let buffers =
            Vec::from_iter(operands.iter().map(|x| &x.resident().expect("they have been moved").buffers[..]));
        let mut results = self.executable.start(&buffers)?;
        for buffers in results.split_off(self.results.len()) {
            let ty = Type::new(DType::I32, &[self.routines.len()]);
            checks.add(Tensor::from_device(ty, device, buffers, Checks::default()), self.routines.clone());
        }
        let result =
            |(ty, buffers): (&Type, _)| Tensor::from_device(ty.clone(), device, buffers, checks.clone());
        Ok(self.results.iter().zip(results).map(result).collect())
    }
}
