//! Tensors keep their meaning in files: from release to release, and through NumPy.

use std::io::{Read, Write};

use tempfile::NamedTempFile;
use tensorhlo::symmetry::{Space, Structure};
use tensorhlo::{DType, NumpyFile, Result, Tensor, c128, tensor, write_npz};

use crate::support::*;

fn data(name: &str) -> String {
    format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

type Entries = Vec<(String, Vec<u8>)>;

/// The archive at `path`, after `edit` has changed its entries.
fn edited(path: &str, edit: impl FnOnce(&mut Entries)) -> NumpyFile {
    let mut old = zip::ZipArchive::new(std::fs::File::open(path).unwrap()).unwrap();
    let mut entries = Entries::from_iter((0..old.len()).map(|index| {
        let (mut entry, mut bytes) = (old.by_index(index).unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (entry.name().unwrap().into(), bytes)
    }));
    edit(&mut entries);
    let file = NamedTempFile::new().unwrap();
    let mut new = zip::ZipWriter::new(file.as_file());
    for (name, bytes) in entries {
        new.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        new.write_all(&bytes).unwrap();
    }
    new.finish().unwrap();
    NumpyFile::open_npz(&file).unwrap()
}

fn entry<'a>(entries: &'a mut Entries, name: &str) -> &'a mut (String, Vec<u8>) {
    entries.iter_mut().find(|(own, _)| own == name).unwrap()
}

fn npy(tensor: &Tensor) -> Vec<u8> {
    let file = NamedTempFile::new().unwrap();
    tensor.write_npy(&file).unwrap();
    std::fs::read(file.path()).unwrap()
}

/// The symmetric tensors of `format_1.npz`. Their parameters are 1, 2, 3, …, times 1 - 2i where they are complex.
fn assert_has_the_tensors_of_format_1(mut file: NumpyFile) -> Result<()> {
    let cases: [(&str, DType, &str, &[[usize; 2]]); 5] = [
        (
            "u1",
            DType::F64,
            "U1(0=>2, 1=>1, -1=>1), U1(0=>1, 1=>1)'; U1(0=>1, 1=>2, -1=>1)",
            &[[3, 1], [1, 2], [3, 1]],
        ),
        ("su2", DType::C128, "SU2(1/2=>1), SU2(1/2=>1)'; SU2(0=>2, 1=>1)", &[[1, 2], [1, 1]]),
        (
            "fermions",
            DType::F32,
            "FermionParity×U1((0,0)=>1, (1,1)=>2); FermionParity×U1((0,0)=>2, (1,-1)=>1)'",
            &[[1, 2], [2, 1]],
        ),
        ("z3", DType::C64, "Z3(0=>1, 1=>1, 2=>1), Z3(1=>1, 2=>1)", &[[2, 1]]),
        (
            "anyons",
            DType::F64,
            "Fibonacci(τ=>1), Fibonacci(τ=>1), Fibonacci(τ=>1); Fibonacci(I=>1, τ=>2)",
            &[[1, 1], [2, 2]],
        ),
    ];
    for (name, dtype, spaces, shapes) in cases {
        let (tensor, structure) = (file.read(name)?, spaces.parse::<Structure>()?);
        assert_eq!((tensor.dtype(), tensor.structure()), (dtype, Some(&structure)));
        let blocks = Vec::from_iter(structure.blocks().map(|(sector, _)| tensor.block(sector).unwrap()));
        assert!(blocks.iter().map(Tensor::shape).eq(shapes), "{name}");
        let unit = if matches!(dtype, DType::C64 | DType::C128) { c128::new(1.0, -2.0) } else { c128::ONE };
        let expected = Vec::from_iter((1..=structure.parameters()).map(|n| unit * n as f64));
        assert_eq!(Vec::from_iter(blocks.iter().flat_map(values)), expected, "{name}");
    }
    // The rows are the 4·2 states of the codomain, and the columns the 4 of the domain.
    let mut dense = [0.0; 32];
    for (place, value) in
        [(0, 1.0), (8, 2.0), (20, 3.0), (17, 4.0), (18, 5.0), (7, 6.0), (15, 7.0), (27, 8.0)]
    {
        dense[place] = value;
    }
    assert_eq!(file.read("u1")?.to_dense()?.as_slice::<f64>()?, dense);
    let spectrum = file.read("spectrum")?;
    assert_eq!(spectrum.structure(), Some(&Structure::diagonal(&"SU2(0=>2, 1/2=>1)".parse::<Space>()?)?));
    assert_eq!(values(&spectrum.to_dense()?), values(&diag(&[1.0, 2.0, 3.0, 3.0])));
    assert_eq!(file.read("counts")?.as_slice::<i32>()?, [7, -8]);
    let matrix = [(1.0, 2.0), (3.0, 0.0), (4.0, 0.0), (5.0, -6.0)].map(|(re, im)| c128::new(re, im));
    assert_eq!(file.read("matrix")?.as_slice::<c128>()?, matrix);
    // These eigenvalues were written without a description, so they are a plain matrix.
    let eigenvalues = file.read("values")?;
    assert_eq!((eigenvalues.is_diagonal(), eigenvalues.as_slice()?), (false, &[2.0, 0.0, 0.0, 3.0][..]));
    assert!(file.names().all(|name| !name.contains("json")));
    Ok(())
}

