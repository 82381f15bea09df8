//! Files as NumPy 2.4 saves them. Each array in `tests/data` is `arange(6).reshape(2, 3)` unless a test says more.

use tensorhlo::ndarray::s;
use tensorhlo::{DType, NumpyFile, Result, Tensor, c128, gradient, jit, tensor};

use crate::support::{filled, on_every_engine, printed, values};

fn data(name: &str) -> String {
    format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Saved by `savez_compressed`. Names are NumPy's type codes, then `C` or `F` for the order.
fn archive() -> NumpyFile {
    NumpyFile::open_npz(data("every_type.npz")).unwrap()
}

#[test]
fn every_type_in_either_order_and_either_endianness() {
    let types = [
        ("i4", DType::I32),
        ("f2", DType::F16),
        ("f4", DType::F32),
        ("f8", DType::F64),
        ("c8", DType::C64),
        ("c16", DType::C128),
    ];
    let widened = ["b1", "i1", "i2", "i8", "u1", "u2", "u4", "u8"].map(|code| (code, DType::I64));
    for (code, dtype) in types.into_iter().chain(widened) {
        let expected = |n: i32| match &code[..1] {
            "b" => c128::from(f64::from(n % 2)),
            "i" => c128::from(f64::from(n - 3)),
            "c" => c128::new(n.into(), (-2 * n).into()),
            _ => c128::from(f64::from(n)),
        };
        for name in
            ["<", ">"].into_iter().flat_map(|endian| ["C", "F"].map(|order| format!("{endian}{code}{order}")))
        {
            let tensor = archive().read(&name).unwrap();
            assert_eq!((tensor.dtype(), tensor.shape()), (dtype, &[2, 3][..]), "{name}");
            assert_eq!(values(&tensor), Vec::from_iter((0..6).map(expected)), "{name}");
        }
    }
    assert_eq!(archive().read("scalar").unwrap().item::<f64>().unwrap(), 2.5);
    assert_eq!(archive().read("empty").unwrap().shape(), [0, 3]);
}

/// The types are those of `np.result_type`.
#[test]
fn narrow_integers_meet_floats_as_in_numpy() -> Result<()> {
    use DType::*;
    let floats = [F16, F32, F64, C64, C128];
    let table = [
        (&["b1", "i1", "u1"][..], floats),
        (&["i2", "u2"], [F32, F32, F64, C64, C128]),
        (&["i4", "u4", "i8", "u8"], [F64, F64, F64, C128, C128]),
    ];
    // One call site sees all types, so a program that was cached for another width would show.
    let product = |x: &Tensor, n: &Tensor| tensor!([i, j] := x[i, j] * n[i, j]);
    let compiled = jit(product);
    for (codes, results) in table {
        for code in codes {
            let n = archive().read(&format!("<{code}F"))?;
            let halves = Vec::from_iter(values(&n).iter().map(|value| value / 2.0));
            for (float, expected) in floats.into_iter().zip(results) {
                let x = filled(float, &[2, 3], 0.5);
                for found in [product(&x, &n)?, compiled.call((&x, &n))?, (&n * &x)?] {
                    assert_eq!(
                        (found.dtype(), values(&found)),
                        (expected, halves.clone()),
                        "{code} and {float}"
                    );
                }
                assert_eq!(Tensor::concatenate(&[&n, &x], 0)?.dtype(), expected);
            }
        }
    }
    Ok(())
}

#[test]
fn a_mask_stays_narrow_until_it_is_computed_with() {
    on_every_engine(|| {
        let mask = archive().read("<b1C")?;
        let x = filled(DType::F32, &[3], 0.5);
        let row = mask.reshape(&[3, 2])?.permute(&[1, 0], &[])?.slice(s![1, ..])?;
        assert_eq!((&x * &row)?.as_slice::<f32>()?, [0.5; 3]);
        let slope = gradient(|x: &Tensor| tensor!(x[i] * row[i] * row[j] * x[j]), &x, ())?;
        assert_eq!(slope.as_slice::<f32>()?, [3.0; 3]);
        assert_eq!((&x * row.cast(DType::I64)?)?.dtype(), DType::F64);
        assert_eq!((0.5 * &row)?.dtype(), DType::F64);

        // One block holds a statement of floats and one of integers, whose sum no narrow type could hold.
        let bytes = archive().read("<u1C")?;
        let (y, n) =
            tensor!(y[i] := bytes[i, j] * x[j]; n = 1000000000 * bytes[i, j] * bytes[i, j]; return y, n)?;
        assert_eq!((y.as_slice::<f32>()?, n.as_slice::<i64>()?), (&[1.5, 6.0][..], &[55_000_000_000][..]));
        let large = filled(DType::I32, &[2, 3], 2e9);
        assert_eq!(large.inner(&bytes)?.as_slice::<i64>()?, [30_000_000_000]);

        // What is written to it may be wide.
        let mut counts = bytes.clone();
        tensor!(counts[i, j] += large[i, j])?;
        assert_eq!(tensor!([i] := counts[i, j] * x[j])?.as_slice::<f64>()?, [3e9 + 1.5, 3e9 + 6.0]);
        Ok(())
    });
}

/// NumPy gives the same for `narrow[...] = wide` and for `narrow += wide`.
#[test]
fn a_wide_integer_wraps_into_a_narrow_target_as_in_numpy() {
    on_every_engine(|| {
        let wide = Tensor::from_slice(&[2], &[5_000_000_000i64, -7])?;
        let mut narrow = Tensor::zeros(DType::I32, &[2])?;
        tensor!(narrow[i] = wide[i])?;
        assert_eq!(narrow.as_slice::<i32>()?, [705_032_704, -7]);
        tensor!(narrow[i] += wide[i])?;
        assert_eq!(narrow.as_slice::<i32>()?, [1_410_065_408, -14]);
        Ok(())
    });
}

#[test]
fn the_command_keeps_single_precision_beside_a_mask() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("y.npy").display().to_string();
    let (source, input) = ("y[i,j] := `<f4C`[i,j] * `<b1C`[i,j]", data("every_type.npz"));
    assert!(printed(&[source, &input]).contains("-> tensor<2x3xf32>"));
    for target in ["cpu", "portable"] {
        printed(&["run", source, &input, "-o", &output, "--target", target]);
        assert_eq!(Tensor::read_npy(&output)?.as_slice::<f32>()?, [0.0, 1.0, 0.0, 3.0, 0.0, 5.0]);
    }
    Ok(())
}

