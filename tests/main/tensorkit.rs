//! The values of TensorKit.jl in `tests/data/tensorkit`, whose README gives their format.

use serde_json::Value;
use tensorhlo::linalg::{self, Truncation};
use tensorhlo::symmetry::{Sector, Space, Structure, Symmetry};
use tensorhlo::{DType, Tensor, c128};

use crate::support::*;

fn file(name: &str) -> Value {
    let path = format!("{}/tests/data/tensorkit/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn counts(value: &Value) -> Vec<usize> {
    serde_json::from_value(value.clone()).unwrap()
}

fn number(value: &Value) -> c128 {
    value.as_f64().map_or_else(|| c128::new(number(&value[0]).re, number(&value[1]).re), Into::into)
}

#[track_caller]
fn assert_is(found: impl Into<c128>, expected: &Value) {
    let (found, expected) = (found.into(), number(expected));
    assert!((found - expected).norm() <= 1e-12 * expected.norm().max(1.0), "{found} is not {expected}");
}

fn symmetry(name: &Value) -> Symmetry {
    name.as_str().unwrap().replace("fZ2", "FermionParity").replace('x', "×").parse().unwrap()
}

fn sector(label: &Value) -> Sector {
    let whole = |value: &Value| value.as_i64().unwrap() as i32;
    match label {
        Value::String(name) => (i32::from(name != "I") + i32::from(name == "psi")).into(),
        Value::Array(labels) => [whole(&labels[0]), whole(&labels[1])].into(),
        _ => whole(label).into(),
    }
}

fn space(symmetry: Symmetry, content: &Value) -> Space {
    Space::new(
        symmetry,
        list(content).iter().map(|entry| (sector(&entry[0]), entry[1].as_u64().unwrap() as usize)),
    )
    .unwrap()
}

#[test]
fn symbols() {
    for (name, own) in
        [("su2", "SU2"), ("fibonacci", "Fibonacci"), ("ising", "Ising"), ("fermion_parity", "FermionParity")]
    {
        let (data, symmetry) = (file(&format!("symbols_{name}")), own.parse::<Symmetry>().unwrap());
        for entry in list(&data["sectors"]) {
            let a = sector(&entry["label"]);
            assert_eq!(symmetry.dual(a), sector(&entry["dual"]));
            assert_is(symmetry.dim(a), &entry["dim"]);
            assert_is(symmetry.twist(a), &entry["twist"]);
            assert_is(symmetry.frobenius_schur(a), &entry["frobenius_schur"]);
        }
        for same in list(&data["N"]).chunk_by(|a, b| list(a)[..2] == list(b)[..2]) {
            assert!(
                symmetry
                    .fuse(sector(&same[0][0]), sector(&same[0][1]))
                    .eq(same.iter().map(|entry| sector(&entry[2])))
            );
        }
        for (r, monodromy) in list(&data["R"]).iter().zip(list(&data["monodromy"])) {
            let [a, b, c] = std::array::from_fn(|i| sector(&r[i]));
            assert_is(symmetry.r_symbol([a, b, c]), &r[3]);
            assert_is(symmetry.r_symbol([a, b, c]) * symmetry.r_symbol([b, a, c]), &monodromy[3]);
        }
        list(&data["F"])
            .iter()
            .for_each(|f| assert_is(symmetry.f_symbol(std::array::from_fn(|i| sector(&f[i]))), &f[6]));
    }
}

#[test]
fn spaces() {
    for data in list(&file("spaces")) {
        let symmetry = symmetry(&data["symmetry"]);
        let named = |name: &Value| {
            let (name, plain) =
                (name.as_str().unwrap(), |name: &str| space(symmetry, &data["spaces"][name]["sectors"]));
            name.strip_suffix('*').map_or_else(|| plain(name), |name| plain(name).dual())
        };
        let all = |names: &Value| Vec::from_iter(list(names).iter().map(named));
        for entry in data["spaces"].as_object().unwrap().values() {
            let own = space(symmetry, &entry["sectors"]);
            assert_is(own.dim(), &entry["dim"]);
            assert_eq!(own.dual().flip(), space(symmetry, &entry["dual_content"]));
            assert_eq!(own.dual().to_string().parse::<Space>().unwrap(), own.dual());
        }
        for case in list(&data["fuse"]) {
            let fused = all(&case["of"]).iter().fold(Space::unit(symmetry), |a, b| a.fuse(b).unwrap());
            assert_eq!(fused, space(symmetry, &case["sectors"]));
            assert_is(fused.dim(), &case["dim"]);
        }
        for (name, bound) in ["infimum", "supremum"].into_iter().zip([Space::infimum, Space::supremum]) {
            for case in list(&data[name]) {
                assert_eq!(
                    bound(&named(&case["of"][0]), &named(&case["of"][1])).unwrap(),
                    space(symmetry, &case["sectors"])
                );
            }
        }
        for case in list(&data["maps"]) {
            let structure = Structure::new(&all(&case["codomain"]), &all(&case["domain"])).unwrap();
            let block = |own: &Value| (sector(&own[0]), [1, 2].map(|i| own[i].as_u64().unwrap() as usize));
            let mut blocks = Vec::from_iter(list(&case["blocks"]).iter().map(block));
            blocks.sort();
            assert_eq!(Vec::from_iter(structure.blocks()), blocks);
            assert_eq!(
                (&structure.parameters().into(), &structure.tree_pairs().into()),
                (&case["parameters"], &case["tree_pairs"]) as (&Value, &Value)
            );
        }
    }
}

fn strategy(symmetry: Symmetry, own: &Value) -> Truncation {
    let get = |name: &str| number(&own[name]).re;
    match own["kind"].as_str().unwrap() {
        "truncrank" => Truncation::rank(get("rank") as usize),
        "trunctol" => Truncation::tolerance(get("atol"), get("rtol")).norm(get("p")),
        "truncerror" => Truncation::error(get("atol"), get("rtol")).norm(get("p")),
        "truncspace" => Truncation::space(&space(symmetry, &own["sectors"])),
        _ => list(&own["of"]).iter().fold(Truncation::default(), |all, one| all & strategy(symmetry, one)),
    }
}

#[test]
fn truncation() {
    for data in list(&file("truncation")) {
        let (symmetry, spectra) = (symmetry(&data["symmetry"]), list(&data["values"]));
        let bond =
            Space::new(symmetry, spectra.iter().map(|own| (sector(&own[0]), list(&own[1]).len()))).unwrap();
        let block = |own: &Value| {
            (sector(&own[0]), diag(&Vec::from_iter(list(&own[1]).iter().map(|x| number(x).re))))
        };
        let [whole, values] = [Structure::new([&bond], [&bond]), Structure::diagonal(&bond)]
            .map(|structure| structure.unwrap().from_blocks(spectra.iter().map(block)).unwrap());
        for case in list(&data["cases"]) {
            let is_slip = list(&case["flags"]).contains(&"rtol_discrepancy".into());
            let (rule, expected) = (
                strategy(symmetry, &case["strategy"]),
                if is_slip { &case["with_equivalent_atol"] } else { case },
            );
            let (_, s, _, error) = linalg::svd_trunc(&whole, &rule).unwrap();
            assert_eq!(s.structure().unwrap().domain()[0], space(symmetry, &expected["kept"]), "{case}");
            assert_is(error.item::<f64>().unwrap(), &expected["error"]);
            assert_is(linalg::truncation_error(&values, &rule).unwrap(), &expected["error"]);
            assert_is(
                (values.tr().unwrap() - s.tr().unwrap()).unwrap().item::<f64>().unwrap(),
                &expected["discarded_1norm"],
            );
        }
    }
}

/// The structure and the dense form.
fn described(symmetry: Symmetry, data: &Value) -> (Structure, Tensor) {
    let leg = |leg: &Value| {
        Some(space(symmetry, &leg["sectors"])).map(|own| if leg["dual"] == true { own.dual() } else { own })
    };
    let [codomain, domain] =
        ["codomain", "domain"].map(|side| Vec::from_iter(list(&data[side]).iter().filter_map(leg)));
    let structure = Structure::new(&codomain, &domain).unwrap();
    let dense = match data["blocks"].as_array() {
        None => Tensor::from_slice(
            &counts(&data["shape"]),
            &Vec::from_iter(list(&data["data"]).iter().map(number)),
        ),
        // The even states of each leg come first.
        Some(blocks) => {
            Tensor::from_fn(&Vec::from_iter(structure.legs().map(|leg| leg.dim() as usize)), |at| {
                let evens = Vec::from_iter(structure.legs().map(|leg| leg.degeneracy(0)));
                let parities = Vec::from_iter(at.iter().zip(&evens).map(|(i, even)| usize::from(i >= even)));
                blocks.iter().find(|block| counts(&block["sectors"]) == parities).map_or(
                    c128::ZERO,
                    |block| {
                        let shape = counts(&block["shape"]);
                        number(
                            &block["data"]
                                [(0..at.len()).fold(0, |i, k| i * shape[k] + at[k] - parities[k] * evens[k])],
                        )
                    },
                )
            })
        }
    };
    (structure, dense.unwrap().cast(if data["complex"] == true { DType::C128 } else { DType::F64 }).unwrap())
}

#[test]
pub fn contractions() {
    for name in ["dense_u1", "dense_su2", "fermion_fz2", "fermion_fz2xsu2_dense"] {
        let data = file(name);
        let symmetry = symmetry(&data["symmetry"]);
        let tensor = |name: &str| {
            let (structure, dense) = described(symmetry, &data["tensors"][name]);
            dense.project_symmetric(&structure, 1e-13).unwrap()
        };
        for case in list(&data["cases"]) {
            let mut names = Vec::from_iter(
                list(&case["operands"]).iter().map(|operand| operand["tensor"].as_str().unwrap()),
            );
            names.dedup();
            let tensors = Vec::from_iter(names.iter().map(|name| tensor(name)));
            let operands = Vec::from_iter(names.iter().zip(&tensors).map(|(name, own)| (*name, own as _)));
            for engine in engines() {
                let found = run(case["expr"].as_str().unwrap(), &operands, engine);
                if let Some(scalar) = case["result"].get("scalar") {
                    assert_is(found.item::<c128>().unwrap(), scalar);
                    continue;
                }
                let (structure, dense) = described(symmetry, &case["result"]);
                assert_eq!(found.structure(), Some(&structure), "{name}: {}", case["expr"]);
                assert!(
                    size(found.to_dense().unwrap() - &dense) <= 1e-12 * size(Ok(dense)),
                    "{name}: {} on {engine:?}",
                    case["expr"]
                );
            }
        }
        let scalars = |field: &str| data[field].as_object().into_iter().flatten();
        scalars("tr").for_each(|(name, expected)| {
            assert_is(tensor(name).tr().unwrap().item::<c128>().unwrap(), expected)
        });
        scalars("norm_squared")
            .for_each(|(name, expected)| assert_is(size(Ok(tensor(name))).powi(2), expected));
        scalars("tensors")
            .filter_map(|(name, own)| Some((name, own.get("norm")?)))
            .for_each(|(name, norm)| assert_is(size(Ok(tensor(name))), norm));
        for case in data["singular_values"].as_array().into_iter().flatten() {
            let matrix = tensor(case["tensor"].as_str().unwrap())
                .permute(&counts(&case["rows"]), &counts(&case["cols"]));
            let found = linalg::svd_vals(matrix.unwrap()).unwrap();
            assert_eq!(found.structure().unwrap().blocks().len(), list(&case["values"]).len());
            for block in list(&case["values"]) {
                let own = found.block(sector(&block[0])).unwrap().diagonal().unwrap();
                assert_eq!(own.shape(), [list(&block[1]).len()]);
                values(&own)
                    .into_iter()
                    .zip(list(&block[1]))
                    .for_each(|(value, expected)| assert_is(value, expected));
            }
        }
    }
}