/// `code_hlo run` of commit 5ac6f4f wrote the file. It must never be written anew.
#[test]
fn an_archive_of_format_1_opens_unchanged() -> Result<()> {
    assert_has_the_tensors_of_format_1(NumpyFile::open_npz(data("format_1.npz"))?)
}

/// `resaved.npz` is `np.savez_compressed(f, **np.load(g))` of NumPy 2, where `g` is `format_1.npz` and the diagonal
/// tensor `D` = diag(1, 2). On the way, the description of `su2` was decoded to a `str`.
#[test]
fn an_archive_that_numpy_has_saved_again_means_the_same() -> Result<()> {
    let d = NumpyFile::open_npz(data("resaved.npz"))?.read("D")?;
    assert_eq!((d.is_diagonal(), d.as_slice()?), (true, &[1.0, 0.0, 0.0, 2.0][..]));
    assert_has_the_tensors_of_format_1(NumpyFile::open_npz(data("resaved.npz"))?)
}

#[test]
fn a_diagonal_tensor_comes_back_diagonal() -> Result<()> {
    let file = NamedTempFile::new().unwrap();
    for dtype in
        [DType::I32, DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64, DType::C64, DType::C128]
    {
        for size in [0, 1, 5] {
            let d = Tensor::from_diagonal(Tensor::random(dtype, &[size], 3)?)?;
            write_npz(&file, [("d", &d), ("dense", &d.to_dense()?)])?;
            let mut archive = NumpyFile::open_npz(&file)?;
            assert!(archive.names().eq(["d", "dense"]) && !archive.read("dense")?.is_diagonal());
            d.write_npy(&file)?;
            for read in [archive.read("d")?, Tensor::read_npy(&file)?] {
                assert_eq!((read.is_diagonal(), read.shape(), values(&read)), (true, d.shape(), values(&d)));
            }
        }
    }
    let read = Tensor::read_npy({
        diag(&[0.0, 2.0]).write_npy(&file)?;
        &file
    })?;
    assert_close(
        &values(&tensor!([k, l] := exp(-read[k, l]))?),
        &values(&diag(&[1.0, (-2f64).exp()])),
        1e-15,
    );
    Ok(())
}

#[test]
fn numpy_finds_the_matrix_of_a_diagonal_tensor() -> Result<()> {
    let (d, file) = (diag(&[1.0, 2.0, 3.0]), NamedTempFile::new().unwrap());
    let matrix = npy(&real(&[3, 3], &[1.0, 0.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0, 3.0]));
    let layout = br#"{"layout":"diagonal","shape":[3,3],"version":1}"#;
    assert!(npy(&d).starts_with(&matrix) && npy(&d).ends_with(layout));
    write_npz(&file, [("D", &d)])?;
    edited(file.path().to_str().unwrap(), |entries| {
        assert_eq!(*entries, [("D.npy".into(), matrix.clone()), ("D.layout.json".into(), layout.to_vec())]);
    });
    // A second array that somebody else has saved to the same file is no description.
    std::fs::write(&file, [&matrix[..], &matrix].concat()).unwrap();
    assert!(!Tensor::read_npy(&file)?.is_diagonal());
    Ok(())
}

#[test]
fn the_command_saves_values_that_act_on_their_diagonal_when_loaded() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [a, factors, single] =
        ["a.npy", "usv.npz", "s.npy"].map(|name| folder.path().join(name).display().to_string());
    real(&[2, 2], &[4.0, 0.0, 0.0, 2.0]).write_npy(&a)?;
    printed(&["run", "U[a,k], S[k,l], V[l,b] := svd(A[a,b])", &format!("A={a}"), "-o", &factors]);
    for target in ["cpu", "portable"] {
        let quotient = printed(&["run", "X[a,l] := U[a,k]/S[k,l]", &factors, "--target", target]);
        assert_eq!(quotient, "[[0.25, 0.0],\n [0.0, 0.5]]\n");
    }
    printed(&["run", "T[k,l] := S[k,l]", &factors, "-o", &single]);
    assert_eq!(printed(&["run", "X[k,l] := inv(S[k,l])", &format!("S={single}")]), "diag([0.25, 0.5])\n");
    // As the cotangent or the tangent of a dense tensor, it is its matrix.
    let double = ["run", "B[i,j] := 2*A[i,j]", &format!("A={a}")];
    for seed in
        [["--grad", "--cotangent", &single], ["--jvp", "--target=cpu", &format!("tangent_A={single}")]]
    {
        assert_eq!(printed(&[&double[..], &seed].concat()).matches("[[8.0, 0.0],\n [0.0, 4.0]]").count(), 2);
    }
    Ok(())
}

