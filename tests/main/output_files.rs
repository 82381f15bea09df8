//! What writing does to the thing at its path: files, links, pipes and the command's own inputs.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tensorhlo::{NumpyFile, Result, Tensor, write_npz};

use crate::support::*;

/// Every way to write a file. Each is given a path that ends in its extension, and returns its error message.
type Writer = fn(&Path) -> std::result::Result<(), String>;

const WRITERS: [(&str, Writer); 7] = [
    ("npy", |path| real(&[1], &[1.0]).write_npy(path).map_err(|fault| fault.to_string())),
    ("npz", |path| write_npz(path, [("x", &diag(&[1.0, 2.0]))]).map_err(|fault| fault.to_string())),
    ("svg", |path| {
        let product = typed("s = x[i]*x[i]", "x=f64[2]", &Default::default()).unwrap();
        product.write_svg(path).map_err(|fault| fault.to_string())
    }),
    ("npy", |path| command(&["run", "s = 2*x", "x=1", "-o"], path)),
    ("npz", |path| command(&["run", "s = 2*x", "x=1", "-o"], path)),
    ("svg", |path| command(&["plan", "s = x[i]*x[i]", "x=f64[2]", "--svg"], path)),
    ("npz", |path| command(&["y[j i] := x[i j]", "x=f64[Z2(0=>2,1=>1), Z2(0=>2,1=>2)]", "--tables"], path)),
];

fn command(arguments: &[&str], path: &Path) -> std::result::Result<(), String> {
    let output = code_hlo(arguments).arg(path).output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

/// Calls `test` with each writer, a path for it in an empty folder, and what it writes to a new file.
fn each_writer(test: impl Fn(Writer, &Path, &[u8])) {
    for (extension, write) in WRITERS {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out").with_extension(extension);
        write(&path).unwrap();
        let contents = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        test(write, &path, &contents);
    }
}

fn listing(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

fn in_folder(folder: &TempDir, arguments: &[&str]) -> assert_cmd::Command {
    let mut command = code_hlo(arguments);
    command.current_dir(folder);
    command
}

#[test]
fn an_older_file_keeps_its_mode_and_owner_and_a_read_only_one_is_refused() {
    each_writer(|write, path, contents| {
        fs::write(path, "old").unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o444)).unwrap();
        assert!(write(path).unwrap_err().contains("read-only"));
        assert_eq!(fs::read(path).unwrap(), b"old");

        // Only root can give a file away. For others the owner to keep is their own.
        let _ = chown(path, Some(1234), Some(5678));
        fs::set_permissions(path, Permissions::from_mode(0o664)).unwrap();
        let old = path.metadata().unwrap();
        write(path).unwrap();
        let new = path.metadata().unwrap();
        assert_eq!((new.mode() & 0o777, new.uid(), new.gid()), (0o664, old.uid(), old.gid()));
        assert_eq!(fs::read(path).unwrap(), contents);
        assert_eq!(listing(path.parent().unwrap()).len(), 1);
    });
}

#[test]
fn links_are_followed_and_stay_links() {
    each_writer(|write, path, contents| {
        let end = path.with_file_name("end");
        symlink("end", path).unwrap();
        // The first write finds nothing at the end of the link, and the second a file.
        for _ in 0..2 {
            write(path).unwrap();
            assert!(path.is_symlink());
            assert_eq!(fs::read(&end).unwrap(), contents);
            fs::write(&end, [0; 10_000]).unwrap();
        }
        let hard_link = path.with_file_name("hard");
        fs::hard_link(&end, &hard_link).unwrap();
        write(path).unwrap();
        assert_eq!(fs::read(&hard_link).unwrap(), contents);
        assert_eq!(end.metadata().unwrap().nlink(), 2);

        fs::remove_file(&end).unwrap();
        symlink(path, &end).unwrap();
        assert!(write(path).unwrap_err().contains("symbolic links"));
    });
}

#[test]
fn a_fifo_is_written_to_and_stays() {
    each_writer(|write, path, contents| {
        assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
        let fifo = path.to_owned();
        let reader = std::thread::spawn(move || fs::read(fifo).unwrap());
        write(path).unwrap();
        assert!(path.metadata().unwrap().file_type().is_fifo());
        let received = reader.join().unwrap();
        if path.extension().unwrap() != "npz" {
            return assert_eq!(received, contents);
        }
        // An archive that cannot seek puts its sizes elsewhere, so it is compared by its entries.
        let entries = |bytes: &[u8]| {
            let mut archive = zip::ZipArchive::new(std::io::Cursor::new(bytes)).unwrap();
            Vec::from_iter((0..archive.len()).map(|index| {
                let mut data = Vec::new();
                std::io::copy(&mut archive.by_index(index).unwrap(), &mut data).unwrap();
                data
            }))
        };
        assert!(!entries(contents).is_empty());
        assert_eq!(entries(&received), entries(contents));
    });
}

