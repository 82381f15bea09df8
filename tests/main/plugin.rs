//! Finding and installing the plugin. A shell script stands in for pip, except in the run of every other test.

use std::io::Read;
use std::os::unix::fs::{DirEntryExt, PermissionsExt};
use std::path::Path;

use assert_cmd::Command;

use crate::support::{code_hlo, printed, refused};

const RUN: [&str; 3] = ["run", "s = 2*x", "x=21"];
const LIBRARY: &str = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so";

/// `code_hlo` with an empty cache, and only the programs in `home`.
fn newcomer(home: &Path, arguments: &[&str]) -> Command {
    let mut command = code_hlo(arguments);
    command.env("XDG_CACHE_HOME", home).env("PATH", home).env_remove("TENSORHLO_PJRT_PLUGIN");
    command
}

fn fake_python(home: &Path, script: &str) {
    // Written by another process: a file that this one held open could be inherited by a child, and be "busy".
    let text = format!("#!/bin/sh\nPATH=/usr/bin:/bin\nfor target; do :; done\n{script}\n");
    Command::new("tee").arg(home.join("python3")).write_stdin(text).assert().success();
    std::fs::set_permissions(home.join("python3"), PermissionsExt::from_mode(0o755)).unwrap();
}

fn real_plugin() -> String {
    printed(&RUN);
    let cached = dirs::cache_dir()
        .unwrap()
        .join(format!("tensorhlo/xla-cpu-pjrt-0.0.1-{}/{LIBRARY}", std::env::consts::ARCH));
    std::env::var("TENSORHLO_PJRT_PLUGIN").unwrap_or(cached.display().to_string())
}

#[test]
fn printing_and_planning_need_no_plugin() {
    let home = tempfile::tempdir().unwrap();
    for arguments in [&["--target", "cpu"][..], &["--emit", "generic"], &["plan"]] {
        newcomer(home.path(), &[arguments, &RUN[1..]].concat()).assert().success().stderr("");
    }
    assert_eq!(std::fs::read_dir(&home).unwrap().count(), 0);
}

#[test]
fn the_variable_comes_first() {
    let home = tempfile::tempdir().unwrap();
    newcomer(home.path(), &RUN)
        .env("TENSORHLO_PJRT_PLUGIN", real_plugin())
        .assert()
        .stdout("42\n")
        .stderr("");
    let wrong = |path: &str| refused(code_hlo(&RUN).env("TENSORHLO_PJRT_PLUGIN", path), 1);
    assert!(wrong("missing.so").contains("TENSORHLO_PJRT_PLUGIN is missing.so"));
    let mut start = Vec::new();
    std::fs::File::open(real_plugin()).unwrap().take(1 << 20).read_to_end(&mut start).unwrap();
    std::fs::write(home.path().join("cut.so"), start).unwrap();
    assert!(
        wrong(home.path().join("cut.so").to_str().unwrap()).contains("cut.so: not a whole shared library")
    );
    assert!(wrong(env!("CARGO_BIN_EXE_code_hlo")).contains("code_hlo as a PJRT plugin"));
}

#[test]
fn without_python_or_a_network_the_error_says_what_to_run() {
    let home = tempfile::tempdir().unwrap();
    let advice = "python3 -m pip install --no-deps --target DIR xla-cpu-pjrt==0.0.1";
    let message = refused(&mut newcomer(home.path(), &RUN), 1);
    assert!(message.contains("cannot run python3") && message.contains(advice), "{message}");

    fake_python(home.path(), "mkdir \"$target\"; echo 'no route to host' >&2; exit 1");
    let message = refused(&mut newcomer(home.path(), &RUN), 1);
    assert!(message.contains("no route to host") && message.contains(advice), "{message}");
    let left: Vec<_> =
        std::fs::read_dir(home.path().join("tensorhlo")).unwrap().map(|e| e.unwrap().file_name()).collect();
    assert_eq!(left, ["install.lock"]);
}

