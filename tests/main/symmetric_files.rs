//! Symmetric tensors in files, and on the command line.

use std::io::Write;

use tensorhlo::symmetry::{Braiding, FusionRules, Space, Structure};
use tensorhlo::{DType, NumpyFile, Result, c128, linalg, tensor, write_npz};

use crate::support::*;
use crate::symmetries::*;

#[test]
fn every_symmetry_comes_back_from_a_file() -> Result<()> {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(0));
    let path = folder.path().join("t.npz");
    for sample in samples(&ALL) {
        let [v, w] = sample.spaces(rng, 2);
        let tensors = [map(rng, DType::C64, [&v, &w], [&w]), Structure::diagonal(&v)?.random(DType::F64, 0)?];
        write_npz(&path, ["t", "s"].into_iter().zip(&tensors))?;
        let mut file = NumpyFile::open_npz(&path)?;
        assert_eq!(Vec::from_iter(file.names()), ["t", "s"]);
        ["t", "s"]
            .into_iter()
            .zip(&tensors)
            .for_each(|(name, tensor)| assert_same(&file.read(name).unwrap(), tensor));
        assert!(fault(tensors[0].write_npy(folder.path().join("t.npy"))).contains(".npz"));
    }
    Ok(())
}

/// Files of this version must open in every later one, with each number in its place.
#[test]
fn version_1_of_the_format() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (array, path) = (folder.path().join("t.npy"), folder.path().join("t.npz"));
    real(&[5], &[1.0, 2.0, 3.0, 4.0, 5.0]).write_npy(&array)?;
    let read = |spaces: &str| {
        let mut archive = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
        for (name, bytes) in [("t.npy", std::fs::read(&array).unwrap()), ("t.spaces.json", spaces.into())] {
            archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(&bytes).unwrap();
        }
        archive.finish().unwrap();
        NumpyFile::open_npz(&path)?.read("t")
    };
    let spaces = r#"{"version": 1, "symmetry": "Z2×U1", "diagonal": false,
        "codomain": [{"dual": false, "sectors": [[[0, -1], 1], [[0, 0], 1]]}, {"dual": true, "sectors": [[[0, 0], 1], [[0, -1], 1]]}],
        "domain": [{"dual": false, "sectors": [[[0, 0], 2], [[0, 1], 1]]}]}"#;
    assert_eq!(
        read(spaces)?.to_dense()?.as_slice::<f64>()?,
        [1.0, 2.0, 0.0, 0.0, 0.0, 5.0, 0.0, 0.0, 0.0, 3.0, 4.0, 0.0]
    );
    for (from, to, cause) in [
        ("1,", "2,", "version 2"),
        ("Z2", "D4", "`D4` is not"),
        ("2]", "3]", "a vector of 7"),
        ("{", "", "not JSON"),
        ("[0, -1]", "[-1]", "`sectors`"),
    ] {
        let message = fault(read(&spaces.replacen(from, to, 1)));
        assert!(message.contains(cause) && message.contains("array `t`"), "{message}");
    }
    Ok(())
}

#[test]
fn the_command_prints_and_runs_symmetric_programs() -> Result<()> {
    let (folder, v) = (tempfile::tempdir().unwrap(), "SU2(0 => 2, 1/2 => 1)".parse::<Space>()?);
    let [input, output, tables] =
        ["in", "out", "tables"].map(|name| folder.path().join(format!("{name}.npz")).display().to_string());
    let a = Structure::new([&v, &v], [&v])?.random(DType::F64, 0)?;
    write_npz(&input, [("A", &a)])?;
    let source = "C[j; l] := A[i j; k] * conj(A[i l; k])";
    for target in ["cpu", "portable"] {
        printed(&["run", source, &input, "-o", &output, "--target", target]);
        assert_same(
            &NumpyFile::open_npz(&output)?.read("C")?,
            &tensor!([j; l] := a[i j; k] * conj(a[i l; k]))?,
        );
        printed(&[
            "run",
            "U[i j; m], S[m; n], V[n; k] := svd(A[i j; k]; rank=3)",
            &input,
            "-o",
            &output,
            "--target",
            target,
        ]);
        assert_same(
            &NumpyFile::open_npz(&output)?.read("S")?,
            &linalg::svd_trunc(&a, &linalg::Truncation::rank(3))?.1,
        );
    }
    let typed = format!("A=f64[{v}, {v}; {v}]");
    assert_eq!(printed(&[source, &typed]), printed(&[source, &input, "--tables", &tables]));
    crate::snapshot!("symmetric_portable", printed(&[source, &input]));
    assert_eq!(NumpyFile::open_npz(&tables)?.names().next(), Some("table0"));
    assert!(
        printed(&["run", source, &typed])
            .starts_with("SU2(0 => 2, 1/2 => 1) ← SU2(0 => 2, 1/2 => 1)\n0:\n[[")
    );
    assert!(printed(&["plan", source, &typed]).contains("block_matmul"));
    Ok(())
}

#[test]
fn a_symmetry_that_would_be_read_as_another_is_not_written() -> Result<()> {
    struct Namesake;
    impl FusionRules for Namesake {
        fn name(&self) -> String {
            "U1".into()
        }
        fn contains(&self, a: i32) -> bool {
            a == 0
        }
        fn dual(&self, _: i32) -> i32 {
            0
        }
        fn fuse(&self, _: i32, _: i32) -> Vec<i32> {
            vec![0]
        }
        fn f_symbol(&self, _: [i32; 6]) -> c128 {
            c128::ONE
        }
        fn r_symbol(&self, _: [i32; 3]) -> c128 {
            c128::ONE
        }
        fn braiding(&self) -> Braiding {
            Braiding::Bosonic
        }
    }
    let (folder, t) =
        (tempfile::tempdir().unwrap(), Structure::new([&Space::unit(Namesake)], [])?.zeros(DType::F64)?);
    assert!(fault(write_npz(folder.path().join("t.npz"), [("t", &t)])).contains("would not be read back"));
    assert!(!folder.path().join("t.npz").exists());
    Ok(())
}
