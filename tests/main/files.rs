//! Files as NumPy 2.4 saves them. Each array in `tests/data` is `arange(6).reshape(2, 3)` unless a test says more.

use tensorhlo::{DType, NumpyFile, Tensor, c128};

use crate::support::{printed, values};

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