#[test]
fn processes_that_start_together_install_once() {
    let home = tempfile::tempdir().unwrap();
    let script = format!(
        "grep -q hash=sha256:55837b6b requirements.txt && echo \"$@\" | grep -q -e --require-hashes || exit 1\n\
         mkdir -p \"$(dirname \"$target/{LIBRARY}\")\"; sleep 0.3; ln -s '{}' \"$target/{LIBRARY}\"",
        real_plugin()
    );
    fake_python(home.path(), &script);
    let start = || newcomer(home.path(), &RUN).assert().success().stdout("42\n").get_output().stderr.clone();
    let said: Vec<Vec<u8>> = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(start)).map(|run| run.join().unwrap()).into()
    });
    let said = String::from_utf8(said.concat()).unwrap();
    assert!(said.lines().count() == 1 && said.contains("installing the XLA CPU plugin"), "{said}");
}

#[test]
fn an_install_that_is_killed_leaves_nothing_in_the_way() {
    let home = tempfile::tempdir().unwrap();
    let folder = format!("mkdir -p \"$(dirname \"$target/{LIBRARY}\")\"");
    fake_python(home.path(), &format!("{folder}; echo half > \"$target/{LIBRARY}\"; kill -9 $PPID"));
    newcomer(home.path(), &RUN).assert().interrupted();
    fake_python(home.path(), &format!("{folder}; ln -s '{}' \"$target/{LIBRARY}\"", real_plugin()));
    newcomer(home.path(), &RUN).assert().success().stdout("42\n");
    assert_eq!(std::fs::read_dir(home.path().join("tensorhlo")).unwrap().count(), 2);
}

#[test]
fn a_cache_that_cannot_be_written_matters_only_to_an_install() {
    // Not even root can write there.
    let (home, source) = (Path::new("/proc/sys"), format!("s = x\n{}", "s = sqrt(s*s)\n".repeat(40)));
    let run = || newcomer(home, &["run", &source, "x=3.0"]);
    run().env("TENSORHLO_PJRT_PLUGIN", real_plugin()).assert().success().stdout("3.0\n").stderr("");
    assert!(refused(&mut run(), 1).contains("XDG_CACHE_HOME can name another folder"));
}

#[test]
fn a_kill_during_a_write_to_the_cache_does_no_harm() {
    let (home, source) = (tempfile::tempdir().unwrap(), format!("s = x\n{}", "s = sqrt(s*s)\n".repeat(40)));
    let run = |blocks: &str| {
        let mut shell = Command::new("sh");
        // Past this size of a file, the system kills the process.
        shell.args([
            "-c",
            "ulimit -c 0; ulimit -f $0; exec \"$@\"",
            blocks,
            env!("CARGO_BIN_EXE_code_hlo"),
            "run",
            &source,
            "x=3.0",
        ]);
        shell.env("XDG_CACHE_HOME", home.path()).env("TENSORHLO_PJRT_PLUGIN", real_plugin()).assert()
    };
    run("1").interrupted();
    (0..2).for_each(|_| drop(run("unlimited").success().stdout("3.0\n")));
}

#[test]
fn a_large_program_is_reused_from_disk_and_a_damaged_entry_is_rebuilt() {
    let (home, plugin) = (tempfile::tempdir().unwrap(), real_plugin());
    let source = format!("s = x\n{}", "s = sqrt(s*s + 1)\n".repeat(40));
    let run = || {
        let mut command = newcomer(home.path(), &["run", &source, "x=3"]);
        let printed = command
            .env("TENSORHLO_PJRT_PLUGIN", &plugin)
            .assert()
            .success()
            .stderr("")
            .get_output()
            .stdout
            .clone();
        assert!((String::from_utf8(printed).unwrap().trim().parse::<f64>().unwrap() - 7.0).abs() < 1e-12);
        let mut entries = std::fs::read_dir(home.path().join("tensorhlo/executables")).unwrap();
        let (entry, None) = (entries.next().unwrap().unwrap(), entries.next()) else {
            panic!("more than one entry")
        };
        (entry.path(), entry.ino(), entry.metadata().unwrap().len())
    };
    let (path, file, len) = run();
    assert_eq!(run().1, file, "it was written again");
    std::fs::write(&path, &std::fs::read(&path).unwrap()[..100]).unwrap();
    assert!(run().2 > len / 2);
}
