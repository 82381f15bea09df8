//! What the commands other than `run` print and write.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tensorhlo::{Cost, Device, Module};

use crate::bench::Timing;

pub fn devices(out: &mut impl Write) -> io::Result<()> {
    Device::survey().into_iter().try_for_each(|(kind, found)| match found {
        Ok(devices) => {
            devices.into_iter().try_for_each(|device| writeln!(out, "{device:7}{}", device.description()))
        }
        Err(why) => writeln!(out, "{kind:7}none: {why}"),
    })
}

pub fn tables(module: &Module, path: &Path) -> tensorhlo::Result<()> {
    let named = Vec::from_iter(
        module.tables()?.into_iter().enumerate().map(|(k, table)| (format!("table{k}"), table)),
    );
    tensorhlo::write_npz(path, named.iter().map(|(name, table)| (name.as_str(), table)))
}

pub fn plan(cost: &Cost, json: bool, out: &mut impl Write) -> io::Result<()> {
    if !json {
        return write!(out, "{cost}");
    }
    let whole = |n: f64| if n < u64::MAX as f64 { json!(n as u64) } else { json!(n.min(f64::MAX)) };
    let report = json!({
        "path": cost.paths.iter().rev().max_by_key(|path| path.len()).unwrap_or(&vec![vec![0]]),
        "log10_cost": cost.multiply_adds().clamp(1.0, f64::MAX).log10(),
        "peak_bytes": whole(cost.peak_bytes),
        "slices": whole(cost.slices),
        "host_trips": cost.host_trips,
    });
    writeln!(out, "{report}")
}

pub fn timing(timing: &Timing, cost: Option<&Cost>, json: bool, out: &mut impl Write) -> io::Result<()> {
    let Timing { first_call, median } = *timing;
    if json {
        return writeln!(out, "{}", json!({ "median_s": median, "first_call_s": first_call }));
    }
    writeln!(out, "median      {:.3?}", Duration::from_secs_f64(median))?;
    writeln!(out, "first call  {:.3?}", Duration::from_secs_f64(first_call))?;
    cost.map_or(Ok(()), |cost| {
        writeln!(out, "rate        {:.3e} multiply-adds per second", cost.multiply_adds() / median)
    })
}
