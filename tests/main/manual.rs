//! Runs the manual's `console` and `python` blocks. Its Rust blocks are doctests.

use std::path::Path;

use assert_cmd::Command;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The blocks of a page run in order, in one folder that has the examples.
fn check(page: &Path) {
    let (text, folder) = (std::fs::read_to_string(page).unwrap(), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(format!("{ROOT}/examples"), folder.path().join("examples")).unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_code_hlo")).parent().unwrap();
    let run = |program: &str, flag: &str, script: &str| {
        let mut command = Command::new(program);
        command
            .args([flag, script])
            .current_dir(&folder)
            .env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
        command.envs(
            ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"]
                .map(|name| (name, "1")),
        );
        if program == "python3" {
            command.env("PYTHONPATH", &*crate::tools::PYTHONPATH);
        }
        String::from_utf8(command.assert().success().get_output().stdout.clone()).unwrap()
    };
    for (language, block) in text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
    {
        match language {
            "python" => drop(run("python3", "-c", block)),
            // These build the project, or need a cluster.
            "sh" => drop(run("bash", "-nc", block)),
            "console" if block.contains("mpirun") && !cfg!(feature = "mpi") => {}
            "console" => {
                for (command, expected) in
                    block.split("$ ").skip(1).map(|part| part.split_once('\n').unwrap())
                {
                    assert_eq!(
                        rounded(&run("bash", "-c", command)),
                        rounded(expected),
                        "{}: {command}",
                        page.display()
                    );
                }
            }
            other => {
                assert!(["rust", "text", "json"].contains(&other), "{}: a block of `{other}`", page.display())
            }
        }
    }
}

/// The last digits of a sum depend on the processor.
fn rounded(text: &str) -> String {
    let line = |line: &str| line.parse::<f64>().map_or(line.into(), |number| format!("{number:.11e}"));
    Vec::from_iter(text.lines().map(line)).join("\n")
}

#[test]
fn every_block_does_what_it_shows() {
    check(&Path::new(ROOT).join("README.md"));
    let pages = std::fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    pages.filter(|page| page.extension().is_some_and(|own| own == "md")).for_each(|page| check(&page));
}
