//! A loaded plugin and its devices.

use std::path::{Path, PathBuf};

use super::api::Api;
use super::ffi::{self, Handler};
use super::options::{GpuOptions, Setting};
use super::sys::{self, Handle};
use crate::{Error, Result};

pub(crate) struct Client {
    pub(super) api: Api,
    pub(super) handle: Handle,
    /// There is at least one. The methods here name them by their place in this list.
    pub devices: Vec<Unit>,
    /// Such as `cpu`, `cuda` or `rocm`.
    pub platform: String,
    /// The plugin's file.
    pub path: PathBuf,
    /// What every module is compiled with.
    pub compiler_flags: Vec<Setting>,
}

/// One device of a client.
pub(crate) struct Unit {
    pub(super) handle: Handle,
    pub(super) id: i64,
    /// The model's name.
    pub kind: String,
    /// The bytes that can be allocated, if the plugin knows.
    pub memory: Option<f64>,
}

// SAFETY: a PJRT client may be used from any thread, also at the same time.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

impl Client {
    /// `for_gpu` is asked only if the plugin is one of XLA's for GPUs.
    pub fn load(path: &Path, for_gpu: impl FnOnce() -> GpuOptions) -> Result<Self> {
        let unusable =
            |why: String| Error::Plugin(format!("cannot use {} as a PJRT plugin: {why}", path.display()));
        let client = Self::create(Api::load(path).map_err(unusable)?, path, for_gpu)
            .map_err(|why| unusable(why.to_string()))?;
        if client.devices.is_empty() { Err(unusable("it has no device".into())) } else { Ok(client) }
    }

    fn create(api: Api, path: &Path, for_gpu: impl FnOnce() -> GpuOptions) -> Result<Self> {
        let settings = api.extension(sys::GPU_EXTENSION).map(|_| for_gpu()).unwrap_or_default();
        let options = Vec::from_iter(settings.client.iter().map(Setting::named_value));
        let (create_options, num_options) = (options.as_ptr(), options.len());
        // SAFETY: the options outlive the call, and what the client returns lives as long as it does.
        unsafe {
            let client =
                api.call(sys::ClientCreate { create_options, num_options, ..Default::default() })?.client;
            let name = api.call(sys::PlatformName { client, ..Default::default() })?;
            let found = api.call(sys::ClientDevices { client, ..Default::default() })?;
            let devices = ffi::slice(found.addressable_devices, found.num_addressable_devices);
            Ok(Self {
                api,
                handle: client,
                devices: devices.iter().map(|device| Unit::new(api, *device)).collect::<Result<_>>()?,
                platform: ffi::text(name.platform_name, name.platform_name_size),
                path: path.into(),
                compiler_flags: settings.compiler,
            })
        }
    }

    /// Makes `H` serve custom calls to `target` on `platform`, which is `Host` or `CUDA`.
    pub fn register<H: Handler>(&self, platform: &str, target: &str) -> Result<()> {
        // SAFETY: the extension lives as long as the library.
        let extension =
            self.api.extension(sys::FFI_EXTENSION).filter(|found| unsafe { ffi::can_register(*found) });
        let Some(extension) = extension else {
            return Err(Error::Plugin(format!(
                "the plugin {} cannot take our custom calls; those of JAX can from version 0.7.1 on",
                self.path.display()
            )));
        };
        // SAFETY: the extension has the right type, and the error comes from this plugin.
        unsafe { self.api.check(ffi::register::<H>(extension, platform, target)) }
    }
}

impl Unit {
    /// `device` belongs to a live client of `api`.
    unsafe fn new(api: Api, device: Handle) -> Result<Self> {
        // SAFETY: its description lives as long as it does.
        unsafe {
            let device_description =
                api.call(sys::Description { device, ..Default::default() })?.device_description;
            let id = api.call(sys::DeviceId { device_description, ..Default::default() })?.id;
            let kind = api.call(sys::DeviceKind { device_description, ..Default::default() })?;
            let memory = api.call(sys::MemoryStats { device, ..Default::default() }).ok();
            Ok(Self {
                handle: device,
                id: id.into(),
                kind: ffi::text(kind.device_kind, kind.device_kind_size),
                memory: memory.filter(|stats| stats.bytes_limit_is_set).map(|stats| stats.bytes_limit as f64),
            })
        }
    }
}
