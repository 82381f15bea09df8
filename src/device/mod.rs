//! Where tensors live: the host, or devices of a PJRT plugin.

mod backend;
mod cuda;
mod cusolver;
mod find;
mod install;
mod options;
mod solver;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Mutex;

pub(crate) use self::backend::Backend;
#[cfg(test)]
pub(crate) use self::find::CPU_WHEEL;
use self::find::IfAbsent;
use crate::cache::lock;
use crate::types::join;
use crate::{Error, Result, error};

/// Where a tensor lives, and so where the work on it runs; see [`Tensor::to`](crate::Tensor::to).
///
/// | as text | |
/// |---|---|
/// | `cpu` | the host |
/// | `gpu`, `gpu:1` | the first GPU, and the second |
/// | `gpu:0,1`, `gpu:all` | a [group](Device::group) |
/// | `xla:0` to `xla:3` | XLA's CPU plugin, which takes the same path through the code as a GPU |
/// | `./plugin.so:0` | any other plugin |
#[derive(Clone, Copy, Default)]
pub struct Device(Option<&'static Place>);

/// Some devices of one plugin. Equal places are one object.
pub(crate) struct Place {
    pub backend: &'static Backend,
    /// In rising order.
    pub members: Vec<usize>,
}

impl Device {
    /// The host, whose tensors the CPU kernels work on.
    pub const CPU: Self = Self(None);

    /// The GPU with this number. Its plugin is taken from the active Python environment, or else installed.
    pub fn gpu(number: usize) -> Result<Self> {
        Self::of(Backend::named("gpu", IfAbsent::Install)?, vec![number])
    }

    /// Several devices of one plugin, as one. Each holds a copy of every tensor, and they divide the slices of a
    /// program among them.
    pub fn group(devices: &[Self]) -> Result<Self> {
        let places: Option<Vec<_>> = devices.iter().map(|device| device.0).collect();
        match places.as_deref() {
            Some(all @ [first, ..]) if all.iter().all(|own| std::ptr::eq(own.backend, first.backend)) => {
                Self::of(first.backend, all.iter().flat_map(|own| own.members.clone()).collect())
            }
            _ => Err(Error::Argument(format!("a group needs devices of one plugin, unlike {devices:?}"))),
        }
    }

    /// For `cpu`, `xla` and `gpu`: the devices that are there, or why there are none. Nothing is installed.
    pub fn survey() -> [(&'static str, Result<Vec<Self>>); 3] {
        let all = |name| {
            let backend = Backend::named(name, IfAbsent::Report)?;
            (0..backend.client.devices.len()).map(|number| Self::of(backend, vec![number])).collect()
        };
        [("cpu", Ok(vec![Self::CPU])), ("xla", all("xla")), ("gpu", all("gpu"))]
    }

    /// Whether `text` means the host. Unlike parsing, this checks only the form, and loads no plugin.
    pub fn names_host(text: &str) -> Result<bool> {
        Ok(parts(text)?.0 == "cpu")
    }

    /// Its model, its memory, and the plugin that runs it.
    pub fn description(self) -> String {
        let memory = error::bytes(self.memory());
        let Some(Place { backend, members }) = self.0 else { return format!("the host, {memory}") };
        format!("{}, {memory}, by {}", backend.client.devices[members[0]].kind, backend.client.path.display())
    }

    pub(crate) fn gpu_count() -> Result<usize> {
        Ok(Backend::named("gpu", IfAbsent::Install)?.client.devices.len())
    }

    fn of(backend: &'static Backend, mut members: Vec<usize>) -> Result<Self> {
        static PLACES: Mutex<Vec<&Place>> = Mutex::new(Vec::new());
        let (name, count) = (&backend.name, backend.client.devices.len());
        members.sort_unstable();
        if let Some(number) = members.last().filter(|number| **number >= count) {
            return Err(Error::Plugin(format!(
                "there is no {name}:{number}; the last is {name}:{}",
                count - 1
            )));
        }
        if let Some(pair) = members.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::Argument(format!("a group has {name}:{} twice", pair[0])));
        }
        let mut places = lock(&PLACES);
        if let Some(known) =
            places.iter().find(|own| std::ptr::eq(own.backend, backend) && own.members == members)
        {
            return Ok(Self(Some(known)));
        }
        places.push(Box::leak(Box::new(Place { backend, members })));
        Ok(Self(places.last().copied()))
    }

    /// `None` for the host.
    #[inline]
    pub(crate) fn place(self) -> Option<&'static Place> {
        self.0
    }

    /// Tells it from all others. It is 0 for the host, and else an address.
    #[inline]
    pub(crate) fn word(self) -> usize {
        self.0.map_or(0, |place| std::ptr::from_ref(place).addr())
    }

    /// The bytes that each member has.
    pub(crate) fn memory(self) -> f64 {
        let known = |Place { backend, members }: &Place| {
            members.iter().filter_map(|number| backend.client.devices[*number].memory).reduce(f64::min)
        };
        let members = self.0.map_or(1, |place| place.members.len());
        self.0.and_then(known).unwrap_or_else(|| crate::cpu::physical_memory() / members as f64)
    }
}

/// The name of the plugin, and the numbers of its devices unless it is all of them.
fn parts(text: &str) -> Result<(&str, Option<Vec<usize>>)> {
    let numbers = |list: &str| list.split(',').map(|n| n.trim().parse().ok()).collect::<Option<Vec<usize>>>();
    let (name, members) = match text.rsplit_once(':') {
        Some((name, "all")) => (name, None),
        Some((name, list)) if numbers(list).is_some() => (name, numbers(list)),
        _ => (text, Some(vec![0])),
    };
    let is_plugin = ["gpu", "xla"].contains(&name) || name.contains('/') || name.ends_with(".so");
    if is_plugin || name == "cpu" && members == Some(vec![0]) {
        return Ok((name, members));
    }
    Err(Error::Argument(format!(
        "`{text}` is no device; those are written as cpu, gpu, gpu:1, gpu:0,1, gpu:all, xla:0 or ./plugin.so:0"
    )))
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, members) = parts(text)?;
        if name == "cpu" {
            return Ok(Self::CPU);
        }
        let backend = Backend::named(name, IfAbsent::Install)?;
        Self::of(backend, members.unwrap_or_else(|| (0..backend.client.devices.len()).collect()))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Some(Place { backend, members }) => f.pad(&format!("{}:{}", backend.name, join(members, ","))),
            None => f.pad("cpu"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.word() == other.word()
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.word().hash(state);
    }
}
