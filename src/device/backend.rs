//! The plugins that this process has loaded, each with our handlers registered in it.

use std::path::Path;
use std::sync::Mutex;

use tensorhlo_linalg::Routine;

use super::cuda::Toolkit;
use super::cusolver::CuSolver;
use super::find::{self, IfAbsent};
use super::options::gpu_options;
use super::solver::StandIn;
use crate::cache::lock;
use crate::cpu::{self, Call};
use crate::hlo::{self, Method};
use crate::pjrt::{Client, Frame, Handler};
use crate::{Error, Result};

pub(crate) struct Backend {
    /// What its devices are called, before their numbers.
    pub name: String,
    pub client: Client,
    has_kernels: Mutex<bool>,
    has_solver: Mutex<bool>,
}

struct Kernels;

impl Handler for Kernels {
    fn call(frame: &Frame) -> Result<(), String> {
        cpu::run_call(&frame.attributes, &frame.operands, &frame.results)
    }
}

/// Does `work` unless it has succeeded before. A failure is not remembered, so that a later call can succeed.
fn once(done: &Mutex<bool>, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut done = lock(done);
    if *done { Ok(()) } else { work().map(|()| *done = true) }
}

impl Backend {
    /// XLA's CPU plugin, or the one that the environment puts in its place.
    pub fn xla() -> Result<&'static Self> {
        Self::named("xla", IfAbsent::Install)
    }

    /// `name` is `xla`, `gpu`, or the path of a plugin.
    pub(super) fn named(name: &str, policy: IfAbsent) -> Result<&'static Self> {
        static LOADED: Mutex<Vec<(String, &Backend)>> = Mutex::new(Vec::new());
        let mut loaded = lock(&LOADED);
        if let Some((_, backend)) = loaded.iter().find(|(own, _)| own == name) {
            return Ok(backend);
        }
        let path = match name {
            "xla" => find::xla(policy),
            "gpu" => find::gpu(policy),
            path => find::file(path.as_ref(), "cannot read the plugin"),
        }?;
        // A second client would have a second pool of the same memory.
        let same =
            loaded.iter().find(|(_, own)| own.client.path.canonicalize().ok() == path.canonicalize().ok());
        let backend = match same {
            Some((_, backend)) => *backend,
            None => Box::leak(Box::new(Self::load(name, &path)?)),
        };
        loaded.push((name.into(), backend));
        Ok(backend)
    }

    fn load(name: &str, path: &Path) -> Result<Self> {
        let lacks = |why| Error::Plugin(format!("the plugin {} lacks a library: {why}", path.display()));
        let toolkit = Toolkit::of_wheel(path);
        toolkit.as_ref().map_or(Ok(()), Toolkit::preload).map_err(lacks)?;
        let client = Client::load(path, || gpu_options(toolkit.as_ref()))?;
        Ok(Self { name: name.into(), client, has_kernels: false.into(), has_solver: false.into() })
    }

    /// Prepares for the custom calls of the CPU target, and for the matrix routines.
    pub fn need_kernels(&self) -> Result<()> {
        let mut targets = Call::targets().chain(Routine::NAMES.map(hlo::routine_target));
        once(&self.has_kernels, || {
            targets.try_for_each(|name| self.client.register::<Kernels>("Host", &name))
        })
    }

    /// True if SVD, `eigh` and QR can run on its devices.
    pub fn factorizes(&self) -> bool {
        matches!(&*self.client.platform, "cpu" | "cuda")
    }

    pub fn need_solver(&self) -> Result<()> {
        once(&self.has_solver, || {
            let mut targets = Method::ALL.into_iter().map(Method::target);
            if self.client.platform == "cpu" {
                return targets.try_for_each(|name| self.client.register::<StandIn>("Host", name));
            }
            Toolkit::of_wheel(&self.client.path)
                .map_or_else(Toolkit::of_system, Ok)
                .and_then(|toolkit| CuSolver::load(&toolkit))
                .map_err(|why| Error::Plugin(format!("factorizations on a GPU need cuSOLVER: {why}")))?;
            targets.try_for_each(|name| self.client.register::<CuSolver>("CUDA", name))
        })
    }
}