#[test]
fn unrelated_arrays_matter_only_when_asked_for() {
    assert_eq!(printed(&["run", "s = 2*scalar", &data("every_type.npz")]), "5.0\n");
    assert_eq!(printed(&["run", "s = 2*scalar", &data("every_type.npz"), "scalar=1"]), "2\n");
    for name in ["text", "objects", "records", "dates", "long_double"] {
        let error = archive().read(name).unwrap_err().to_string();
        assert!(error.contains(&format!("every_type.npz: array `{name}`: its type")), "{error}");
    }
    assert!(archive().read("huge").unwrap_err().to_string().contains("too large for i64"));
}

#[test]
fn what_is_written_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tensor.npy");
    for dtype in
        [DType::I32, DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64, DType::C64, DType::C128]
    {
        for shape in [&[][..], &[3], &[2, 0], &[2, 3, 4]] {
            let tensor = Tensor::random(dtype, shape, 7).unwrap();
            tensor.write_npy(&path).unwrap();
            let read = Tensor::read_npy(&path).unwrap();
            assert_eq!((read.shape(), values(&read)), (shape, values(&tensor)));
        }
    }
}

#[test]
fn damaged_files_are_errors() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let whole = std::fs::read(data("column_major.npy")).unwrap();
    for len in 0..whole.len() {
        std::fs::write(&file, &whole[..len]).unwrap();
        let error = Tensor::read_npy(&file).unwrap_err().to_string();
        assert!(
            error.contains(if len < 128 { "not a NumPy array" } else { "the data ends before" }),
            "{len}: {error}"
        );
    }
    assert!(NumpyFile::open_npz(&file).err().unwrap().to_string().contains("not an .npz file"));

    tensorhlo::write_npz(&file, [("x", &Tensor::from_slice(&[4], &[0x5555_5555; 4]).unwrap())]).unwrap();
    let mut bytes = std::fs::read(&file).unwrap();
    let at = bytes.windows(16).position(|window| window == [0x55; 16]).unwrap();
    bytes[at] = 0;
    std::fs::write(&file, bytes).unwrap();
    assert!(NumpyFile::open_npz(&file).unwrap().read("x").unwrap_err().to_string().contains("checksum"));
}