#[test]
fn the_standard_output_is_written_where_the_shell_has_put_it() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let array = code_hlo(&["run", "s = 2*x", "x=1.5", "-o", "/dev/stdout"]).unwrap().stdout;
    fs::write(&log, &array).unwrap();
    assert_eq!(Tensor::read_npy(&log).unwrap().item::<f64>().unwrap(), 3.0);

    fs::write(&log, "before").unwrap();
    let appending = fs::OpenOptions::new().append(true).open(&log).unwrap();
    let mut run = Command::new(env!("CARGO_BIN_EXE_code_hlo"));
    assert!(run.args(["run", "s = 2*x", "x=1.5", "-o", "-"]).stdout(appending).status().unwrap().success());
    assert_eq!(fs::read(&log).unwrap(), [b"before", &array[..]].concat());
}

#[test]
fn an_input_archive_keeps_its_other_arrays() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data.npz");
    let original = format!("{}/tests/data/every_type.npz", env!("CARGO_MANIFEST_DIR"));
    fs::write(&path, fs::read(&original).unwrap()).unwrap();
    symlink("data.npz", folder.path().join("link.npz")).unwrap();
    in_folder(&folder, &["run", "twice = 2*scalar", "data.npz", "-o", "link.npz"]).assert().success();
    in_folder(&folder, &["run", "twice += scalar", "data.npz", "-o", "./data.npz"]).assert().success();

    let (mut old, mut new) = (NumpyFile::open_npz(&original)?, NumpyFile::open_npz(&path)?);
    assert!(old.names().chain(["twice"]).eq(new.names()));
    assert_eq!(new.read("twice")?.item::<f64>()?, 7.5);
    assert_eq!(values(&new.read(">i2F")?), values(&old.read(">i2F")?));

    // The description of a replaced array goes with it.
    write_npz(
        &path,
        [("D", &diag(&[1.0, 2.0])), ("E", &diag(&[3.0, 4.0])), ("A", &real(&[2, 2], &[1.0; 4]))],
    )?;
    in_folder(&folder, &["run", "D[i,j] += A[i,j]", "data.npz", "-o", "data.npz"]).assert().success();
    let mut new = NumpyFile::open_npz(&path)?;
    assert_eq!(new.read("D")?.as_slice::<f64>()?, [2.0, 1.0, 1.0, 3.0]);
    assert!(new.read("E")?.is_diagonal());
    Ok(())
}

#[test]
fn no_output_takes_the_place_of_an_input() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let x = real(&[2], &[1.0, 2.0]);
    x.write_npy(folder.path().join("x.npy"))?;
    write_npz(folder.path().join("data.npz"), [("x", &x), ("y", &x)])?;
    fs::write(folder.path().join("program"), "y[i] := 2*x[i]").unwrap();
    fs::hard_link(folder.path().join("data.npz"), folder.path().join("alias.npy")).unwrap();
    let contents =
        || ["x.npy", "data.npz", "program"].map(|name| fs::read(folder.path().join(name)).unwrap());
    let before = contents();
    for (arguments, cause) in [
        (&["run", "x=x.npy", "-o", "x.npy"][..], "would replace the operand `x`"),
        (&["run", "data.npz", "-o", "alias.npy"], "an input of another format"),
        (&["run", "x=x.npy", "--grad", "--cotangent", "data.npz", "-o", "data.npz"], "`cotangent_y`"),
        (&["data.npz", "--tables", "data.npz"], "it is an input"),
        (&["plan", "x=x.npy", "--svg", "x.npy"], "it is an input"),
        (&["plan", "x=x.npy", "--svg", "program"], "holds the program"),
    ] {
        let message = refused(in_folder(&folder, &["-f", "program"]).args(arguments), 1);
        assert!(message.contains(cause), "{message}");
        assert_eq!(contents(), before);
    }
    in_folder(&folder, &["run", "x[i] := 2*x[i]", "x=x.npy", "-o", "x.npy"]).assert().success();
    assert_eq!(Tensor::read_npy(folder.path().join("x.npy"))?.as_slice::<f64>()?, [2.0, 4.0]);
    Ok(())
}

/// A limit on the size of files has the kernel kill the command in the middle of its writing.
#[test]
fn a_write_that_fails_or_is_killed_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let run = |prelude: &str, output: &str| {
        let script = format!(r#"{prelude} exec "$0" run 'y[i] := 2*x[i]' 'x=f64[100000]' -o {output}"#);
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_code_hlo")]).current_dir(&folder).output().unwrap()
    };
    assert!(run("", "old.npz").status.success());
    let old = fs::read(folder.path().join("old.npz")).unwrap();
    for output in ["new.npy", "old.npz"] {
        assert_eq!(run("ulimit -c 0; ulimit -f 200;", output).status.signal(), Some(libc::SIGXFSZ));
        let message = String::from_utf8(run("trap '' XFSZ; ulimit -f 200;", output).stderr).unwrap();
        assert!(message.contains(&format!("{output}: File too large")), "{message}");
        assert_eq!(listing(folder.path()), ["old.npz"]);
        assert_eq!(fs::read(folder.path().join("old.npz")).unwrap(), old);
    }
}