#[test]
fn a_description_that_no_longer_fits_is_an_error() -> Result<()> {
    let path = &data("resaved.npz");
    for (name, replacement, cause) in [
        ("D", real(&[2, 2], &[1.0, 1e-300, 0.0, 2.0]), "not 0 off the diagonal"),
        ("D", real(&[2, 2], &[1.0, 0.0, f64::NAN, 2.0]), "not 0 off the diagonal"),
        ("D", real(&[2], &[1.0, 2.0]), "a matrix of the shape [2, 2]"),
        ("u1", real(&[7], &[1.0; 7]), "a vector of 8"),
        ("u1", filled(DType::I64, &[8], 1.0), "not i64"),
    ] {
        let mut file = edited(path, |entries| entry(entries, &format!("{name}.npy")).1 = npy(&replacement));
        let message = fault(file.read(name));
        assert!(message.contains(cause) && message.contains(&format!("array `{name}`")), "{message}");
        assert!(file.read("su2")?.structure().is_some());
    }
    // NumPy's `-D` has negative zeros.
    let negated = npy(&real(&[2, 2], &[-1.0, -0.0, -0.0, -2.0]));
    assert!(edited(path, |entries| entry(entries, "D.npy").1 = negated).read("D")?.is_diagonal());

    for (text, cause) in [
        (r#"{"version": 2}"#, "version 2"),
        (r#"{"version": 1, "layout": "banded", "shape": [2, 2]}"#, "banded"),
        ("{", "not JSON"),
    ] {
        let replace = |entries: &mut Entries| {
            *entry(entries, "D.layout.json.npy") = ("D.layout.json".into(), text.into())
        };
        assert!(fault(edited(path, replace).read("D")).contains(cause), "{text}");
    }
    let mut twice = edited(path, |entries| entries.push(("u1.spaces.json".into(), "{}".into())));
    assert!(fault(twice.read("u1")).contains("several descriptions"));
    Ok(())
}

#[test]
fn an_array_that_was_renamed_without_its_description_is_an_error() -> Result<()> {
    for (name, suffix) in [("u1", "spaces.json"), ("D", "layout.json")] {
        let rename = |entries: &mut Entries| entry(entries, &format!("{name}.npy")).0 = "new.npy".into();
        let mut file = edited(&data("resaved.npz"), rename);
        assert!(fault(file.read("new")).contains(&format!("rename that entry to `new.{suffix}`")));
        assert_eq!(file.read("matrix")?.shape(), [2, 2]);

        let mut file = edited(&data("resaved.npz"), |entries| {
            rename(entries);
            entry(entries, &format!("{name}.{suffix}.npy")).0 = format!("new.{suffix}.npy");
        });
        assert_eq!(file.operand_type("new")?, NumpyFile::open(data("resaved.npz"))?.operand_type(name)?);
    }
    Ok(())
}

#[test]
fn names_that_would_be_confused_are_refused() {
    let (x, file) = (real(&[], &[1.0]), NamedTempFile::new().unwrap());
    assert!(fault(write_npz(&file, [("é", &x), ("e\u{301}", &x)])).contains("two arrays"));
    assert!(fault(write_npz(&file, [("x.layout.json", &x)])).contains("description"));
    let add =
        |entries: &mut Entries| entries.extend(["é.npy", "e\u{301}.npy"].map(|name| (name.into(), npy(&x))));
    assert!(fault(edited(&data("format_1.npz"), add).read("é")).contains("several arrays"));
}

#[test]
fn more_axes_than_numpy_allows_are_stored_as_a_vector() -> Result<()> {
    let (vector, file) = (real(&[6], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), NamedTempFile::new().unwrap());
    let tensor = vector.reshape(&[&[2][..], &[1; 70], &[3]].concat())?;
    assert!(npy(&tensor).starts_with(&npy(&vector)));
    write_npz(&file, [("t", &tensor)])?;
    let from_archive = NumpyFile::open_npz(&file)?.read("t")?;
    tensor.write_npy(&file)?;
    for read in [from_archive, Tensor::read_npy(&file)?] {
        assert_eq!((read.shape(), values(&read)), (tensor.shape(), values(&vector)));
    }
    Ok(())
}
